"""Admitted messages, kept so that a reply can find the one that it answers.

They are appended, as lines of JSON, to the newest of their conversation's rows. With a row for each, every
conversation would soon end on a page of its own, and recording a message would take twice as long.
"""

from collections.abc import Iterator

import msgspec
from sqlalchemy import ClauseElement, Insert, Update, func, select

from loopguard._model.message import Key
from loopguard._model.state import Admitted
from loopguard._model.time import DAY, FOREVER
from loopguard._store.ledger import Ledger
from loopguard._store.statements import all_given, given, matching, statement
from loopguard._store.tables import inbox

_FULL = 800  # characters in a row: about a dozen messages
_IDS = "conversation channel account receiver"
_row = inbox.c
_encode_lines = msgspec.json.Encoder().encode_lines
decode_lines = msgspec.json.Decoder(Admitted).decode_lines


@statement
def _append() -> Update:
    newest = select(func.max(_row.id)).where(matching(inbox, _IDS)).correlate(None).scalar_subquery()
    query = inbox.update().where(_row.id == newest, func.length(_row.messages) < _FULL)
    return query.values(messages=_row.messages.concat(given("messages")), keep_until_ms=given("now") + DAY)


@statement
def _begin_row() -> Insert:
    return inbox.insert().values(keep_until_ms=given("now") + DAY, **all_given(f"{_IDS} messages"))


def add(ledger: Ledger, key: Key, message: Admitted) -> None:
    values = {**key, "messages": _encode_lines((message,)).decode()}
    if not ledger.execute(_append(), values).rowcount:
        ledger.execute(_begin_row(), values)


@statement
def _row_before() -> ClauseElement:
    query = select(_row.id, _row.messages).where(matching(inbox, _IDS), _row.id < given("before"))
    return query.order_by(_row.id.desc()).limit(1)


@statement
def _rewrite() -> Update:
    return inbox.update().where(_row.id == given("id")).values(messages=given("messages"))


class Search:
    """The messages that one of our bots was given in a conversation, newest first, read as far as needed."""

    def __init__(self, ledger: Ledger, key: Key) -> None:
        self._ledger, self._key = ledger, key
        self._rows: dict[int, list[Admitted]] = {}  # those read so far, by id

    def __iter__(self) -> Iterator[Admitted]:
        for messages in self._rows.values():
            yield from reversed(messages)
        while True:
            before = next(reversed(self._rows), FOREVER)
            found = self._ledger.execute(_row_before(), {**self._key, "before": before}).fetchone()
            if found is None:
                return
            row_id, stored = found
            self._rows[row_id] = messages = decode_lines(stored)
            yield from reversed(messages)

    def save(self, changed: Admitted) -> None:
        """Write back a message that the search has found."""
        for row_id, messages in self._rows.items():
            if any(each is changed for each in reversed(messages)):
                self._ledger.execute(_rewrite(), {"id": row_id, "messages": _encode_lines(messages).decode()})
