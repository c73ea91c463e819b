"""The allowances against a naive model, and their bound, over arbitrary traffic."""

import random
from fractions import Fraction
from typing import NamedTuple

import pytest

from tests.helpers import T0, bot, ours, person

TURNS, QUIET, STOP, DAILY = 4, 60_000, 90_000, 40
DAY, HOUR = 86_400_000, 3_600_000


class Turn(NamedTuple):
    time: int
    account: str
    room: str
    thread: str | None
    sender: str


def left(turns, size, refill, now):
    """What is in a bucket: the least that any stretch of time up to now leaves."""
    times = [each.time for each in turns]
    return min([size] + [size - (len(times) - n) + Fraction(now - t, refill) for n, t in enumerate(times)])


class Model:
    """The rules as the docs state them, from the list of all turns, for a host that answers at once."""

    def __init__(self):
        self.turns, self.stops, self.words, self.is_overdrawn = [], {}, {}, False

    def word(self, now, room, thread):
        self.words[room, thread] = now
        self.turns = [each for each in self.turns if (each.room, each.thread) != (room, thread)]
        self.stops = {key: stop for key, stop in self.stops.items() if key[1:3] != (room, thread)}

    def message(self, new):
        now, key = new.time, new[1:]
        until, reason = self.stops.get(key, (0, None))
        if now < until:
            return reason

        def those(*fields):
            return [each for each in self.turns if all(getattr(each, f) == getattr(new, f) for f in fields)]

        own, here = those("account", "room", "thread", "sender"), those("room", "thread")
        attended = now - self.words.get((new.room, new.thread), -HOUR) <= HOUR
        by_bot = those("account", "sender")
        today = [each for each in those("account") if each.time > now - DAY]
        if left(own, TURNS, QUIET, now) < 1 or (
            not attended and left(by_bot, 2 * TURNS, QUIET // 2, now) < 1
        ):
            reason, is_stopped = "runaway_turns", True
        elif left(here if attended else those("room"), 2 * TURNS, QUIET // 2, now) < 1:
            reason, is_stopped = "runaway_crowd", bool(own)
        elif len(today) >= DAILY and (not attended or len(here) >= DAILY):
            reason, is_stopped = "runaway_daily", bool(by_bot)
        else:
            # Attended work may overdraw a wider allowance. The guard writes that debt off; we do not.
            self.is_overdrawn = (
                min(left(each, 2 * TURNS, QUIET // 2, now) for each in (by_bot, those("room"))) < 1
            )
            self.turns.append(new)
            return "within_budget"
        if is_stopped:
            self.stops[key] = now + STOP, reason
        return reason


@pytest.fixture
def guard(open_guard, clock):
    runaway = {"maxTurns": TURNS, "quietSeconds": 60, "stopSeconds": 90, "maxTurnsPerDay": DAILY}
    return open_guard(maxEventsPerWindow=10_000, runaway=runaway)


@pytest.mark.parametrize("seed", range(30))
def test_against_a_naive_model(seed, guard, clock):
    pick, model, now = random.Random(seed), Model(), T0
    rooms, threads, senders = (
        pick.choice(options) for options in (["r", "rstu"], [[None], [None, "t"]], ["a", "abcde"])
    )
    for number in range(300):
        step = pick.choice([0, 0, 0, 1, 5, 30, 60]) if pick.random() < 0.99 else pick.choice([3000, 4000])
        clock.tick(step)
        now += step * 1000
        new = Turn(now, pick.choice("xxxy"), pick.choice(rooms), pick.choice(threads), pick.choice(senders))
        place = {"account_id": new.account, "conversation_id": new.room, "thread_id": new.thread}
        if seed % 2 and pick.random() < 0.05:
            place["conversation_id"] = "r"
            guard.check(person(**place))
            model.word(now, "r", new.thread)
            continue
        decision = guard.check(bot(sender_id=new.sender, event_id=number, **place))
        assert decision.reason == model.message(new), number
        if decision:
            guard.check(ours(reply_to=pick.choice([number, None]), **place))
        if model.is_overdrawn:
            break


@pytest.mark.parametrize("seed", range(30))
def test_the_bound_holds_over_any_interleaving_and_any_timestamps(seed, guard, clock):
    pick, now, in_flight, answered, most_in_flight = random.Random(seed), T0, [], {}, 0
    for sender in "ab":  # time is the events' own, so it starts with the first turn's
        for thread in (None, "t"):
            guard.check(bot(sender_id=sender, thread_id=thread, event_id="first"))
            guard.check(ours(thread_id=thread, reply_to="first"))
    for number in range(600):
        step = pick.choice([0, 0, 1, 3, 20])
        clock.tick(step)
        now += step * 1000
        wild = pick.choice(
            [None, now, now, now - 50_000, now + 50_000, 0, now + 10**11, pick.randrange(T0, now + 1)]
        )
        if in_flight and pick.random() < 0.55:
            facts = in_flight.pop(pick.randrange(len(in_flight)))
            guard.check(ours(reply_to=facts.event_id, thread_id=pick.choice([None, "t"]), timestamp_ms=wild))
            answered.setdefault((facts.sender_id, facts.thread_id), []).append(now)
        else:
            sender = pick.choice(["a", "a", "a", "b", f"passer{number}"])
            facts = bot(
                sender_id=sender, thread_id=pick.choice([None, "t"]), event_id=number, timestamp_ms=wild
            )
            if guard.check(facts) and len(sender) == 1:
                in_flight.append(facts)
                most_in_flight = max(most_in_flight, len(in_flight))
    assert len(answered["a", None]) > TURNS
    for times in answered.values():
        for count, time in enumerate(times, 1):
            assert count <= TURNS + (time - T0) / QUIET + most_in_flight
