import itertools
from datetime import timedelta

import pytest

from loopguard._rules.text import Fingerprints
from scripts import loops
from tests.helpers import T0, bot, ours, person, reasons

ENFORCE = {"mode": "enforce"}
SEEDS = range(100, 104)  # not the ones behind the published table


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", loops.RUNAWAYS)
def test_runaways_are_stopped(name, seed):
    scenario, most = loops.RUNAWAYS[name]
    chat = loops.simulate(scenario, seed)
    assert chat.suppressed and chat.admitted.total() <= most


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", loops.WANTED)
def test_wanted_work_goes_on(name, seed):
    chat = loops.simulate(loops.WANTED[name], seed)
    assert chat.admitted and not chat.suppressed


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("hop", [4, 70])
@pytest.mark.parametrize("bystander", [loops.ci_feed, loops.alerts])
def test_a_loop_is_stopped_beside_a_bystander_that_is_not(bystander, hop, seed):
    def both(chat):
        bystander(chat)
        chat.at(100, lambda: chat.exchange(hop))

    chat = loops.simulate(both, seed)
    assert chat.suppressed == {"bot": 1}


def loop(guard, start=0, turns=9, text="Thanks!", **facts):
    """A bot that answers each of our replies. Returns the last verdict, for the message at 10 s a turn."""
    for turn in range(turns):
        decision = guard.check(bot(start + 10 * turn, text=text, **facts))
        if decision.should_reply:
            guard.check(ours(start + 10 * turn + 5))
    return decision


def test_watching_reports_once_and_suppresses_nothing(open_guard, clock, caplog):
    guard = open_guard()
    assert loop(guard, turns=20).should_reply
    (message,) = caplog.messages
    assert "Would have stopped B1 <-> B7" in message and '"enforce"' in message
    (entry,), (pair,) = guard.history(), guard.inspect()
    assert (entry.kind, entry.suppressed) == ("would_stop", 12)
    assert (pair.suppressed, pair.would_stop) == (False, "runaway_repeats")

    decision = open_guard(runaway=ENFORCE).check(bot(200))
    assert (decision.reason, decision.tripped) == ("runaway_repeats", True)
    assert open_guard(runaway={"mode": "off"}).check(bot(210)).should_reply
    assert guard.inspect()[0].state == "ok"


class TestAStop:
    @pytest.fixture
    def guard(self, open_guard, clock):
        first = open_guard(runaway=ENFORCE)
        decision = loop(first)
        assert (decision.reason, decision.tripped, decision.cooldown_until_ms) == (
            "runaway_repeats",
            True,
            T0 + 680_000,
        )
        first.close()
        return open_guard(runaway=ENFORCE)

    def test_lasts_while_the_traffic_does(self, guard):
        assert set(reasons(guard, map(bot, range(100, 3000, 100)))) == {"runaway_repeats"}
        assert guard.history()[0].suppressed == 30
        assert guard.check(bot(2900 + 600)).should_reply

    def test_is_not_prolonged_by_occasional_messages(self, guard):
        assert reasons(guard, map(bot, [380, 679, 980])) == ["runaway_repeats"] * 2 + ["within_budget"]

    def test_is_longer_for_a_repeat_offender(self, guard):
        assert loop(guard, 1000).cooldown_until_ms == T0 + (1080 + 1200) * 1000
        assert loop(guard, 3000).cooldown_until_ms == T0 + (3080 + 2400) * 1000
        assert loop(guard, 100_000).cooldown_until_ms == T0 + (100_080 + 600) * 1000

    def test_ends_when_a_person_speaks_there(self, guard):
        guard.check(person(90, conversation_id="elsewhere"))
        guard.check(person(-3600))  # from a backlog
        assert guard.check(bot(91)).suppressed
        guard.check(person(92))
        assert guard.history()[0].until_ms == T0 + 92_000
        assert loop(guard, 100, turns=8).should_reply

    def test_ends_on_release(self, guard):
        assert guard.release(bot="B7").suppressions == 1
        assert loop(guard, 100, turns=8).should_reply

    def test_leaves_other_bots_alone(self, guard):
        assert loop(guard, 90, turns=8, sender_id="B8").should_reply

    def test_holds_but_is_no_longer_after_the_clock_steps_back(self, guard, clock):
        clock.tick(timedelta(days=-365))
        assert guard.check(bot()).suppressed
        clock.tick(600)
        assert guard.check(bot()).should_reply


