"""Turns, the four allowances, and what ends a stop."""

from datetime import timedelta

import pytest

from loopguard import Config, Database, Decision
from tests.helpers import T0, block, bot, ours, person


def turns_counted(chat):
    return {row.bot_id: row.turns for row in chat.guard.usage()}


class TestATurn:
    def test_is_one_however_many_posts_and_adds_up_their_cost(self, talk):
        chat = talk()
        chat.says()
        for reply_to in (chat.last.event_id, chat.last.event_id, None):
            chat.answer(reply_to=reply_to, cost=0.25)
            chat.clock.tick(5)
        assert [(row.turns, row.cost) for row in chat.guard.usage()] == [(1, 0.75)]

    def test_goes_to_the_message_that_is_named(self, talk):
        chat = talk()
        chat.says(event_id="first")
        for number in range(50):
            chat.says(sender_id=f"other{number}")
        chat.clock.tick(3000)
        chat.answer(reply_to="first")
        assert turns_counted(chat) == {"B7": 1}

    @pytest.mark.parametrize("reply_to", [None, "unknown"])
    def test_else_goes_to_the_latest_in_the_place_then_in_the_conversation(self, talk, reply_to):
        chat = talk({"exemptIds": ["feed"]})
        chat.says(sender_id="starter", event_id="root")
        chat.says(sender_id="inside", thread_id="t")
        chat.says(sender_id="latest", thread_id="u")
        chat.says(sender_id="feed", thread_id="t")
        counted = []
        for thread in ("t", "root", "unused"):
            chat.answer(reply_to=reply_to, thread_id=thread)
            counted.append(set(turns_counted(chat)))
        assert counted == [{"inside"}, {"inside", "starter"}, {"inside", "starter", "latest"}]

    def test_is_not_made_by_a_post_that_is_late_or_follows_a_person_or_a_feed(self, talk):
        chat = talk({"exemptIds": ["feed"]})
        chat.says()
        chat.clock.tick(901)
        chat.answer(reply_to=None)
        chat.says()
        chat.says(sender_id="feed")
        chat.answer()
        chat.says(person)
        chat.answer(reply_to=None)
        assert turns_counted(chat) == {}

    def test_is_not_made_again_by_a_post_reported_twice(self, talk):
        chat = talk()
        for _ in range(2):
            chat.says()
            chat.answer(event_id="same", reply_to=None, cost=1)
            chat.clock.tick(5)
        assert [(row.turns, row.cost) for row in chat.guard.usage()] == [(1, 1)]

    @pytest.mark.parametrize(("gap", "turns"), [(0.3, 1), (4, 3)])
    def test_overlapping_answers_each_count_but_parts_do_not(self, talk, gap, turns):
        chat = talk()
        for _ in range(3):
            chat.says()
        for _ in range(3):
            chat.answer(reply_to=None)
            chat.clock.tick(gap)
        assert turns_counted(chat) == {"B7": turns}

    def test_is_not_hidden_by_an_old_message_where_we_post(self, talk):
        chat = talk()
        chat.turns(1, gap=200)
        chat.turns(3, gap=10, thread_id="t", reply={"reply_to": None, "thread_id": None})
        assert turns_counted(chat) == {"B7": 4}


