"""Settings outside the two `channels` trees' blocks: a bare block, and keys at the wrong depth."""

from collections.abc import Iterator

from loopguard._config.blocks import BLOCK, RUNAWAY_KEYS, TOP_KEYS, Block, KeyPath, nearest, read_keys, spell
from loopguard._config.files import Node
from loopguard._config.tree import OVERLAY
from loopguard._model.facts import printable

_SECTIONS = {"agents", "channels", "commands", "gateway", "meta", "models", "plugins"}  # of an openclaw.json
# `enabled` and `mode` are everywhere in an openclaw.json, and other sections have counts and times too.
_SURELY_OURS = {BLOCK, "maxEventsPerWindow", "botIds", "exemptIds", "runaway"}
_LIKELY_OURS = {*TOP_KEYS, *RUNAWAY_KEYS} - {"enabled", "mode"}
_TREES = (("channels",), OVERLAY)


def is_openclaws(document: Node) -> bool:
    return not _SECTIONS.isdisjoint(document)


def bare_block(document: Node) -> Block:
    """The settings at the top of the document. If it is no openclaw.json, every key there must be one."""
    keys = Node(document.file)
    keys.borrowed = document.borrowed
    if is_openclaws(document):
        keys.update({key: document[key] for key in TOP_KEYS if key in document})
    elif any(nearest(key, (*TOP_KEYS, *RUNAWAY_KEYS), 0.85) for key in document):
        keys.update({key: value for key, value in document.items() if key != "$schema"})
    return read_keys(keys, ())


def misplaced(node: Node, path: KeyPath = ()) -> Iterator[str]:
    """A sentence for each setting that stands where nothing reads it."""
    tree = next((root for root in _TREES if path[: len(root)] == root), None)
    # A plugin's section is its own affair, unless it is ours.
    if len(path) == 3 and path[:2] == OVERLAY[:2] and path != OVERLAY[:3]:
        return
    near_ours = not path or (tree is not None and len(path) <= len(tree) + 3)
    for key, child in node.items():
        here = (*path, key)
        if (tree and key == BLOCK) or (not path and key in TOP_KEYS) or here == (*OVERLAY[:-1], "backstop"):
            continue  # read, or reported, elsewhere
        if key in _SURELY_OURS or (near_ours and key in _LIKELY_OURS):
            yield (
                f"{printable(node.file_of(key))}: {spell(here)} is not applied: write settings in "
                f"channels.defaults.{BLOCK}, or by themselves at the top of the config"
            )
        elif isinstance(child, Node):
            yield from misplaced(child, here)