def test_a_crash_loop_is_not_excused_by_the_person_in_its_backlog(open_guard, clock):
    guard = open_guard(runaway=ENFORCE)
    backlog = [person(0, event_id="p"), bot(1, event_id="b")]
    seen = []
    for _ in range(8):
        seen += reasons(guard, backlog)[1:]
        clock.tick(timedelta(hours=7))
    assert seen == ["within_budget", "duplicate", "duplicate"] + ["runaway_redelivery"] * 5
    assert [(each.kind, each.suppressed) for each in guard.history()] == [("stop", 5)]
    assert guard.inspect()[0].state == "filtered"
    assert guard.check(bot(2, event_id="new")).should_reply
    guard.check(person(3, event_id="p2"))
    assert guard.check(backlog[1]).should_reply


def test_redelivery_is_remembered_past_other_events_and_the_pairs_own_state(open_guard, clock):
    guard = open_guard(runaway=ENFORCE)
    backlog = [bot(n, event_id=n) for n in range(15)]
    for _ in range(3):
        assert all(guard.check(facts).should_reply for facts in backlog)
        clock.tick(timedelta(hours=9))
    guard.prune()
    assert guard.inspect() == []
    assert set(reasons(guard, backlog)) == {"runaway_redelivery"}
    assert [(each.state, each.budget) for each in guard.inspect()] == [("filtered", 20)]


def test_a_message_that_a_cooldown_suppressed_was_not_delivered(open_guard):
    guard = open_guard(maxEventsPerWindow=1, runaway=ENFORCE)
    assert reasons(guard, [bot(0), bot(0), *[bot(1, event_id="e")] * 5])[2:] == ["cooldown"] * 5
    assert guard.check(bot(60, event_id="e")).should_reply


def test_one_event_may_reach_many_of_our_bots(open_guard):
    guard = open_guard(runaway=ENFORCE)
    assert set(reasons(guard, [bot(0, event_id="e", receiver_id=f"ours{n}") for n in range(6)])) == {
        "within_budget"
    }


@pytest.mark.parametrize("text", [None, "", " \n"])
def test_messages_with_no_text_are_not_repeats(open_guard, text):
    guard = open_guard(runaway=ENFORCE)
    assert loop(guard, turns=44, text=text).should_reply
    assert guard.check(bot(440)).reason == "runaway_turns"


def test_a_fixed_opening_chunk_does_not_make_turns_repeats(open_guard):
    guard = open_guard(runaway=ENFORCE)
    for turn, word in enumerate(map("".join, itertools.product("abcde", "abcdefgh"))):
        messages = [bot(20 * turn, text="Working on it"), bot(20 * turn + 4, text=word), ours(20 * turn + 9)]
        assert reasons(guard, messages)[:2] == ["within_budget"] * 2


def test_our_own_slowness_does_not_hide_a_loop(open_guard):
    guard = open_guard(runaway=ENFORCE | {"maxTurns": 3})
    turns = [[bot(600 * n), ours(600 * n + 3), ours(600 * n + 595)] for n in range(4)]
    assert reasons(guard, itertools.chain(*turns))[::3] == ["within_budget"] * 3 + ["runaway_turns"]


def test_passers_by_do_not_hide_a_loop(open_guard):
    guard = open_guard(runaway=ENFORCE)
    for turn in range(9):
        reasons(guard, [bot(10 * turn - 1, sender_id=f"{turn}-{n}") for n in range(40)])
        decision = loop(guard, 10 * turn, turns=1)
    assert decision.reason == "runaway_repeats"


def test_fingerprints():
    of = Fingerprints(b"key").of_text
    assert (
        of("Got it!")
        == of("got it 👍 (12)")
        == of("GOT IT :+1: ❤️")
        != Fingerprints(b"other").of_text("got it")
    )
    assert of("👍") == of("✅ 2") != 0
    distinct = ["да", "нет", "好的", "不好", "कि", "का", "نعم", "ใช่", "ไม่", "yes", "\ud83d cut"]
    assert len(set(map(of, distinct))) == len(distinct)


def test_text_is_never_stored_or_logged(open_guard, db, caplog):
    assert loop(open_guard(runaway=ENFORCE), text="swordfish").suppressed
    assert "swordfish" not in caplog.text + repr(bot(text="swordfish"))
    assert not any(b"swordfish" in file.read_bytes() for file in db.parent.iterdir())
