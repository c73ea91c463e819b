"""Facts, and the ways of asking."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import loopguard
from loopguard import Guard, InputError, StoreError
from tests.helpers import bot, person, reasons, sql


def test_every_public_name_loads():
    assert all(getattr(loopguard, name) for name in loopguard.__all__)


def test_facts_are_immutable_and_take_integer_ids():
    facts = bot(sender_id=7, conversation_id=-100, event_id=0)
    assert facts == bot(sender_id="7", conversation_id="-100", event_id="0")
    with pytest.raises(AttributeError):
        facts.sender_id = "8"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[
            (name, "")
            for name in ("channel", "conversation_id", "sender_id", "receiver_id", "account_id", "event_id")
        ],
        *[("sender_id", value) for value in (None, True, 1.0, b"x", "x" * 1025, "\ud800")],
        *[("timestamp_ms", value) for value in (-1, 1_780_000_000.5, 2**63, "5", True, float("nan"))],
        ("sender_is_bot", "false"),
        *[("channel", value) for value in ("Slack", "slack ", "slack.", "ｓlack", "cafe\u0301")],
        ("text", 5),
    ],
)
def test_bad_facts_name_their_field(field, value):
    with pytest.raises(InputError, match=field):
        bot(**{field: value})


def test_misuse_is_explained(open_guard, tmp_path):
    guard = open_guard()
    with pytest.raises(InputError, match="adapter returns None"):
        guard.check(None)
    guard.close()
    with pytest.raises(StoreError, match="closed"):
        guard.check(bot())
    for path in (":memory:", "", tmp_path):
        with pytest.raises(InputError, match="must name a file"):
            Guard(path)


def test_a_guard_reads_no_config_it_was_not_given(home, db):
    (home / ".openclaw").mkdir()
    (home / ".openclaw/openclaw.json").write_text("broken")
    with Guard(db) as guard:
        assert guard.check(bot()).remaining == 19


def test_peeking_leaves_no_trace(open_guard, db, caplog):
    guard = open_guard(maxEventsPerWindow=1)
    guard.check(bot(0))
    before = sql(db, "SELECT * FROM conversations")
    assert [guard.peek(bot(0, event_id="e")).reason for _ in range(5)] == ["budget_exceeded"] * 5
    assert (guard.history(), caplog.messages, sql(db, "SELECT * FROM conversations")) == ([], [], before)


def test_one_log_line_a_trip_with_ids_made_harmless(open_guard, caplog):
    reasons(open_guard(maxEventsPerWindow=1), [bot(0, sender_id="a\n\x1b[2J%s")] * 4)
    (message,) = caplog.messages
    assert message.isprintable() and r"a\n\x1b[2J%s" in message


def test_acheck_leaves_the_event_loop_running_while_the_file_is_locked(open_guard, db):
    guard = open_guard(timeout=60)

    async def main(other):
        waiting = asyncio.create_task(guard.acheck(bot()))
        for _ in range(20):
            await asyncio.sleep(0.005)
        assert (await guard.acheck(person())).should_reply
        assert not waiting.done()
        other.rollback()
        return await waiting

    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert asyncio.run(main(other)).remaining == 19


def test_acheck_keeps_the_order_of_a_burst(open_guard):
    guard = open_guard()

    async def burst(room):
        return await asyncio.gather(*(guard.acheck(bot(n / 10, conversation_id=room)) for n in range(200)))

    for room in "ab":  # on two event loops
        assert [each.should_reply for each in asyncio.run(burst(room))] == [True] * 20 + [False] * 180
