"""Facts, and the ways of asking."""

import asyncio
import dataclasses
import inspect
import sqlite3
import typing
from contextlib import closing

import pytest

import loopguard
from loopguard import Guard, InputError, StoreError
from tests.helpers import bot, ours, person, reasons, sql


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
        *[(name, "") for name in ("channel", "conversation_id", "sender_id", "receiver_id", "account_id")],
        *[("sender_id", value) for value in (None, True, 1.0, b"x", "x" * 1025, "\ud800")],
        *[("timestamp_ms", value) for value in (-1, 1_780_000_000.5, 2**63, "5", True, float("nan"))],
        ("sender_is_bot", "false"),
        *[("channel", value) for value in ("Slack", "slack ", "slack.", "ｓlack", "cafe\u0301")],
        ("text", 5),
        *[("cost", value) for value in (-1, "1", True, float("nan"), float("inf"))],
        *[(name, "yes") for name in ("edited", "posted")],
        ("posted", False),
        *[(name, 5) for name in ("sender_name", "conversation_name")],
    ],
)
def test_bad_facts_name_their_field(field, value):
    with pytest.raises(InputError, match=field):
        bot(**{field: value})


def test_an_empty_optional_id_means_none():
    assert bot(event_id="", thread_id="", reply_to="") == bot()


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
    before = sql(db, "SELECT * FROM messages")
    assert [guard.peek(bot(0, event_id="e")).reason for _ in range(5)] == ["budget_exceeded"] * 5
    assert (guard.history(), caplog.messages, sql(db, "SELECT * FROM messages")) == ([], [], before)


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


@pytest.mark.parametrize("known_by", ["flag", "botIds", "mark"])
def test_acheck_keeps_the_order_of_a_burst(open_guard, known_by):
    guard = open_guard(botIds=["B7"] if known_by == "botIds" else [])
    guard.mark("B7", "bot" if known_by == "mark" else "clear", channel="slack")

    async def burst(room):
        messages = (bot(n / 10, conversation_id=room, sender_is_bot=known_by == "flag") for n in range(200))
        return await asyncio.gather(*map(guard.acheck, messages))

    for room in "ab":  # on two event loops
        assert [each.should_reply for each in asyncio.run(burst(room))] == [True] * 20 + [False] * 180


def test_closing_records_the_replies_that_are_still_queued(open_guard):
    guard = open_guard()
    reasons(guard, [bot(event_id=n) for n in range(15)])

    async def main():
        replies = asyncio.gather(*(guard.acheck(ours(reply_to=n)) for n in range(15)))
        await asyncio.sleep(0)
        guard.close()
        await replies

    asyncio.run(main())
    assert guard.usage()[0].turns == 15


def test_a_marked_bot_is_not_taken_for_a_person_while_the_file_is_locked(open_guard, db):
    guard = open_guard(timeout=0.05)
    guard.mark("U1", "bot", channel="slack")
    with closing(sqlite3.connect(db)) as other, pytest.raises(StoreError, match="locked"):
        other.execute("BEGIN IMMEDIATE")
        guard.check(person())


def test_a_decision_is_true_when_we_should_reply(open_guard):
    guard = open_guard(maxEventsPerWindow=1)
    assert [bool(guard.check(each)) for each in (bot(0), bot(0), person(), ours())] == [
        True,
        False,
        True,
        False,
    ]


def test_every_type_that_a_public_call_returns_is_exported():
    def classes_in(hint):
        if isinstance(hint, type) and hint.__module__.startswith("loopguard"):
            yield hint
        for part in typing.get_args(hint):
            yield from classes_in(part)

    exported = [getattr(loopguard, name) for name in loopguard.__all__]
    hints = []
    for each in filter(inspect.isclass, exported):
        members = [member for name, member in inspect.getmembers(each, inspect.isfunction) if name[0] != "_"]
        hints += [typing.get_type_hints(member).get("return") for member in members]
        hints += typing.get_type_hints(each).values() if dataclasses.is_dataclass(each) else []
    found = {each for hint in hints for each in classes_in(hint)}
    assert loopguard.Released in found and found <= set(exported)
    assert all(each in exported for each in loopguard.LoopguardError.__subclasses__())


@pytest.mark.parametrize("timeout", [None, "5", -1, float("inf"), float("nan")])
def test_a_timeout_that_is_no_number_of_seconds_is_refused(db, timeout):
    with pytest.raises(InputError, match="timeout must be from 0"):
        Guard(db, timeout=timeout)
