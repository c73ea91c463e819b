"""One `channels` tree, cut down to what loopguard reads: blocks, and the accounts and rooms around them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loopguard._config.blocks import (
    ACCOUNT_KEYS,
    BLOCK,
    OPENCLAW_KEYS,
    Block,
    KeyPath,
    nearest,
    read_block,
    spell,
)
from loopguard._config.channels import ANY_OTHER, CHANNELS, Channel
from loopguard._config.files import Node
from loopguard._model.facts import printable

ENTRY = ("plugins", "entries", "loopguard")  # the plugin's place in OpenClaw's config
SETTINGS = (*ENTRY, "config")
OVERLAY = (*SETTINGS, "channels")


@dataclass(slots=True)
class Level:
    """The shared defaults, a channel, an account or a room."""

    path: KeyPath  # below `channels`
    block: Block | None = None
    accounts: dict[str, "Level"] = field(default_factory=dict)
    room_maps: dict[str, dict[str, "Level"]] = field(default_factory=dict)
    matrix: dict[str, str] = field(default_factory=dict)  # an account's `userId`, a room's `account`
    by_name: bool = False  # a room that only OpenClaw, online, can match

    def walk(self) -> Iterator["Level"]:
        yield self
        for children in (self.accounts, *self.room_maps.values()):
            for child in children.values():
                yield from child.walk()


Tree = dict[str, Level]  # by channel name, and "defaults"


def dig(document: Any, path: KeyPath) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def as_mapping(tree: Tree) -> dict[str, Any]:
    """The tree as a config would spell it. It holds none of the file's secrets."""
    result: dict[str, Any] = {}
    for level in (level for channel in tree.values() for level in channel.walk()):
        node = place(result, level.path)
        node.update(level.matrix)
        node.update({name: {} for name in level.room_maps})
        if level.block is not None:
            node[BLOCK] = {}
            for key, (value, *_) in level.block.items():
                *groups, name = key.split(".")
                place(node, (BLOCK, *groups))[name] = sorted(value) if isinstance(value, frozenset) else value
    return result


def place(document: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    """The object at `path`, made if it is not there."""
    for key in path:
        document = document.setdefault(key, {})
    return document


class TreeReader:
    """Validates every block under `root`, and adds a warning for each that cannot be applied."""

    def __init__(self, document: Node, root: KeyPath, warnings: list[str], lenient: bool = False) -> None:
        self._root, self._warnings = root, warnings
        self._unknown = warnings if lenient else None
        self._applied: set[KeyPath] = set()
        self.tree: Tree = {
            name: self._level(node, (name,), CHANNELS.get(name, ANY_OTHER))
            for name, node in _children(dig(document, root[:-1]), root[-1]).items()
            if name != BLOCK
        }
        if isinstance(top := dig(document, root), Node):
            self._find_strays(top, root)

    def _level(self, node: Node, path: KeyPath, row: Channel, is_room: bool = False) -> Level:
        level = Level(path)
        full = (*self._root, *path, BLOCK)
        if BLOCK in node:
            self._applied.add(full)
            level.block = read_block(node, full, unknown=self._unknown)
            if not row.limits_apply and level.block.keys() & OPENCLAW_KEYS:
                level.block = {key: value for key, value in level.block.items() if key not in OPENCLAW_KEYS}
                self._warn(node, full, f"{path[0]} takes its limits from channels.defaults.{BLOCK} only")
        for key in node:
            if key != BLOCK and key[:3].lower() == "bot" and len(key) > 12 and nearest(key, [BLOCK], 0.8):
                self._warn(node, (*full[:-1], key), f"did you mean {BLOCK}?")
        if path[0] == "matrix":
            key = "account" if is_room else "userId"
            level.matrix = {key: node[key].strip()} if isinstance(node.get(key), str) else {}
        if is_room or path[0] == "defaults":
            return level

        if len(path) == 1:
            for name, child in _children(node, "accounts").items():
                level.accounts[name] = self._level(child, (*path, "accounts", name), row)
        for name in row.room_maps:
            if isinstance(node.get(name), Node):
                rooms = level.room_maps[name] = {}
                for key, child in _children(node, name).items():
                    rooms[key] = room = self._level(child, (*path, name, key), row, is_room=True)
                    room.by_name = key.strip() != "*" and row.room_key(key) is None
                    where = (*self._root, *room.path, BLOCK)
                    if key.strip() != "*" and room.block and room.block.keys() & ACCOUNT_KEYS:
                        room.block = {k: value for k, value in room.block.items() if k not in ACCOUNT_KEYS}
                        self._warn(child, (*where, "runaway"), "a daily cap is an account's; write it there")
                    if room.by_name and room.block is not None:
                        self._warn(child, where, f"a name cannot be looked up offline; write {row.room_hint}")
        return level

    def _find_strays(self, node: Node, path: KeyPath) -> None:
        for key, child in node.items():
            if key == BLOCK:
                if (here := (*path, key)) not in self._applied:
                    read_block(node, here, unknown=self._unknown)
                    self._warn(node, here, f"no block is taken there; write it {self._homes(path)}")
            elif isinstance(child, Node):
                self._find_strays(child, (*path, key))

    def _homes(self, path: KeyPath) -> str:
        channel = path[len(self._root) :][:1]
        if channel in ((), ("defaults",)):
            return f"under {spell((*self._root, 'defaults'))}"
        rooms = "".join(f" or {name}.<id>" for name in CHANNELS.get(channel[0], ANY_OTHER).room_maps)
        return f"under {spell((*self._root, *channel))}, or in its accounts.<id>{rooms}"

    def _warn(self, parent: Node, path: KeyPath, advice: str) -> None:
        self._warnings.append(
            f"{printable(parent.file_of(path[-1]))}: {spell(path)} is not applied: {advice}"
        )


def _children(node: object, key: str) -> dict[str, Node]:
    found = dig(node, (key,))
    return {k: v for k, v in found.items() if isinstance(v, Node)} if isinstance(found, Node) else {}
