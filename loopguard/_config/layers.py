"""Layering the config's two trees into the settings for a conversation."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from loopguard._config import strays
from loopguard._config.blocks import ACCOUNT_KEYS, KEYS, Block, Setting
from loopguard._config.channels import AGENTS, ANY_OTHER, CHANNELS, account_id
from loopguard._config.files import Loader, Node
from loopguard._config.matching import Match
from loopguard._config.tree import OVERLAY, SETTINGS, Level, Tree, TreeReader, as_mapping, dig, place
from loopguard._model.errors import ConfigError
from loopguard._model.facts import PairFacts, as_channel, printable
from loopguard._model.settings import Settings

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None
log = logging.getLogger("loopguard")

_BUILT_IN = {key: Setting(getattr(Settings(), name)) for key, (name, _) in KEYS.items()}
BACKSTOP = (*SETTINGS, "backstop")  # what `openclaw install` notes about its own changes


class Config:
    """A validated config: the path of a JSON5 file, a mapping, or nothing for the built-in settings.

    Only loopguard's own keys are kept. `warnings` names the blocks that cannot be applied; each is also
    logged, once, unless `quiet`. `files` lists the files read.

    OpenClaw checks its own `channels`, and a newer one may accept keys there that we do not know. Those are
    only warned of `in_gateway`, and in any file that has loopguard's plugin in it.
    """

    def __init__(self, source: ConfigSource = None, *, quiet: bool = False, in_gateway: bool = False) -> None:
        loader = Loader()
        document = source if isinstance(source, Node) else loader.load({} if source is None else source)
        self.files = tuple(dict.fromkeys(loader.files))
        warnings: list[str] = []
        in_gateway = in_gateway or dig(document, (*SETTINGS, "python")) is not None
        self.native = TreeReader(document, ("channels",), warnings, in_gateway).tree
        self.overlay = TreeReader(document, OVERLAY, warnings).tree
        if bare := strays.bare_block(document):
            defaults = self.native.setdefault("defaults", Level(("defaults",)))
            defaults.block = bare | (defaults.block or {})
        warnings += self._what_is_unused(document, in_gateway)
        self.backstop: object = dig(document, BACKSTOP)
        self.warnings = tuple(warnings)
        for warning in () if quiet else warnings:
            log.warning("%s", warning)
        self._checked: set[str] = set()
        trees = (self.native, self.overlay)
        self._account = lru_cache(maxsize=256)(
            lambda channel, account: _Account(trees, channel, account, not (in_gateway and channel == AGENTS))
        )

    def _what_is_unused(self, document: Node, in_gateway: bool) -> list[str]:
        """Warnings for settings in the wrong place; an error if those are the only ones there are."""
        misplaced = list(strays.misplaced(document))
        if in_gateway or any(
            level.block
            for tree in (self.native, self.overlay)
            for top in tree.values()
            for level in top.walk()
        ):
            return misplaced
        if misplaced:
            raise ConfigError(misplaced[0])
        if document and not strays.is_openclaws(document):
            return [f"{printable(document.file)} holds no loopguard settings, so the built-in ones apply"]
        return []

    def settings(self, channel: str, account: str = "default", conversation: str | None = None) -> Settings:
        found = self._account(channel, account)
        if not found.rooms or conversation is None:
            return found.anywhere
        return found.settings(conversation)

    def has_room_settings(self, channel: str, account: str) -> bool:
        return bool(self._account(channel, account).rooms)

    def explain(
        self, channel: str, account: str = "default", conversation: str | int | None = None
    ) -> dict[str, Setting]:
        """Each effective value, with the key and the file that it came from."""
        return self._account(as_channel(channel), account).values(
            None if conversation is None else str(conversation)
        )

    def warn_if_no_matrix_bots(self, facts: PairFacts, settings: Settings) -> None:
        """Warn, once for each Matrix account, if nothing says who its bots are."""
        if facts.account_id in self._checked or facts.sender_id == facts.receiver_id:
            return
        self._checked.add(facts.account_id)
        if not (facts.sender_is_bot or facts.bots_named or settings.bot_ids - {facts.receiver_id}):
            log.warning(
                "Matrix has no bot flag and no bot is known for account %s, so every sender counts as a "
                "person, unless it sends m.notice. Name the bots in botIds, with `loopguard mark`, or with "
                "--bot-id or the adapter's bot_ids.",
                printable(facts.account_id),
            )

    def scopes(self, channel: str) -> Iterator[tuple[str, str | None]]:
        """An account and a conversation for each case that this config tells apart on a channel."""
        levels = [tree[channel] for tree in (self.native, self.overlay) if channel in tree]
        for account in dict.fromkeys([key for each in levels for key in each.accounts] or ["default"]):
            for room in (None, *self._account(channel, account).rooms):
                yield account, room

    def own_keys(self) -> dict[str, Any]:
        """A mapping that gives the same settings, and holds nothing else from the file."""
        document = {"channels": as_mapping(self.native)}
        place(document, OVERLAY).update(as_mapping(self.overlay))
        return document


class _Account:
    def __init__(self, trees: tuple[Tree, Tree], channel: str, account: str, has_pair_budget: bool) -> None:
        self._has_pair_budget = has_pair_budget
        self._row = CHANNELS.get(channel, ANY_OTHER)
        self._matches = [Match(tree, channel, self._row, account_id(account)) for tree in trees]
        self._base: Block = dict(_BUILT_IN)
        for level in zip(*(match.levels for match in self._matches), strict=True):
            for block in level:
                self._base |= block
        # Matrix has no bot flag: the gateway's own accounts are its bots.
        levels = [level for tree in trees if channel in tree for level in tree[channel].walk()]
        self._own_bots = {
            user for level in levels if (user := level.matrix.get("userId")) and "${" not in user
        }
        self.rooms: dict[str, Settings | None] = {room: None for each in self._matches for room in each.rooms}
        self.anywhere = self._settings(None)

    def values(self, conversation: str | None) -> Block:
        room = None if conversation is None else self._row.room_id(conversation)
        native, overlay = (match.room(room) for match in self._matches)
        everywhere = self._matches[0].room(None) | self._matches[1].room(None)
        caps = {key: everywhere[key] for key in ACCOUNT_KEYS if key in everywhere}
        return self._base | native | overlay | caps

    def settings(self, conversation: str) -> Settings:
        room = self._row.room_id(conversation)
        found = self.rooms.get(room, self.anywhere)
        if found is None:
            found = self.rooms[room] = self._settings(room)
        return found

    def _settings(self, room: str | None) -> Settings:
        settings = Settings(**{KEYS[key][0]: each.value for key, each in self.values(room).items()})
        settings = replace(
            settings, bot_ids=settings.bot_ids | self._own_bots, has_pair_budget=self._has_pair_budget
        )
        if room is None:
            return settings
        # A maxTurns under "*" is the account's: rooms that anyone can open must share the wider allowances.
        # Nor does a stricter one free the room: whoever wrote it wanted fewer turns there, not more.
        sets_max_turns = any("runaway.maxTurns" in match.rooms.get(room, ()) for match in self._matches)
        own_allowance = sets_max_turns and settings.max_turns > self.anywhere.max_turns
        return replace(settings, account=self.anywhere, own_allowance=own_allowance)
