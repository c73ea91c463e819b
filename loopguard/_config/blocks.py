"""One `botLoopProtection` block: its keys, and their validation."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, get_args

from loopguard._config.files import Node
from loopguard._model.errors import ConfigError
from loopguard._model.facts import as_id, printable
from loopguard._model.settings import Mode, Suspects

BLOCK = "botLoopProtection"
OPENCLAW_KEYS = ("enabled", "maxEventsPerWindow", "windowSeconds", "cooldownSeconds")
MAX_WHOLE = 2**53 - 1

KeyPath = tuple[str, ...]


class Setting(NamedTuple):
    """A setting, and where it was written. Both places are None for a built-in default."""

    value: Any
    key: str | None = None
    file: str | None = None


Block = dict[str, Setting]  # by key, with `runaway.mode` and its like spelt flat


def _flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    raise ValueError("true or false")


def _whole(value: object) -> int:
    number = value if isinstance(value, (int, float)) and not isinstance(value, bool) else 0
    if 1 <= number <= MAX_WHOLE and number == int(number):
        return int(number)
    raise ValueError("a whole number from 1 to 2^53-1, without quotes")


def _ids(value: object) -> frozenset[str]:
    try:
        if isinstance(value, (list, set, frozenset)):
            return frozenset(as_id(each, "id") for each in value)
    except ValueError:
        pass
    raise ValueError("a list of sender ids, none of them empty")


def _one_of(*choices: str) -> Callable[[object], object]:
    def read(value: object) -> object:
        if value in choices:
            return value
        raise ValueError(" or ".join([", ".join(map(json.dumps, choices[:-1])), json.dumps(choices[-1])]))

    return read


def _amount(value: object) -> object:
    if value is None or (type(value) in (int, float) and 0 < value <= MAX_WHOLE):  # type: ignore[operator]
        return value
    raise ValueError("a number above 0, without quotes, or null for no cap")


KEYS: dict[str, tuple[str, Callable[[object], object]]] = {  # key: (field of Settings, reader)
    "enabled": ("enabled", _flag),
    "maxEventsPerWindow": ("max_events_per_window", _whole),
    "windowSeconds": ("window_seconds", _whole),
    "cooldownSeconds": ("cooldown_seconds", _whole),
    "botIds": ("bot_ids", _ids),
    "exemptIds": ("exempt_ids", _ids),
    "personIds": ("person_ids", _ids),
    "runaway.mode": ("runaway_mode", _one_of(*get_args(Mode))),
    "runaway.maxTurns": ("max_turns", _whole),
    "runaway.maxRepetitiveTurns": ("max_repetitive_turns", _whole),
    "runaway.quietSeconds": ("quiet_seconds", _whole),
    "runaway.stopSeconds": ("stop_seconds", _whole),
    "runaway.maxTurnsPerDay": ("max_turns_per_day", _whole),
    "runaway.maxCostPerDay": ("max_cost_per_day", _amount),
    "runaway.suspects": ("suspects", _one_of(*get_args(Suspects))),
}
ACCOUNT_KEYS = ("runaway.maxTurnsPerDay", "runaway.maxCostPerDay")  # no single room can set these


TOP_KEYS = tuple(dict.fromkeys(key.partition(".")[0] for key in KEYS))
RUNAWAY_KEYS = tuple(key.partition(".")[2] for key in KEYS if "." in key)


def read_block(parent: Node, path: KeyPath, prefix: str = "", unknown: list[str] | None = None) -> Block:
    """Validate the object at `path`, whose last key is in `parent`. Errors never quote a value.

    Given a list, `unknown`, a key that we do not know is a warning added to it, and not an error.
    """
    node = parent[path[-1]]
    if not isinstance(node, Node):
        raise _invalid(parent, path, "must be an object")
    return read_keys(node, path, prefix, unknown)


def read_keys(node: Node, path: KeyPath, prefix: str = "", unknown: list[str] | None = None) -> Block:
    block: Block = {}
    for key, value in node.items():
        here, name = (*path, key), prefix + key
        if name == "runaway":
            block |= read_block(node, here, "runaway.", unknown)
        elif name in KEYS and "." not in key:
            try:
                block[name] = Setting(KEYS[name][1](value), spell(here), node.file_of(key))
            except ValueError as wanted:
                raise _invalid(node, here, f"must be {wanted}") from None
        elif unknown is not None:
            unknown.append(str(_invalid(node, here, "is not applied: only OpenClaw knows that key")))
        else:
            known = RUNAWAY_KEYS if prefix else TOP_KEYS
            guess = f"runaway: {{{key}}}" if key in RUNAWAY_KEYS else nearest(key, known, 0.6)
            hint = f"Did you mean {guess}?" if guess else f"The keys are {', '.join(known)}."
            raise _invalid(node, here, f"is not a setting. {hint}")
    return block


def nearest(word: str, known: Iterable[str], cutoff: float) -> str | None:
    from difflib import get_close_matches

    by_lower = {each.lower(): each for each in known}
    return next((by_lower[each] for each in get_close_matches(word[:80].lower(), by_lower, 1, cutoff)), None)


def spell(path: KeyPath) -> str:
    """A key's path as `openclaw config` takes it."""
    parts = (
        f".{key}" if re.fullmatch(r"[\w-]+", key) else f"[{json.dumps(key, ensure_ascii=False)}]"
        for key in path
    )
    return printable("".join(parts).removeprefix("."))


def _invalid(parent: Node, path: KeyPath, problem: str) -> ConfigError:
    return ConfigError(f"{printable(parent.file_of(path[-1]))}: {spell(path)} {problem}")
