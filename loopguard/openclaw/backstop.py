"""Keeping OpenClaw's built-in guard on, behind loopguard.

The built-in guard runs first, and what it drops never reaches a plugin. So the operator's budgets move to
the overlay, and the built-in guard gets looser ones. Only `maxEventsPerWindow` moves: the other keys stay
where they are and apply to both guards. These functions only plan; nothing here touches a file.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from loopguard._config import Config
from loopguard._config.blocks import BLOCK, MAX_WHOLE, OPENCLAW_KEYS, KeyPath, spell
from loopguard._config.channels import ANY_OTHER, CHANNELS
from loopguard._config.tree import OVERLAY, Level, Tree, as_mapping, dig, place
from loopguard._model.settings import Settings

BUDGET = "maxEventsPerWindow"
_DEFAULTS = ("defaults",)
_BUILT_IN_BUDGET = Settings().max_events_per_window
_SHARED_DEFAULTS_ONLY = ("feishu", "buzz")
_UNFLAGGED = ("buzz", "clickclack")
_REDO = "Run `loopguard openclaw install` again"


def loosened(budget: int) -> int:
    """Room for the message that trips loopguard, and for a burst that it then suppresses."""
    return min(max(3 * budget, budget + 10), MAX_WHOLE)


@dataclass
class Plan:
    native: dict[KeyPath, object] = field(default_factory=dict)  # new values by full path; None deletes
    overlay: dict[str, Any] = field(default_factory=dict)
    record: list[dict[str, Any]] = field(default_factory=list)  # what was changed under `channels`
    lines: list[str] = field(default_factory=list)

    def set_native(self, level: Level, key: str, value: object) -> None:
        if value != _value(level, key):
            self.native["channels", *level.path, BLOCK, key] = value


def install(config: Config) -> Plan:
    plan, record = Plan(overlay=as_mapping(config.overlay)), _record(config)
    budgets = {level.path: (level, budget) for level, budget in _wanted(config, BUDGET)}
    for path, (level, budget) in budgets.items():
        was_set = budget is not None
        if path == _DEFAULTS:
            budget = budget or _BUILT_IN_BUDGET
        plan.set_native(level, BUDGET, budget and loosened(budget))
        if budget:
            place(plan.overlay, (*path, BLOCK))[BUDGET] = budget
            entry = {"path": list(path), BUDGET: loosened(budget), "wasSet": was_set}
            written, native = record.get(path), _value(level, BUDGET)
            is_ours = written and native in (written.budget, written.earlier_budget)
            if is_ours and native not in (None, loosened(budget)):
                entry["earlier"] = native
            plan.record.append(entry)
            plan.lines.append(
                f"{spell(('channels', *path))}: loopguard allows {budget} a window; "
                f"the built-in guard, as a backstop, {loosened(budget)}."
            )
    # An account or a room with no budget of its own can still hide another's. For the overlay to match as
    # the operator's tree does, it needs that tree's whole outline wherever a budget lies below a channel.
    for name in {path[0] for path, (_, budget) in budgets.items() if budget and len(path) > 1}:
        for level in config.native[name].walk():
            node = place(plan.overlay, level.path)
            node.update({key: value for key, value in level.matrix.items() if key == "account"})
            for room_map in level.room_maps:
                node.setdefault(room_map, {})
            if level.block is not None and not level.by_name:
                node.setdefault(BLOCK, {})
    return plan


def uninstall(config: Config) -> Plan:
    plan = Plan()
    for key in OPENCLAW_KEYS:
        for level, value in _wanted(config, key):
            plan.set_native(level, key, value)
            if value != _value(level, key):
                shown = "removed" if value is None else str(value).lower()
                plan.lines.append(f"{spell(('channels', *level.path, BLOCK, key))}: {shown}")
    sites = {level.path for level in _sites(config.native)}
    for channel in config.overlay.values():
        for level in channel.walk():
            # Adding a room to OpenClaw's own tree could also let the bot into that room.
            lost = [key for key in level.block or () if key not in OPENCLAW_KEYS or level.path not in sites]
            if lost:
                plan.lines.append(
                    f"OpenClaw has no place for {', '.join(lost)} of {spell(level.path)}: dropped."
                )
    return plan


def built_in_guard(config: Config) -> Config:
    """The settings that OpenClaw's own guard goes by."""
    native = {name: channel for name, channel in config.native.items() if _takes_blocks(name)}
    return Config({"channels": as_mapping(native)}, quiet=True)


def covers(channel: str) -> bool:
    return _takes_blocks(channel) or channel in _SHARED_DEFAULTS_ONLY