class TestAStop:
    @pytest.fixture
    def chat(self, talk):
        chat = talk(maxTurns=10)
        assert chat.turns(99) == 10
        assert chat.decision == Decision(False, True, "runaway_turns", 0, T0 + 600_000, True)
        return chat

    def test_lasts_its_time_whatever_is_sent_and_then_the_refill_can_be_used(self, chat):
        for _ in range(3):
            chat.clock.tick(199.9)
            assert chat.says() == Decision(False, True, "runaway_turns", 0, T0 + 600_000)
        chat.clock.tick(0.3)
        assert chat.turns(99) == 3
        assert chat.decision.cooldown_until_ms == T0 + 1_200_000
        assert [each.suppressed for each in chat.guard.history() if each.kind == "stop"] == [1, 4]

    @pytest.mark.parametrize("stamp", [0, T0 - 10**9, T0 + 10**7, 253_402_300_799_999])
    def test_is_lifted_by_no_timestamp(self, chat, stamp):
        assert [chat.says(timestamp_ms=stamp).reason, chat.says().reason] == ["runaway_turns"] * 2

    def test_covers_one_bot_in_one_place(self, chat, open_guard):
        assert chat.says(sender_id="B8") and chat.says(thread_id="t") and chat.says(conversation_id="C2")
        assert not chat.says(thread_id="own", event_id="own")
        assert not open_guard().check(bot())

    def test_ends_on_a_persons_word_there_heard_by_any_account(self, chat):
        chat.says(person, thread_id="elsewhere")
        chat.says(person, conversation_id="C2")
        assert not chat.says()
        chat.says(person, account_id="other", receiver_id="B2")
        assert chat.turns(99) == 10

    def test_does_not_end_on_an_old_or_redelivered_word(self, chat):
        chat.says(person, timestamp_ms=T0 - 31_000)
        assert not chat.says()
        chat.says(person, event_id="word", text="hello", timestamp_ms=T0 - 29_000)
        assert chat.turns(99) == 10
        chat.says(person, event_id="word", text="hello")
        chat.says(person, event_id="word", text="hello", account_id="other")
        assert not chat.says()
        chat.says(person, event_id="word", text="new words under an id that is used again")
        assert chat.says()

    def test_does_not_end_on_the_word_of_an_exempt_sender_with_no_flag(self, chat):
        chat.guard.config = Config({"exemptIds": ["U1"]})
        assert (chat.says(person).reason, chat.says().reason) == ("exempt", "runaway_turns")
        chat.guard.hold(all=True)
        assert chat.says(person).reason == "held"

    def test_ends_on_release(self, chat):
        assert chat.guard.release(bot="B7").suppressions == 1
        assert chat.turns(99) == 10

    def test_holds_but_is_no_longer_after_the_clock_steps_back(self, chat):
        chat.clock.tick(timedelta(days=-400))
        assert chat.says().cooldown_until_ms == T0 - 400 * 86_400_000 + 600_000
        chat.clock.tick(600)
        assert chat.turns(99) == 3

    @pytest.mark.parametrize(
        "change", [{"exemptIds": ["B7"]}, {"enabled": False}, {"runaway": {"mode": "off"}}]
    )
    def test_is_not_shown_while_it_does_not_apply(self, chat, change):
        before, chat.guard.config = chat.guard.config, Config(change)
        assert chat.says() and [each.state for each in chat.guard.inspect()] == ["ok"]
        chat.guard.config = before
        assert not chat.says() and [each.state for each in chat.guard.inspect()] == ["stopped"]


def test_an_allowance_refills_to_the_millisecond_and_never_past_full(talk):
    chat = talk(maxTurns=3, stopSeconds=1)
    chat.turns(3)
    chat.clock.tick(179.999)
    assert not chat.guard.peek(bot())
    chat.clock.tick(0.001)
    assert chat.turns(9) == 1
    chat.clock.tick(timedelta(hours=9))
    assert chat.turns(9) == 3


def test_a_stop_set_off_by_an_old_timestamp_runs_from_the_latest_turn(talk):
    chat = talk(maxTurns=2)
    chat.turns(2)
    assert chat.says(timestamp_ms=0).cooldown_until_ms == T0 + 600_000


def test_the_count_of_turns_starts_again_after_a_quiet_day(talk):
    chat = talk(maxTurns=8, quietSeconds=10**5)
    chat.turns(3)
    chat.clock.tick(timedelta(days=1))
    assert (chat.turns(3), chat.told) == (3, [])


def test_messages_in_flight_are_paid_for_later(talk):
    chat = talk(maxTurns=2, stopSeconds=1)
    for number in range(6):
        assert chat.says(event_id=number)
    for number in range(6):
        chat.answer(reply_to=number)
    chat.clock.tick(4 * 180 + 1)
    assert not chat.guard.peek(bot())
    chat.clock.tick(180)
    assert chat.turns(9) == 1


def test_a_crowd_is_stopped_across_our_accounts_and_a_bystander_loses_one_message(talk):
    chat = talk(maxTurns=5)
    assert [chat.turns(4, sender_id=name, account_id=name) for name in "abc"] == [4, 4, 2]
    assert (chat.decision.reason, chat.decision.cooldown_until_ms) == ("runaway_crowd", T0 + 600_000)
    assert chat.says(sender_id="new").reason == "runaway_crowd"
    assert {each.bots[1]: each.state for each in chat.guard.inspect() if each.state != "ok"} == {
        "c": "stopped",
        "new": "filtered",
    }
    chat.clock.tick(90)
    assert chat.says(sender_id="new") and not chat.says(sender_id="c", account_id="c")
    chat.guard.release(bot="c")
    assert chat.turns(9, sender_id="c", account_id="c") == 5


