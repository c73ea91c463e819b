import asyncio
import queue
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta

import pytest

from loopguard import Guard, Scope
from tests.helpers import T0, bot, person, python, reasons

WARNING, STOP = ("warning", "runaway_turns"), ("stop", "runaway_turns")


def test_one_value_reaches_the_callback_the_verdict_the_log_and_the_history(talk, db, caplog):
    chat = talk(maxTurns=4)
    chat.turns(9, reply={"cost": 0.03}, sender_name="Beta", conversation_name="#ops", thread_id="t")
    warning, stop = chat.notices
    assert stop == chat.decision.notice == chat.guard.history()[0].notice
    assert caplog.messages == [warning.text, stop.text]
    assert (warning.turns, warning.cost, warning.bot_name, warning.until_ms) == (2, 0.06, "Beta", None)
    assert (stop.until_ms, stop.thread_id, stop.scope) == (
        T0 + 600_000,
        "t",
        Scope("slack", None, "C1"),
    )
    assert stop.text == (
        'Stopped "Beta" (B7) in a thread of "#ops" (C1) on slack for 10m: we answered it 4 times with no '
        "person speaking, at a cost of 0.12. To never limit this sender: "
        f"loopguard mark --db {db} --channel slack B7 exempt (or person, if people speak through it). "
        f"To resume, mention your bot there, or: loopguard release --db {db} "
        "--channel slack --conversation C1"
    )


def test_each_is_told_once_across_guards_until_a_release_a_word_or_a_quiet_day(talk):
    def loop():
        chat = talk(maxTurns=4)
        chat.turns(99)
        chat.clock.tick(timedelta(hours=23))
        return chat

    assert (loop().told, loop().told, loop().told) == ([WARNING, STOP], [], [])
    talk().says(person)
    assert loop().told == [STOP]
    talk().guard.release(bot="B7")
    chat = loop()
    assert chat.told == [WARNING, STOP]
    chat.clock.tick(timedelta(hours=1))
    assert loop().told == [WARNING, STOP]


def test_a_quiet_day_is_counted_from_the_new_time_after_the_clock_steps_back(talk):
    chat = talk({"maxEventsPerWindow": 1})
    for days in (0, -400, 1):
        chat.clock.tick(timedelta(days=days))
        reasons(chat.guard, [bot()] * 2)
    assert chat.told == [("trip", "budget_exceeded")] * 2


def test_an_alert_feed_answered_all_week_earns_one(talk):
    chat = talk()
    assert (chat.turns(7 * 72, gap=1200), chat.told) == (7 * 72, [WARNING])


def test_two_warnings_that_fall_together_come_one_after_the_other(talk):
    chat = talk(maxTurns=4, maxTurnsPerDay=4)
    told = [chat.says() and chat.answer().notice for _ in range(4)]
    assert [each and each.reason for each in told] == [None, "runaway_turns", "runaway_daily", None]


def test_a_loop_among_talking_people_is_told_at_half_the_daily_cap(talk):
    chat = talk(maxTurnsPerDay=20)
    for _ in range(4):
        chat.says(person)
        chat.turns(3)
    assert [(each.reason, each.turns) for each in chat.notices] == [("runaway_daily", 10)]


@pytest.mark.parametrize(
    ("has_replied", "about"),
    [(False, Scope("slack", "default")), (True, Scope("slack", "default", bot="B7"))],
)
def test_300_messages_in_a_row_with_no_reply_reported_are_told(talk, has_replied, about):
    chat = talk()
    if has_replied:
        assert all(chat.says() for _ in range(200)) and chat.turns(1, reply={"posted": False})
    told = [chat.says(conversation_id=n).notice is not None for n in range(700)]
    assert told == [n == 299 for n in range(700)]
    assert [(each.kind, each.scope) for each in chat.notices] == [("blind", about)]


@pytest.mark.parametrize(("cap", "cost", "is_told"), [(5, None, True), (5, 0, False), (None, None, False)])
def test_a_cost_cap_with_no_costs_is_told(talk, cap, cost, is_told):
    chat = talk(maxCostPerDay=cap)
    chat.turns(30, reply={"cost": cost})
    assert chat.told == [("blind", "runaway_daily")] * is_told


@pytest.mark.parametrize(
    ("spread", "told"),
    [("sender_id", "runaway_crowd"), ("conversation_id", "runaway_turns"), ("thread_id", "runaway_turns")],
)
@pytest.mark.parametrize("ways", [3, 5])
def test_a_loop_that_is_spread_out_earns_one_warning_before_its_stop(talk, spread, told, ways):
    chat = talk(maxTurns=20)
    assert sum(chat.turns(1, **{spread: f"n{n % ways}"}) for n in range(41)) == 40
    assert chat.told == [("warning", told), ("stop", told)]


