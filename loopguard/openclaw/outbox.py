"""Notices on their way to the owner's chat. They are kept in a file, so that a restart loses none."""

import logging
from pathlib import Path
from typing import Any

import msgspec

from loopguard._model.decisions import Notice
from loopguard._model.facts import printable
from loopguard._model.state import Allowance
from loopguard._model.time import DAY, MINUTE, now_ms
from loopguard._model.wording import advice
from loopguard.openclaw import folder
from loopguard.openclaw.owner import Owner, Target

log = logging.getLogger("loopguard")

PREFIX = "[loopguard]"  # starts all that we post, so that our other agents can tell it from a bot's message
_BURST, _THEN_ONE_IN_MS = 5, 10 * MINUTE  # messages to the owner; notices that have to wait are sent together
_SPELT_OUT = 4  # notices in one message
_TRIES, _BETWEEN_TRIES_MS = 6, MINUTE
_KEPT, _LISTED_MS = 200, 7 * DAY
# Other people choose names and ids. These would make a mention or a link of one, so look-alikes replace them.
_HARMLESS = str.maketrans("<>[]`@", "‹›［］'＠")


class Entry(msgspec.Struct):
    number: int  # the owner refers to it as n1, n2...
    notice: Notice
    route: str | None  # the looping room, as a target
    is_done: bool = False  # delivered, or given up on
    failures: int = 0
    error: str | None = None


class _State(msgspec.Struct):
    entries: list[Entry] = []
    sent: Allowance = msgspec.field(default_factory=lambda: Allowance(refill_ms=_THEN_ONE_IN_MS))


def harmless(text: str) -> str:
    return text.translate(_HARMLESS).replace("://", ":\u2044\u2044")


class Outbox:
    def __init__(self, home: Path) -> None:
        self._path = home / folder.NOTICES
        self._state = folder.read_as(self._path, _State) or _State()
        self._in_flight: list[Entry] = []
        self._next_try_ms = 0

    @property
    def entries(self) -> list[Entry]:
        return self._state.entries

    def undelivered(self) -> list[Entry]:
        return [each for each in self.entries if each.error and each.notice.time_ms > now_ms() - _LISTED_MS]

    def add(self, notice: Notice, route: str | None) -> None:
        entries = self.entries
        entries.append(Entry(entries[-1].number + 1 if entries else 1, notice, route))
        del entries[:-_KEPT]
        self._save()

    def next_post(self, owner: Owner) -> dict[str, Any] | None:
        """The message that the plugin should send now, if any. It reports back through `posted`."""
        now, sent = now_ms(), self._state.sent
        waiting = [each for each in self.entries if not each.is_done]
        if not waiting or 0 < self._next_try_ms - now <= _BETWEEN_TRIES_MS:
            return None
        sent.at_ms = min(sent.at_ms, now)  # the clock may have stepped back
        if sent.used_at(now) > _BURST - 1:
            return None
        target = _target_for(waiting[0], owner)
        batch = [each for each in waiting if _target_for(each, owner) == target]
        if target is None:
            self._give_up(batch, owner)
            return None
        self._in_flight, self._next_try_ms = batch, now + _BETWEEN_TRIES_MS  # also if no report ever comes
        for each in batch:
            each.failures, each.error = each.failures + 1, "the gateway did not say that it was sent"
            each.is_done = each.failures >= _TRIES
        first = batch[0].notice
        account = first.account_id if first.channel == target.channel else None
        return {"channel": target.channel, "accountId": account, "to": target.to, "text": _message(batch)}

    def posted(self, error: str | None) -> None:
        batch, self._in_flight = self._in_flight, []
        for each in batch:
            each.error = error and printable(error[:200])
            each.is_done |= error is None
        if error is None:
            self._state.sent.take(now_ms())
            self._next_try_ms = 0
        elif batch:
            log.warning("A notice could not be sent to the owner: %s", batch[0].error)
        self._save()

    def _give_up(self, batch: list[Entry], owner: Owner) -> None:
        why = "the only target is the room that it is about" if owner.targets else "no owner is set"
        for each in batch:
            each.is_done, each.error = True, None if owner.is_silenced else why
        self._save()

    def _save(self) -> None:
        folder.try_to_write(self._path, self._state)


def _target_for(entry: Entry, owner: Owner) -> Target | None:
    """The owner on the notice's own channel first, and the next one after each failure. Never its room."""
    notice = entry.notice
    room = (entry.route, notice.conversation_id)
    targets = [
        each
        for each in sorted(owner.targets, key=lambda each: each.channel != notice.channel)
        if each.channel != notice.channel or (each.to not in room and each.to.partition(":")[2] not in room)
    ]
    return targets[entry.failures % len(targets)] if targets else None


def _message(batch: list[Entry]) -> str:
    # Stops first: of many notices, they are the ones that the owner may have to act on.
    ordered = sorted(batch, key=lambda each: not each.notice.suppressing)
    parts = [_words(each) for each in ordered[:_SPELT_OUT]]
    if more := len(batch) - len(parts):
        parts.append(f"And {more} more. See /loopguard status, or `loopguard db history`.")
    return f"{PREFIX} " + "\n\n".join(parts)


def _words(entry: Entry) -> str:
    tag = f"n{entry.number}"
    how = advice(
        entry.notice,
        release=f"/loopguard release {tag}",
        hold=f"/loopguard hold {tag}",
        mark_bot=f"/loopguard mark {tag} bot",
        mark_exempt=f"/loopguard mark {tag} exempt",
    )
    return f"{harmless(entry.notice.summary)} {how}"