def test_a_bot_is_stopped_across_conversations_but_not_where_a_person_is(talk):
    chat = talk(maxTurns=5)
    assert [chat.turns(4, conversation_id=room) for room in "abcd"] == [4, 4, 2, 0]
    assert chat.decision.reason == "runaway_turns"
    assert chat.says(account_id="other") and chat.says(sender_id="B8")
    chat.says(person, conversation_id="desk", event_id="ask")
    assert (
        chat.turns(9, conversation_id="desk") == chat.turns(9, conversation_id="desk", thread_id="ask") == 5
    )
    assert chat.turns(9, conversation_id="desk", thread_id="unattended") == 0


def test_a_place_is_attended_for_an_hour_and_a_crowd_there_is_still_bounded(talk):
    chat = talk(maxTurns=2, quietSeconds=10**6)
    chat.says(person, conversation_id="desk")
    assert [chat.turns(9, conversation_id=room) for room in "ab"] == [2, 2]
    chat.clock.tick(3600)
    assert chat.guard.peek(bot(conversation_id="desk"))
    chat.clock.tick(1)
    assert not chat.guard.peek(bot(conversation_id="desk"))
    chat.says(person)
    assert [chat.turns(9, sender_id=name) for name in "xyz"] == [2, 2, 0]


def test_a_word_gives_back_only_what_its_place_still_owes(talk):
    chat = talk(maxTurns=5)
    chat.turns(5, thread_id="long ago")
    chat.clock.tick(7200)
    assert [chat.turns(9, thread_id=thread) for thread in "abc"] == [5, 5, 0]
    chat.says(person, thread_id="long ago")
    assert chat.turns(9, thread_id="d") == 0
    chat.says(person, thread_id="a")
    assert [chat.turns(3, thread_id=thread) for thread in "ef"] == [3, 2]


def test_a_room_with_its_own_max_turns_is_charged_only_to_itself(talk):
    chat = talk()
    rooms = {"channels": {"CBIG1": block(runaway={"maxTurns": 12}), "*": block(runaway={"maxTurns": 2})}}
    chat.guard.config = Config({"runaway": {"maxTurnsPerDay": 5}, "channels": {"slack": rooms}})
    assert chat.turns(6, conversation_id="CBIG1") == 6
    assert [chat.turns(9, conversation_id=room) for room in "abc"] == [2, 2, 0]
    assert chat.turns(99, conversation_id="CBIG1") == 6


class TestTheDay:
    def fill(self, chat, count, **changes):
        names = (f"n{next(chat.serial)}" for _ in range(count))
        return sum(chat.turns(1, sender_id=name, conversation_id=name, **changes) for name in names)

    def test_turns_age_one_by_one(self, talk):
        chat = talk(maxTurnsPerDay=6)
        assert self.fill(chat, 2) == 2
        chat.clock.tick(3600)
        assert (self.fill(chat, 9), chat.decision.reason) == (4, "runaway_daily")
        assert chat.decision.cooldown_until_ms is None  # that bot had no turns, so it is not stopped
        assert self.fill(chat, 1, account_id="other") == 1
        chat.clock.tick(23 * 3600 - 0.001)
        assert self.fill(chat, 9) == 0
        chat.clock.tick(0.001)
        assert self.fill(chat, 9) == 2

    def test_old_timestamps_do_not_make_turns_age_early(self, talk):
        chat = talk(maxTurnsPerDay=3)
        assert self.fill(chat, 1) + self.fill(chat, 9, timestamp_ms=0) + self.fill(chat, 9) == 3

    def test_turns_made_by_a_clock_far_ahead_still_age(self, talk):
        chat = talk(maxTurnsPerDay=3)
        self.fill(chat, 3)
        chat.clock.tick(timedelta(days=-400))
        assert self.fill(chat, 9) == 0
        chat.clock.tick(timedelta(days=1))
        assert self.fill(chat, 9) == 3

    def test_attended_work_counts_only_its_own_turns(self, talk):
        chat = talk(maxTurnsPerDay=4)
        self.fill(chat, 4)
        for _ in range(2):
            chat.says(person)
            assert (chat.turns(9), chat.decision.cooldown_until_ms) == (4, T0 + 600_000)

    def test_a_cost_cap_yields_to_no_word_but_to_a_release(self, talk):
        chat = talk(maxCostPerDay=1)
        assert (chat.turns(99, reply={"cost": 0.1}), chat.decision.reason) == (10, "runaway_daily")
        assert chat.says(person) and not chat.says()
        assert chat.told == [("warning", "runaway_daily"), ("stop", "runaway_daily")]
        chat.guard.release(conversation="C1")
        assert chat.turns(99, reply={"cost": 0.5}) == 2
        assert [(row.turns, row.cost) for row in chat.guard.usage()] == [(12, 2)]


