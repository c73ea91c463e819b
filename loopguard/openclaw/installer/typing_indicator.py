"""Turning off Google Chat's "is typing..." post, which is made before a veto and would stay for good."""

from typing import Any

from loopguard._config.blocks import KeyPath, spell
from loopguard._config.tree import SETTINGS, dig

RECORD = "typingIndicators"  # among the plugin's settings: each one changed, and what it was
_CHANNEL, _KEY, _OFF = ("channels", "googlechat"), "typingIndicator", "none"


def still_on(document: Any) -> list[KeyPath]:
    if not isinstance(dig(document, _CHANNEL), dict):
        return []
    accounts: list[KeyPath] = [
        (*_CHANNEL, "accounts", name, _KEY) for name in dig(document, (*_CHANNEL, "accounts")) or ()
    ]
    # An account with no value of its own follows the channel.
    on = [path for path in accounts if dig(document, path) not in (None, _OFF)]
    return on if dig(document, (*_CHANNEL, _KEY)) == _OFF else [(*_CHANNEL, _KEY), *on]


def turning_off(document: Any) -> tuple[dict[KeyPath, object], list[dict[str, Any]]]:
    """The edits to make, and the record from which `turning_back` can undo them."""
    paths = still_on(document)
    before = turning_back(document) | {path: dig(document, path) for path in paths}
    return dict.fromkeys(paths, _OFF), [{"path": list(path), "was": was} for path, was in before.items()]


def turning_back(document: Any) -> dict[KeyPath, object]:
    """One that the operator has changed since stays as it is."""
    record = dig(document, (*SETTINGS, RECORD)) or ()
    return {tuple(each["path"]): each.get("was") for each in record if dig(document, each["path"]) == _OFF}


def describe(edits: dict[KeyPath, object]) -> list[str]:
    why = ', or each suppressed message would leave an "is typing..." post behind'
    return [f"{spell(path)}: {new or 'removed'}{why * (new == _OFF)}." for path, new in edits.items()]
