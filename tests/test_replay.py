import random

import pytest

from loopguard import InputError, Replay
from tests.helpers import bot, config_with, ours, person


def replayed(messages, **block):
    with Replay(config_with(**block)) as replay:
        for each in messages:
            replay.add(each)
        return replay.totals, list(replay.pairs())


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_a_guard_and_finds_the_smallest_budget(seed, open_guard):
    pick = random.Random(seed)
    times = sorted(pick.uniform(0, 400) for _ in range(700))
    messages = [
        bot(t - pick.choice([0, 0, 9]), sender_id=pick.choice("aab"), event_id=pick.randrange(2000))
        for t in times
    ]
    totals, pairs = replayed(messages)
    guard = open_guard()
    assert totals.suppressed == sum(guard.check(each).suppressed for each in messages) > 0
    assert (
        totals.admitted == sum(slot[0] for pair in pairs for slot in pair.timeline) == 700 - totals.suppressed
    )
    assert [pair.bots[1] for pair in pairs] == ["a", "b"]
    assert replayed(messages, maxEventsPerWindow=totals.smallest_budget)[0].suppressed == 0
    assert replayed(messages, maxEventsPerWindow=totals.smallest_budget - 1)[0].suppressed > 0


@pytest.mark.parametrize(("mode", "counts"), [("watch", (12, 0, 14, 4)), ("enforce", (8, 4, 14, 0))])
def test_shows_what_the_runaway_rules_stop_and_tell(mode, counts):
    messages = [person(0), None] + [each for n in range(12) for each in (bot(10 * n), ours(10 * n + 5))]
    with Replay({"runaway": {"mode": mode, "maxTurns": 8, "quietSeconds": 9999}}) as replay:
        for each in messages:
            replay.add(each)
        (pair,) = replay.pairs()
    totals = replay.totals
    assert (totals.admitted, totals.suppressed, totals.other, pair.would_stop) == counts
    assert [each.kind for each in replay.notices] == ["warning", "stop"]


def test_a_bot_message_needs_a_time():
    with pytest.raises(InputError, match="no timestamp"):
        replayed([bot()])