def test_a_room_with_its_own_allowance_goes_on_when_other_rooms_have_used_up_the_day(talk):
    chat = talk()
    rooms = {"CBIG1": block(runaway={"maxTurns": 200})}
    chat.guard.config = Config({"runaway": {"maxTurnsPerDay": 3}, "channels": {"slack": {"channels": rooms}}})
    assert [chat.turns(9, conversation_id=room) for room in ("other", "CBIG1")] == [3, 9]


def test_a_stricter_room_is_still_under_the_wider_limits(talk):
    chat = talk()
    rooms = {f"C{n}": block(runaway={"maxTurns": 3}) for n in range(5)}
    chat.guard.config = Config({"runaway": {"maxTurnsPerDay": 7}, "channels": {"slack": {"channels": rooms}}})
    assert [chat.turns(9, conversation_id=room) for room in rooms] == [3, 3, 1, 0, 0]


def test_turns_in_a_room_with_its_own_allowance_do_not_keep_others_from_being_given_back(talk):
    chat = talk()
    rooms = {"CBIG1": block(runaway={"maxTurns": 50})}
    chat.guard.config = Config({"runaway": {"maxTurns": 2}, "channels": {"slack": {"channels": rooms}}})
    assert [chat.turns(9, conversation_id=room) for room in ("b", "c", "CBIG1")] == [2, 2, 9]
    chat.says(person, conversation_id="b")
    assert [chat.turns(9, conversation_id=room) for room in "de"] == [2, 0]


def test_a_word_older_than_the_last_does_not_forgive(talk):
    chat = talk(maxTurns=2)
    chat.says(person)
    chat.turns(2)
    chat.says(person, timestamp_ms=T0 - 1)
    assert not chat.says()


def test_watching_tells_once_and_suppresses_nothing_and_leaves_no_debt(talk):
    chat = talk(mode="watch", maxTurns=4)
    assert chat.turns(50) == 50
    assert chat.told == [("warning", "runaway_turns"), ("stop", "runaway_turns")]
    assert "Would have stopped" in chat.notices[-1].text
    assert [(each.state, each.would_stop) for each in chat.guard.inspect()] == [("ok", "runaway_turns")]
    assert (chat.guard.history()[0].kind, chat.guard.history()[0].suppressed) == ("would_stop", 46)
    enforcing = talk(maxTurns=4)
    assert enforcing.turns(9) == 0 and enforcing.told == [("stop", "runaway_turns")]
    chat.clock.tick(720)
    assert enforcing.turns(9) == 4


def test_off_is_the_pair_budget_alone(talk):
    chat = talk(mode="off", maxTurns=1)
    assert (chat.turns(400, text="ok", event_id=None, reply={"text": "ok"}), chat.notices) == (400, [])


def test_marks_do_what_the_id_lists_do(talk, db):
    chat = talk(maxTurns=2)
    with Database(db) as database:
        database.mark("U1", "bot", channel="slack")
        assert chat.turns(9, make=person) == 2
        assert chat.says(person, channel="irc").reason == "person"
        database.mark("U1", "exempt", channel="slack")
        assert [each.state for each in database.inspect()] == ["ok"]
        assert (chat.says(person).reason, chat.says(sender_id="U1").reason) == ("exempt", "exempt")
        database.mark("U1", "clear", channel="slack")
        assert (chat.says(person).reason, database.marks()) == ("person", [])
    assert chat.says(ours).reason == "own_message"