def test_past_a_few_in_a_short_time_they_come_as_one(talk):
    chat = talk({"maxEventsPerWindow": 1}, maxTurns=1)
    reasons(chat.guard, [bot(0, conversation_id=n // 2) for n in range(300)])
    assert ["told together" in each.text for each in chat.notices] == [False, False, False, True]
    chat.turns(2, conversation_id="a real loop")
    chat.clock.tick(300)
    summary = chat.says(person).notice
    assert [kind for kind, _ in chat.told] == ["trip"] * 4 + ["warning", "stop", "summary"]
    assert (summary.turns, summary.scope) == (146, Scope("slack"))
    assert "146 trip notices, about 4, 5, 6 and 143 other conversations" in summary.text
    assert [each.notice for each in chat.guard.history() if each.notice] == chat.notices[::-1]


def test_the_summary_comes_even_if_no_message_follows(db, monkeypatch):
    monkeypatch.setattr("loopguard._flow.notices.SUMMARY_AFTER_MS", 300)
    heard = queue.Queue()
    with Guard(db, {"maxEventsPerWindow": 1}, on_notice=heard.put) as guard:
        reasons(guard, [bot(0, conversation_id=n // 2) for n in range(10)])
        assert [heard.get(timeout=30).kind for _ in range(5)] == ["trip"] * 4 + ["summary"]


def test_a_command_needs_no_db_option_for_the_usual_database(home):
    with Guard(home / ".openclaw/loopguard/loopguard.db", {"maxEventsPerWindow": 1}) as guard:
        notice = [guard.check(bot(0)).notice for _ in range(2)][-1]
    assert notice.text.endswith("loopguard release --channel slack --conversation C1 --bot B7")


DIES_WHILE_TELLING = """
import os, sys
from loopguard import Guard
from tests.helpers import bot, reasons
reasons(Guard(sys.argv[1], {"maxEventsPerWindow": 1}, on_notice=lambda notice: os._exit(0)), [bot(0)] * 2)
"""


def test_what_a_dead_guard_had_not_delivered_is_delivered_once(talk, db):
    chat = talk()
    chat.says(person)
    python(DIES_WHILE_TELLING, db)
    chat.clock.tick(120)
    assert chat.says(person).notice is None and chat.told == [("trip", "budget_exceeded")]
    later = talk()
    assert later.says(person) and later.told == []


def test_a_slow_callback_stalls_no_other_room_and_is_not_taken_for_a_dead_one(db):
    go_on, heard = threading.Event(), []

    async def main():
        with Guard(
            db, {"maxEventsPerWindow": 1}, on_notice=lambda each: go_on.wait(30) and heard.append(each)
        ) as guard:
            assert [bool(await guard.acheck(bot(0))) for _ in range(2)] == [True, False]
            assert await guard.acheck(bot(0, conversation_id="C2"))
            with Guard(db, on_notice=heard.append) as second:
                assert second.check(person()) and heard == []

    asyncio.run(main())
    (delivering,) = (each for each in threading.enumerate() if each.name == "loopguard-notice")
    go_on.set()
    delivering.join(30)
    with Guard(db, on_notice=heard.append) as third:
        assert third.check(person()) and len(heard) == 1


def test_the_callback_runs_outside_every_lock_and_its_failure_changes_nothing(db, caplog):
    def on_notice(notice):
        with closing(sqlite3.connect(db, timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")
        with Guard(db, timeout=0.05) as second:
            raise RuntimeError(second.check(bot(0)).reason)

    with Guard(db, {"maxEventsPerWindow": 1}, on_notice=on_notice) as guard:
        assert reasons(guard, [bot(0)] * 2) == ["within_budget", "budget_exceeded"]
    assert "RuntimeError: cooldown" in caplog.text


def test_the_callback_may_be_a_coroutine_function(db):
    async def main():
        heard = asyncio.Queue()
        with Guard(db, {"maxEventsPerWindow": 1}, on_notice=heard.put) as guard:
            for _ in range(2):
                await guard.acheck(bot(0))
                guard.check(bot(0, conversation_id="C2"))
            return {(await heard.get()).conversation_id for _ in range(2)}

    assert asyncio.run(main()) == {"C1", "C2"}


def test_names_and_ids_stay_text(talk):
    chat = talk(maxTurns=1)
    chat.turns(9, conversation_id="a'; rm $(x)\n", sender_name="\x1b[2J{who}\ud83d" + "n" * 999)
    text = chat.notices[-1].text
    assert (
        text.isprintable()
        and len(chat.notices[-1].summary) < 200
        and "answered it once" in text
        and r"\x1b[2J{who}" in text
    )
    assert text.endswith(r"""--conversation 'a'"'"'; rm $(x)\n'""")


def test_a_blind_account_sees_again_from_its_first_reply(talk):
    chat = talk(maxTurns=3)
    assert all(chat.says(sender_id="feed") for _ in range(300))
    assert chat.turns(9) == 1 + 3  # the first came while nothing was being recorded


@pytest.mark.parametrize(
    ("reason", "spread", "turns"),
    [
        ("runaway_crowd", [{"sender_id": name, "account_id": name} for name in "abc"], 10),
        ("runaway_turns", [{"conversation_id": name} for name in "abc"], 10),
        ("runaway_redelivery", [{"event_id": "again"}], 3),
    ],
)
def test_a_stop_that_is_not_about_one_exchange_tells_what_its_turns_cost(talk, reason, spread, turns):
    chat = talk(maxTurns=5)
    chat.turns(1, 2, {"cost": 70})
    chat.clock.tick(3600)  # that turn has been refilled by now
    for changes in spread:
        chat.turns(4, 2, {"cost": 0.25}, **changes)
        chat.turns(1, 2, {"cost": 900}, sender_id="other", conversation_id="elsewhere")
    (stop,) = (each for each in chat.notices if each.kind == "stop")
    assert (stop.reason, stop.turns, stop.cost) == (reason, turns, turns * 0.25)
    assert f"at a cost of {turns * 0.25:.2f}" in stop.text
