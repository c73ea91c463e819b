import asyncio
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from loopguard import Guard, Scope
from tests.helpers import T0, bot, ours, person, reasons

WARNING, STOP = ("warning", "runaway_turns"), ("stop", "runaway_turns")


def test_one_value_reaches_the_callback_the_verdict_the_log_and_the_history(talk, caplog):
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
        "person speaking, at a cost of 0.12. To resume, say something there, or: "
        "loopguard release --channel slack --conversation C1"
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


@pytest.mark.parametrize(("replies", "told"), [(False, [("blind", None)]), (True, [])])
def test_an_account_that_never_reports_a_reply_is_told(talk, replies, told):
    chat = talk()
    if replies:
        chat.says(ours, conversation_id="elsewhere")
    assert [chat.says().notice is not None for _ in range(700)] == [
        n == 299 and not replies for n in range(700)
    ]
    assert chat.told == told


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
    assert text.isprintable() and len(text) < 350 and r"\x1b[2J{who}" in text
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
