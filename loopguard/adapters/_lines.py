"""JSON Lines: messages in, verdicts out."""

import io
import json
import math
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any, BinaryIO

from loopguard._model.decisions import Decision
from loopguard._model.errors import InputError
from loopguard._model.facts import PairFacts

MAX_LINE = 2**20  # characters

Adapter = Callable[[Any], PairFacts | None]

_ONE_A_LINE = "expected one JSON object a line (JSON Lines); `jq -c` turns other JSON into that"
_REQUIRED = ("channel", "conversation_id", "sender_id", "receiver_id")


def camel(name: str) -> str:
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), name)


@cache
def _names(kind: type) -> list[tuple[str, str]]:
    return [(camel(name), name) for name in kind.__slots__]  # type: ignore[attr-defined]


def plain(value: Any) -> Any:
    """A report's fields under their camelCase names, for a JSON encoder's `default`."""
    if isinstance(value, frozenset):
        return sorted(value)
    return {spelt: getattr(value, name) for spelt, name in _names(value.__class__)}


_FIELDS = {spelt: name for spelt, name in _names(PairFacts) if name != "bots_named"}
_decode = json.JSONDecoder().raw_decode
_encode = json.JSONEncoder(separators=(",", ":"), default=plain).encode


def read_objects(stream: BinaryIO) -> Iterator[tuple[int, dict[str, Any] | InputError]]:
    """Each non-blank line's number, with its object or what is wrong with it."""
    # Bytes that are not UTF-8 do no harm in text, and are refused in an id.
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
    try:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE and line[-1] != "\n":
                while (rest := text.readline(MAX_LINE)) and rest[-1] != "\n":
                    pass
                yield number, InputError(f"line longer than {MAX_LINE:,} characters; {_ONE_A_LINE}")
            elif line := line.removeprefix("\ufeff").strip():
                yield number, _parse(line)
    finally:
        if not stream.closed:
            text.detach()  # the stream is the caller's to close


def _parse(line: str) -> dict[str, Any] | InputError:
    try:
        value, end = _decode(line)
    except RecursionError:
        return InputError("JSON nested too deeply")
    except ValueError:
        return InputError(f"not valid JSON in UTF-8: {_ONE_A_LINE}")
    return value if type(value) is dict and end == len(line) else InputError(_ONE_A_LINE)


def facts_from(line: dict[str, Any]) -> PairFacts:
    """Facts from their camelCase fields. Other fields are ignored, unless they look like a slip."""
    given = {}
    for key, value in line.items():
        if name := _FIELDS.get(key):
            if value is not None:
                given[name] = value
        elif (meant := _slip(key[:40])) and meant not in line:
            raise InputError(f"unknown field {key!r}; did you mean {meant}?")
    try:
        return PairFacts(**given)
    except TypeError:
        absent = next(name for name in _REQUIRED if name not in given)
        raise InputError(f"{camel(absent)} is missing (native payloads need --from)") from None
    except InputError as error:
        raise InputError(camel(str(error))) from None


@lru_cache(maxsize=256)
def _slip(key: str) -> str | None:
    from loopguard._config.blocks import nearest

    aliases = {"isbot": "senderIsBot", "ts": "timestampMs"}
    key = key.replace("_", "").replace(" ", "")
    return aliases.get(key.lower()) or nearest(key, _FIELDS, 0.86)


def echo_of(line: dict[str, Any]) -> str:
    """The start of the answer to a facts line: its `id`, if it has one."""
    if "id" not in line:
        return "{"
    value = line["id"]
    if isinstance(value, (dict, list)) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError("id must be text or a number")
    return f'{{"id":{json.dumps(value)},'


def verdict_fields(decision: Decision) -> str:
    """The rest of an answer, after `echo_of`."""
    return _rest(decision) if decision.notice else _usual_verdict(decision)


@lru_cache(maxsize=1024)
def _usual_verdict(decision: Decision) -> str:
    return _rest(decision)


def error_fields(error: Exception, number: int) -> str:
    return _rest({"error": str(error), "line": number})


def _rest(fields: object) -> str:
    return _encode(fields)[1:] + "\n"
