"""`/loopguard` in a chat. The caller has made sure that the owner typed it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Literal, cast

from loopguard._database import Database
from loopguard._model import wording
from loopguard._model.decisions import Notice
from loopguard._model.errors import InputError, LoopguardError
from loopguard._model.facts import printable
from loopguard._model.scope import Scope
from loopguard._model.time import now_ms, parse_duration
from loopguard.openclaw.hooks import Inbound
from loopguard.openclaw.outbox import PREFIX, Entry, harmless

Names = dict[tuple[str, str], str | None]  # by channel and id

_HELP = (
    "Say /loopguard status, release, hold, hold 2h, or mark SENDER bot (or exempt, or clear). "
    "They act on this room. In a direct chat they act on the latest notice; "
    "or add a notice's tag (like n3), a room's name, or all."
)
_MARKS = ("bot", "exempt", "clear")
_MENTION = re.compile(r"<@!?([^<>|]+)[^<>]*>.*")
_MOST_LINES = 12


class Command:
    """`rooms` and `senders` are those lately heard; the database adds those that it knows."""

    def __init__(
        self, database: Database, message: Inbound, notices: list[Entry], rooms: Names, senders: Names
    ):
        self._database, self._message, self._notices = database, message, notices
        self._rooms, self._senders = rooms, senders
        self._here = Scope(message.facts.channel, None, message.facts.conversation_id)

    def run(self, text: str) -> str:
        verb, *words = text[:500].split() or ["status"]
        actions = {"status": self._status, "release": self._release, "hold": self._hold, "mark": self._mark}
        try:
            lines = actions[verb.lower()](words) if verb.lower() in actions else [_HELP]
        except LoopguardError as error:
            lines = [printable(str(error))]
        return f"{PREFIX} " + harmless("\n".join(lines))

    def _status(self, words: list[str]) -> list[str]:
        scope = Scope() if self._message.is_direct and not words else self._selection(words)
        database, filters = self._database, scope.filters()
        lines = wording.describe_suppressed(database.inspect(**filters), database.holds(**filters), now_ms())
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES} more."]
        return [
            *(lines or ["Nothing is stopped or held."]),
            wording.describe_usage(database.usage(**filters)),
        ]

    def _release(self, words: list[str]) -> list[str]:
        scope = self._selection(words)
        done = self._database.release(all=scope == Scope(), **scope.filters())
        return [
            *wording.describe_release(done),
            *["The bots go on when one of them next speaks."] * bool(done.pairs),
        ]

    def _hold(self, words: list[str]) -> list[str]:
        durations = {word: ms for word in words if (ms := _duration(word))}
        scope = self._selection([word for word in words if word not in durations and word != "for"])
        duration = timedelta(milliseconds=sum(durations.values())) if durations else None
        held = self._database.hold(duration, all=scope == Scope(), **scope.filters())
        return [wording.describe_hold(held, held.since_ms), *held.warnings]

    def _mark(self, words: list[str]) -> list[str]:
        if not words or words[-1].lower() not in _MARKS:
            return [_HELP]
        kind = cast(Literal["bot", "exempt", "clear"], words[-1].lower())
        channel, sender = self._sender(" ".join(words[:-1]))
        self._database.mark(sender, kind, channel=channel)
        return [wording.describe_mark(channel, sender, kind)]

    def _selection(self, words: list[str]) -> Scope:
        wanted = " ".join(words)
        if wanted.lower() == "all":
            return Scope()
        if not wanted and not self._message.is_direct:
            return self._here
        if notice := self._notice(wanted):
            return notice.scope
        known = {
            (each.channel, each.conversation_id): each.conversation_name for each in self._database.inspect()
        }
        for hold in self._database.holds():
            known.setdefault((hold.scope.channel or "", hold.scope.conversation or ""), None)
        linked = re.fullmatch(r"<#([^<>|]+)[^<>]*>.*", wanted)  # how Slack and Discord send a typed #room
        channel, conversation = _one_called(linked[1] if linked else wanted, known | self._rooms, "room")
        return Scope(channel, None, conversation)

    def _sender(self, wanted: str) -> tuple[str, str]:
        if notice := self._notice(wanted):
            return notice.channel, notice.bot_id
        if mention := _MENTION.fullmatch(wanted):
            return self._message.facts.channel, mention[1]
        known: Names = {(each.channel, each.sender_id): None for each in self._database.marks()}
        for pair in self._database.inspect():
            known |= {(pair.channel, bot): name for bot, name in zip(pair.bots, pair.bot_names, strict=True)}
        return _one_called(wanted, known | self._senders, "sender")

    def _notice(self, tag: str) -> Notice | None:
        """The notice with this tag; with none, the latest, which in a room must be about that room."""
        if tag and not re.fullmatch(r"[nN][0-9]{1,9}", tag):
            return None
        for entry in reversed(self._notices):
            about = Scope(entry.notice.channel, None, entry.notice.conversation_id)
            if entry.number == int(tag[1:]) if tag else self._message.is_direct or about == self._here:
                return entry.notice
        raise InputError(f"There is no notice {tag or 'to act on'}. {_HELP}")


def _duration(word: str) -> int | None:
    with suppress(InputError):
        return parse_duration(word.lower())
    return None


def _one_called(wanted: str, known: Names, what: str) -> tuple[str, str]:
    """An exact id wins, since anyone can take a name."""

    def plain(name: str | None) -> str:
        return (name or "").strip("\"'").lstrip("#@＠").casefold()

    found: Iterable[tuple[str, str]] = [key for key in known if wanted in (key[1], ":".join(key))]
    found = found or [key for key, name in known.items() if plain(name) == plain(wanted) != ""]
    if not found:
        raise InputError(f"No {what} called {wanted} has lately been heard, so nothing was changed.")
    first, *others = found
    if others:
        raise InputError(
            f"Several go by {wanted}. Say which: {', '.join(map(':'.join, [first, *others[:5]]))}."
        )
    return first