def warnings(config: Config) -> list[str]:
    """Where the built-in guard would trip first, or an edit to its settings is hidden from loopguard."""
    built_in = built_in_guard(config)
    written = {
        spell(("channels", *path, BLOCK, BUDGET)): value.budget for path, value in _record(config).items()
    }
    found = []
    for channel in (*filter(_takes_blocks, CHANNELS), *_SHARED_DEFAULTS_ONLY):
        if channel not in config.native:
            continue
        for scope in config.scopes(channel):
            theirs, ours = built_in.explain(channel, *scope), config.explain(channel, *scope)
            for key in OPENCLAW_KEYS:
                hidden, winner = theirs[key], ours[key]
                overlaid = (winner.key or "").startswith(spell(OVERLAY)) and winner.value != hidden.value
                if hidden.key and overlaid and written.get(hidden.key) != hidden.value:
                    redo = f". {_REDO} to adopt it" if key == BUDGET else ""
                    found.append(f"{hidden.key} is hidden by {winner.key}{redo}.")
            windows = -(-theirs["windowSeconds"].value // ours["windowSeconds"].value)
            if theirs["enabled"].value and theirs[BUDGET].value <= ours[BUDGET].value * windows:
                found.append(
                    f"The built-in guard ({theirs[BUDGET].key or 'its default'}: {theirs[BUDGET].value}) "
                    f"trips first on {channel}, with a cooldown that loopguard cannot keep, show or lift. "
                    f"{_REDO}, or raise that budget."
                )
    return [*dict.fromkeys(found), *blind_spots(config)]


def blind_spots(config: Config) -> list[str]:
    """Where only the backstop knows a bot when it sees one, so that its looser budget is the one in force."""
    found = [
        f"OpenClaw does not tell plugins who is a bot on {channel}"
        for channel in _UNFLAGGED
        if channel in config.native
        and not any(config.settings(channel, *at).bot_ids for at in config.scopes(channel))
    ]
    accounts = config.native["matrix"].accounts if "matrix" in config.native else {}
    unnamed = [each for each in accounts.values() if "${" in each.matrix.get("userId", "${")]
    if len(accounts) > 1 and len(config.settings("matrix").bot_ids) < len(accounts):
        found += [f"{spell(('channels', *each.path))} has no userId written out" for each in unnamed]
    return [
        f"{each}, so only the backstop's budget applies to those bots. List them in botIds." for each in found
    ]


def _takes_blocks(channel: str) -> bool:
    return channel == "defaults" or CHANNELS.get(channel, ANY_OTHER).openclaw_blocks


def _sites(native: Tree) -> Iterator[Level]:
    """The existing places where OpenClaw accepts a block. A room keyed by name stays OpenClaw's to guard."""
    for name, channel in ({"defaults": Level(_DEFAULTS)} | native).items():
        if _takes_blocks(name):
            yield from (level for level in channel.walk() if not level.by_name)


def _value(level: Level, key: str) -> Any:
    return level.block[key].value if level.block and key in level.block else None


class _Written(NamedTuple):
    """What `install` recorded of one place."""

    budget: object  # that it gave the built-in guard
    earlier_budget: (
        object  # that an earlier `install` had given it, and is still there if this one was cut short
    )
    is_operators: bool  # the operator had written a budget there, rather than leaving it to the default


def _record(config: Config) -> dict[KeyPath, _Written]:
    entries = config.backstop if isinstance(config.backstop, list) else []
    return {
        tuple(map(str, path)): _Written(each.get(BUDGET), each.get("earlier"), each.get("wasSet") is True)
        for each in entries
        if (path := dig(each, ("path",)))
    }


def _wanted(config: Config, key: str) -> Iterator[tuple[Level, Any]]:
    """Each site, with the value that the operator wants there, leaving aside any that `install` wrote."""
    overlay = as_mapping(config.overlay)
    record = _record(config) if key == BUDGET else {}
    for level in _sites(config.native):
        native, overlaid = _value(level, key), dig(overlay, (*level.path, BLOCK, key))
        written = record.get(level.path)
        if written is None:
            yield level, native if overlaid is None else overlaid
            continue
        # An edit to the built-in guard's budget is the operator's latest word, unless the overlay was edited
        # too. Then it was only raised to stay out of the overlay's way.
        is_native_edited = native not in (None, written.budget, written.earlier_budget)
        is_overlay_edited = overlaid is not None and loosened(overlaid) != written.budget
        wanted = native if is_native_edited and not is_overlay_edited else overlaid
        is_only_the_default = (
            level.path == _DEFAULTS and wanted == _BUILT_IN_BUDGET and not written.is_operators
        )
        yield level, None if is_only_the_default else wanted
