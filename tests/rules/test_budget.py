"""The pair budget, through a real Guard."""

import json
import random
from datetime import timedelta

import pytest

from loopguard import Decision, Guard
from loopguard.adapters._lines import facts_from
from tests.helpers import DATA, T0, bot, config_with, ours, person, reasons, sql

TRACES = [json.loads(line) for line in (DATA / "openclaw-decisions.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("reopen", [False, True])
@pytest.mark.parametrize("trace", TRACES, ids=lambda trace: trace["name"])
def test_verdicts_recorded_from_openclaw(trace, reopen, open_guard):
    guard = open_guard(**trace["botLoopProtection"])
    for line, until in trace["events"]:
        decision = guard.check(facts_from(line))
        assert (decision.suppressed, decision.cooldown_until_ms) == (until is not None, until)
        if reopen:
            guard.close()
            guard = open_guard(**trace["botLoopProtection"])


class Model:
    """The rule as the docs state it, with no thought for speed."""

    def __init__(self):
        self.events, self.cooldowns = [], []

    def check(self, t, event_id, budget, window, cooldown):
        self.events = [event for event in self.events if event[0] > t - window]
        ends = [end for start, end in self.cooldowns if start <= t < end]
        used = sum(time <= t for time, _ in self.events)
        if event_id and event_id in [each for _, each in self.events]:
            return Decision(True, False, "duplicate", 0 if ends else max(budget - used, 0))
        if ends:
            return Decision(False, True, "cooldown", 0, ends[-1])
        self.events.append((t, event_id))
        if used + 1 > budget:
            self.events = [event for event in self.events if event[0] > t]
            self.cooldowns = [(t, t + cooldown)] + [each for each in self.cooldowns if each[0] > t]
            return Decision(False, True, "budget_exceeded", 0, t + cooldown, True)
        return Decision(True, False, "within_budget", budget - used - 1)


@pytest.mark.parametrize("seed", range(40))
def test_against_a_naive_model(seed, db, open_guard):
    pick = random.Random(seed)
    models, t = {}, T0
    for _ in range(3):  # the settings change under the same state
        budget, window, cooldown = (
            pick.choice([1, 3, 8, 45, 90]),
            pick.choice([1, 5, 30]),
            pick.choice([1, 7]),
        )
        guard = open_guard(maxEventsPerWindow=budget, windowSeconds=window, cooldownSeconds=cooldown)
        step = window * 1000 // budget
        for _ in range(250):
            t += pick.choice([0, 0, 1, step // 4, step // 2, step]) if pick.random() < 0.99 else window * 1000
            at = t - pick.choice([0] * 12 + [1, step, 9 * step, window * 1000])
            sender, receiver = pick.sample(pick.choice([["a", "b"]] * 4 + [["a", "c"]]), 2)
            event_id = pick.choice([None, f"e{pick.randrange(600)}"])
            facts = bot(sender_id=sender, receiver_id=receiver, timestamp_ms=at, event_id=event_id)
            model = models.setdefault(frozenset((sender, receiver)), Model())
            assert (
                guard.peek(facts)
                == guard.check(facts)
                == model.check(at, event_id, budget, window * 1000, cooldown * 1000)
            )
    expected = [event for model in models.values() for event in model.events]
    assert sorted(sql(db, "SELECT time_ms, event_id FROM events"), key=repr) == sorted(expected, key=repr)


def test_the_21st_event_is_the_first_suppressed(db):
    with Guard(db) as guard:
        assert [guard.check(bot(0)).remaining for _ in range(20)] == list(range(19, -1, -1))
        assert guard.check(bot(1)) == Decision(False, True, "budget_exceeded", 0, T0 + 61_000, True)
        assert guard.check(bot(60.999)) == Decision(False, True, "cooldown", 0, T0 + 61_000)
        assert guard.check(bot(61)).remaining == 19
    assert sql(db, "SELECT bot_a, bot_b, until_ms FROM cooldowns") == [("B1", "B7", T0 + 61_000)]


def test_people_and_our_own_messages_spend_nothing(open_guard):
    guard = open_guard(maxEventsPerWindow=1)
    assert guard.check(person(0)) == Decision(True, False, "person")
    assert guard.check(ours(0)) == Decision(False, False, "own_message")
    assert reasons(guard, [bot(0), bot(0), person(1), bot(2)]) == [
        "within_budget",
        "budget_exceeded",
        "person",
        "cooldown",
    ]


def test_a_backlog_neither_lifts_a_later_cooldown_nor_escapes_its_own(open_guard):
    guard = open_guard(maxEventsPerWindow=1)
    assert reasons(guard, map(bot, [1000, 1000, 0, 0, 1, 1001]))[3:] == [
        "budget_exceeded",
        "cooldown",
        "cooldown",
    ]


def test_no_character_makes_pairs_collide(open_guard):
    guard = open_guard(maxEventsPerWindow=1)
    for mark in ["|", ":", "\0", "\x01", '","', "'", "ÿ"]:
        for sender, receiver in [(f"a{mark}b", "c"), ("a", f"b{mark}c")]:
            assert guard.check(bot(0, sender_id=sender, receiver_id=receiver)).reason == "within_budget"


def test_disabled_exempt_and_named_senders(open_guard):
    assert set(reasons(open_guard(enabled=False, maxEventsPerWindow=1), [bot(0)] * 3)) == {"disabled"}
    guard = open_guard(maxEventsPerWindow=1, exemptIds=["B7"], botIds=[55])
    assert set(reasons(guard, [bot(0, event_id="same")] * 9)) == {"exempt"}
    assert reasons(guard, [person(0, sender_id=55)] * 2) == ["within_budget", "budget_exceeded"]


def test_the_largest_settings_fit(db):
    most = 2**53 - 1
    config = config_with(maxEventsPerWindow=1, windowSeconds=most, cooldownSeconds=most)
    with Guard(db, config) as guard:
        assert reasons(guard, [bot(timestamp_ms=253_402_300_799_999)] * 3)[1:] == [
            "budget_exceeded",
            "cooldown",
        ]
        assert guard.inspect()[0].suppressed


class TestLocalClock:
    @pytest.fixture
    def guard(self, clock, open_guard):
        guard = open_guard(maxEventsPerWindow=1, cooldownSeconds=600)
        assert reasons(guard, [bot(), bot()]) == ["within_budget", "budget_exceeded"]
        return guard

    def test_cooldown_ends_to_the_millisecond(self, guard, clock):
        clock.tick(599.999)
        assert guard.check(bot()).cooldown_until_ms == T0 + 600_000
        clock.tick(0.001)
        assert guard.check(bot()).should_reply

    def test_a_step_back_does_not_bring_back_a_cooldown_that_was_served(self, clock, open_guard):
        guard = open_guard(maxEventsPerWindow=1, cooldownSeconds=5, windowSeconds=5)
        assert reasons(guard, [bot(conversation_id="C2")] * 2) == ["within_budget", "budget_exceeded"]
        clock.tick(6)
        assert guard.check(bot(conversation_id="C2"))
        clock.tick(-3600)
        assert guard.check(bot(conversation_id="C2"))

    def test_a_step_back_does_not_move_a_cooldown_that_runs_by_timestamps(self, clock, open_guard):
        guard = open_guard(maxEventsPerWindow=1, cooldownSeconds=600)
        assert reasons(guard, [bot(0), bot(0)]) == ["within_budget", "budget_exceeded"]
        clock.tick(-30)
        assert guard.check(bot(1)).cooldown_until_ms == T0 + 600_000

    def test_window_slides(self, clock, open_guard):
        guard = open_guard(maxEventsPerWindow=2)
        for _ in range(5):
            assert guard.check(bot()).should_reply
            clock.tick(30)

    def test_stepping_back_restarts_the_cooldown(self, guard, clock, open_guard):
        clock.move_to("1970-01-01 00:00:10")
        assert open_guard().check(bot()) == Decision(False, True, "cooldown", 0, 610_000)
        clock.tick(600)
        assert guard.check(bot()).should_reply

    def test_stepping_back_does_not_revive_a_cooldown_already_served(self, guard, clock):
        clock.tick(601)
        guard.check(bot())
        clock.tick(timedelta(days=-1))
        assert guard.check(bot()).should_reply

    @pytest.mark.parametrize("days", [2, 40, 365])
    def test_a_leap_ahead_and_back(self, guard, clock, open_guard, days):
        clock.tick(timedelta(days=days))
        restarted = open_guard(maxEventsPerWindow=1, cooldownSeconds=600)
        for number in range(600):
            restarted.check(bot(sender_id=f"other{number % 3}"))
            clock.tick(0.01)
        clock.tick(timedelta(days=-days))
        assert guard.check(bot()).cooldown_until_ms == T0 + 600_000
        assert len(guard.history(bot="B7")) == 1
        assert {each.until_ms for each in guard.inspect()} == {T0 + 600_000, T0 + 606_000}
        assert guard.check(bot(sender_id="other0")).cooldown_until_ms == T0 + 606_000
        clock.tick(600)
        assert guard.check(bot(sender_id="other0")).should_reply
