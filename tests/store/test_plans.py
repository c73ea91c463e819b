"""A decision stays flat as the file grows only if each statement finds its rows by an index."""

import re

import pytest

from tests.helpers import bot, ours, person, reasons, sql


def test_no_statement_of_a_decision_scans_a_table(talk, db):
    chat, seen = talk({"maxEventsPerWindow": 8}, maxTurns=3), set()
    chat.says()  # the first message also sweeps
    chat.guard._writer._open.db.driver.set_trace_callback(seen.add)
    chat.turns(5, reply={"cost": 1}, sender_name="Seven")
    chat.says(person)
    chat.turns(9, reply={"reply_to": None})
    chat.turns(2, reply={"reply_to": "unknown"}, sender_id="B8", thread_id="t")
    chat.turns(2, reply={"reply_to": 1}, sender_id="B9", edited=True)
    plans = {step[-1] for each in seen if each[:3] != "-- " for step in sql(db, f"EXPLAIN QUERY PLAN {each}")}
    scans = {
        each
        for each in plans
        if re.match(
            r"SCAN (?!.*CONSTANT|anon_|SUBQUERY|meta|.* USING INDEX (turns_by_time|open_holds))",
            each,
        )
    }
    assert not any("RETURNING" in each for each in seen)  # the oldest SQLite that we take has none
    assert len(plans) > 15 and scans == set()
    by_event = [
        each
        for each in seen
        if each.startswith("SELECT") and re.search(r"(messages|posts)\.event_id = ", each)
    ]
    assert by_event and all(
        "_by_event (event_id=?" in sql(db, f"EXPLAIN QUERY PLAN {each}")[0][-1] for each in by_event
    )


@pytest.mark.parametrize("thread", [None, "elsewhere"])
def test_an_unknown_reply_to_reads_only_a_bounded_part_of_a_busy_room(open_guard, thread):
    guard, steps = open_guard(maxEventsPerWindow=1), []
    guard.check(ours())

    def steps_after(more):
        reasons(guard, [bot(sender_id=f"{len(steps)}-{n}", event_id=n) for n in range(more)])
        steps.append(0)
        driver = guard._writer._open.db.driver
        driver.set_progress_handler(lambda: steps.append(steps.pop() + 1), 100)
        guard.check(ours(reply_to="unknown", thread_id=thread))
        driver.set_progress_handler(None, 0)
        return steps[-1]

    assert steps_after(600) * 1.2 + 10 >= steps_after(5000)  # hundreds of SQLite's instructions


def test_the_stops_of_a_bot_that_keeps_opening_threads_do_not_pile_up(talk, db):
    chat = talk(maxTurns=2, quietSeconds=86_400, stopSeconds=60)
    for thread in range(100):
        chat.turns(1, thread_id=thread)
        chat.clock.tick(10)
    assert sql(db, "SELECT count(*), sum(is_open) FROM history WHERE kind = 'stop'") == [(96, 6)]
