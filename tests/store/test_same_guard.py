"""The database is the only state: no restart, prune or second process may change what a guard says."""

import os
import pickle
import random
from dataclasses import replace
from unittest import mock

import pytest

from loopguard import Database, Guard
from tests.helpers import T0, bot, ours, person, sql

RUNAWAY = {
    "maxTurns": 3,
    "quietSeconds": 7200,
    "maxTurnsPerDay": 25,
    "maxCostPerDay": 9,
    "maxRepetitiveTurns": 2,
}
CONFIG = {"maxEventsPerWindow": 6, "exemptIds": ["feed"], "runaway": RUNAWAY}
PHRASE = "A phrase that is long enough to be an echo"


def traffic(seed):
    """Some ten days of seconds to wait and facts. Answers come late, so allowances go into debt."""
    pick, sent = random.Random(seed), []
    for number in range(700):
        wait = (
            pick.choice([0, 0, 1, 2, 30])
            if pick.random() < 0.96
            else pick.choice([900, 4000, 40_000, 90_000])
        )
        common = {
            "account_id": pick.choice("xxxy"),
            "conversation_id": pick.choice("rrs"),
            "thread_id": pick.choice([None, None, "t"]),
            "event_id": f"e{number}",
            "text": pick.choice(["ok", "ok", PHRASE, f"Item {number}", None]),
        }
        kind = pick.random()
        if number % 100 == 0:  # more at once than an allowance holds, all admitted before any is answered
            burst = [bot(**common | {"event_id": f"e{number}-{n}"}, sender_id="c") for n in range(5)]
            yield from ((0, each) for each in burst)
            yield from ((0, ours(account_id=each.account_id, reply_to=each.event_id)) for each in burst)
        if kind < 0.4 and sent:
            to = pick.choice(sent[-6:] if pick.random() < 0.9 else sent)
            common |= {"account_id": to.account_id, "reply_to": pick.choice([to.event_id] * 3 + [None])}
            yield wait, ours(**common, cost=pick.choice([None, 0.25]), posted=pick.random() < 0.85)
        elif kind < 0.5 and sent:
            yield wait, replace(pick.choice(sent[-3:]), edited=pick.random() < 0.4)
        else:
            sent.append(
                person(**common) if kind > 0.97 else bot(**common, sender_id=pick.choice([*"aaab", "feed"]))
            )
            yield wait, sent[-1]


def in_another_process(action):
    read, write = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.write(write, pickle.dumps(action()))
        finally:
            os._exit(0)
    os.close(write)
    with open(read, "rb") as result:
        returned = pickle.load(result)
    os.waitpid(pid, 0)
    return returned


def play(path, seed, disturbed):
    pick, now, seen, most_used = random.Random(seed), T0 / 1000, [], 0
    with mock.patch("time.time", lambda: now), mock.patch("loopguard._database._TURN_FOR_GUARDS", 0):
        guard = Guard(path, CONFIG)
        for wait, facts in traffic(seed):
            now += wait
            how = (
                pick.choice(["restart", "prune", "process"])
                if disturbed and pick.random() < 0.04 + (wait > 999) / 2
                else None
            )
            if how == "restart":
                guard.close()
                guard = Guard(path, CONFIG)
            elif how == "prune":
                with Database(path) as database:
                    database.prune()
            check = lambda guard=guard, facts=facts: guard.check(facts)  # noqa: E731
            decision = in_another_process(check) if how == "process" else check()
            seen.append((decision, decision.notice))
            if wait > 999:
                seen.append(guard.usage())
            if facts.reply_to:
                most_used = max(
                    most_used,
                    sql(path, "SELECT max(used) FROM allowances WHERE kind = 'bot_in_place'")[0][0] or 0,
                )
        guard.close()
    assert now - T0 / 1000 > 3 * 86_400 and most_used > RUNAWAY["maxTurns"]
    return seen


# With seed 6, a summary falls due between two rounds of upkeep.
@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 7))))
def test_a_restart_a_prune_or_a_second_process_changes_no_verdict_notice_or_total(seed, db):
    undisturbed = play(db, seed, disturbed=False)
    db.unlink()  # the same path, since notices name it
    assert play(db, seed, disturbed=True) == undisturbed
