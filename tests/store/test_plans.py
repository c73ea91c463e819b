"""A decision stays flat as the file grows only if each statement finds its rows by an index."""

import re

from tests.helpers import person, sql


def test_no_statement_of_a_decision_scans_a_table(talk, db):
    chat, seen = talk({"maxEventsPerWindow": 8}, maxTurns=3), set()
    chat.says()  # the first message also sweeps
    chat.guard._writer._session.ledger.driver.set_trace_callback(seen.add)
    chat.turns(5, reply={"cost": 1}, sender_name="Seven")
    chat.says(person)
    chat.turns(9, reply={"reply_to": None})
    plans = {step[-1] for each in seen if each[:3] != "-- " for step in sql(db, f"EXPLAIN QUERY PLAN {each}")}
    scans = {
        each
        for each in plans
        if re.match(r"SCAN (?!.*CONSTANT|anon_|SUBQUERY|history USING INDEX open_holds)", each)
    }
    assert not any("RETURNING" in each for each in seen)  # the oldest SQLite that we take has none
    assert len(plans) > 15 and scans == set()
    assert any("turns_by_event (conversation=? AND channel=? AND event_id=?" in each for each in plans)
    assert not any(each.endswith("(channel=?)") for each in plans)
