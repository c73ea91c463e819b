"""Which message a post answers; edits; and runs that post nothing."""

from datetime import timedelta

import pytest

from loopguard import Config
from tests.helpers import T0, block, bot, person, reasons


def usage(chat):
    return {row.bot_id: (row.turns, row.cost) for row in chat.guard.usage()}


class TestAPostThatNamesAMessage:
    def test_looks_in_its_own_conversation_first_and_then_in_the_accounts_others(self, talk):
        chat = talk()
        for room in ("here", "there"):
            chat.says(event_id="same", conversation_id=room, sender_id=room)
        chat.says(event_id="same", account_id="other", sender_id="other")
        chat.answer(reply_to="same", conversation_id="here", account_id="default", cost=1)
        assert usage(chat) == {"here": (1, 1)}
        chat.answer(reply_to="same", conversation_id="elsewhere", account_id="default", cost=2)
        assert usage(chat) == {"here": (1, 1), "there": (1, 2)}

    def test_is_charged_by_the_settings_of_the_messages_room(self, talk):
        chat = talk()
        rooms = {"CBIG1": block(runaway={"maxTurns": 9})}
        chat.guard.config = Config({"runaway": {"maxTurns": 2}, "channels": {"slack": {"channels": rooms}}})
        assert chat.turns(99, conversation_id="CBIG1", reply={"conversation_id": "C2"}) == 9
        assert chat.turns(99, conversation_id="C3") == 2  # none of those was charged to the wider limits

    def test_counts_even_if_it_is_made_in_a_room_that_is_not_guarded(self, talk):
        chat, rooms = talk(), {"CLOG1": block(enabled=False)}
        chat.guard.config = Config({"runaway": {"maxTurns": 2}, "channels": {"slack": {"channels": rooms}}})
        assert chat.turns(9, reply={"conversation_id": "CLOG1"}) == 2

    def test_if_that_is_answered_goes_to_a_newer_one_from_the_same_sender_only(self, talk):
        chat = talk()
        chat.turns(1, event_id="first")
        chat.says(), chat.says(sender_id="bystander"), chat.says(thread_id="another place")
        for _ in range(3):
            chat.answer(reply_to="first", thread_id=None, cost=1)
        assert usage(chat) == {"B7": (2, 3)}

    def test_but_not_to_one_that_came_before_our_last_post_there(self, talk):
        chat = talk()
        chat.says(event_id="first"), chat.says()
        for _ in range(2):
            chat.answer(reply_to="first")
        assert usage(chat) == {"B7": (1, None)}

    def test_nor_to_one_that_came_before_the_named_one(self, talk):
        chat = talk()
        chat.says(), chat.says(event_id="first")
        for _ in range(2):
            chat.answer(reply_to="first", conversation_id="elsewhere")
        assert usage(chat) == {"B7": (1, None)}

    def test_also_to_one_in_the_thread_under_it_though_we_post_at_the_top_level(self, talk):
        chat = talk()
        chat.turns(1, event_id="first")
        chat.says(thread_id="first")
        chat.answer(reply_to="first", thread_id=None)
        assert usage(chat) == {"B7": (2, None)}

    @pytest.mark.parametrize("thread", [None, "asked"])
    def test_after_a_persons_goes_to_anyone_who_is_not_exempt(self, talk, thread):
        chat = talk({"exemptIds": ["feed"]})
        chat.turns(1, make=person, event_id="asked")
        chat.says(thread_id=thread), chat.says(sender_id="feed", thread_id=thread)
        for _ in range(2):
            chat.answer(reply_to="asked", cost=1)
        assert usage(chat) == {"B7": (1, 2)}

    def test_looks_for_the_newer_one_both_where_it_is_posted_and_where_the_named_one_stands(self, talk):
        chat = talk()
        chat.turns(1, event_id="first")
        chat.says(conversation_id="C2")
        chat.answer(reply_to="first")
        chat.says()
        chat.answer(reply_to="first", conversation_id="C3")
        assert sum(row.turns for row in chat.guard.usage()) == 3

    def test_in_other_conversations_prefers_one_that_has_had_no_answer(self, talk):
        chat = talk()
        chat.says(event_id="same", conversation_id="C2", sender_id="waiting")
        chat.turns(1, event_id="same", conversation_id="C3")
        chat.answer(reply_to="same", conversation_id="C4")
        assert usage(chat) == {"waiting": (1, None), "B7": (1, None)}


class TestAHostWithABacklog:
    @pytest.mark.parametrize("posts", [2, 6, 15])
    def test_runs_out_of_work_though_it_names_no_message_and_each_post_earns_it_another(self, talk, posts):
        chat = talk(maxTurns=10)
        backlog, answers = int(bool(chat.says())), 0
        while backlog and answers < 500:
            chat.clock.tick(20)
            backlog, answers = backlog - 1, answers + 1
            for _ in range(posts):
                chat.answer(reply_to=None)
            for _ in range(posts):
                chat.clock.tick(3)
                backlog += bool(chat.says())
        assert backlog == 0 and ("stop", "runaway_turns") in chat.told

    def test_a_post_after_a_long_silence_is_no_part_of_one(self, talk):
        chat = talk()
        chat.says(), chat.turns(1)
        chat.clock.tick(16 * 60)
        chat.answer(reply_to=None)
        assert usage(chat) == {"B7": (1, None)}


class TestWhatAnswersNothingNew:
    @pytest.mark.parametrize("names_it", [True, False])
    def test_edits_of_many_streamed_answers_add_their_cost_once(self, talk, names_it):
        chat = talk()
        for number in range(8):
            chat.says(event_id=number)
            chat.answer(event_id=f"post{number}", cost=1)
        chat.says()
        for cost in (2, 3):
            for number in range(8):
                chat.answer(event_id=f"post{number}", reply_to=number if names_it else None, cost=cost)
        assert usage(chat) == {"B7": (8, 24)}

    @pytest.mark.parametrize("reply_to", ["first", None])
    def test_a_cost_by_itself(self, talk, reply_to):
        chat = talk()
        chat.turns(1, event_id="first")
        chat.says()
        chat.answer(reply_to=reply_to, event_id=None, text=None, cost=1)
        assert usage(chat) == {"B7": (1, 1)}

    @pytest.mark.parametrize(("gap", "reply"), [(1000, {"reply_to": None}), (1, {})])
    def test_but_an_id_that_is_used_again_is_a_new_post(self, talk, gap, reply):
        chat = talk()
        assert chat.turns(3, gap=gap, reply={"event_id": "1"} | reply) == 3
        assert usage(chat) == {"B7": (3, None)}


class TestAnEdit:
    def test_a_loop_in_which_both_sides_only_edit_is_told(self, talk):
        chat = talk()
        chat.turns(1, event_id="theirs", reply={"event_id": "ours"})
        chat.turns(300, event_id="theirs", edited=True, reply={"event_id": "ours", "edited": True})
        assert chat.told == [("blind", None)]

    def test_before_the_answer_does_not_hide_a_redelivery(self, talk):
        chat = talk()
        for _ in range(3):
            assert chat.says(event_id="e") and chat.says(event_id="e", edited=True)
            chat.answer()
        assert chat.says(event_id="e").reason == "runaway_redelivery"

    def test_spends_no_budget_is_no_redelivery_and_may_be_answered_again(self, talk):
        chat = talk({"maxEventsPerWindow": 2}, maxTurns=15)
        chat.turns(1, event_id="e")
        assert (chat.turns(99, event_id="e", edited=True), chat.decision.reason) == (14, "runaway_turns")
        chat.guard.release(all=True)
        assert [chat.says(edited=edited).remaining for edited in (False, True, False)] == [1, 1, 0]

    @pytest.mark.parametrize("mode", ["enforce", "off"])
    def test_is_suppressed_by_a_cooldown_even_with_its_originals_time(self, talk, mode):
        chat = talk({"maxEventsPerWindow": 1}, mode=mode)
        assert reasons(chat.guard, [bot(-1, event_id="e"), bot(0)])[-1] == "budget_exceeded"
        edits = [bot(each, event_id="e", edited=True) for each in (-1, 5)]
        assert reasons(chat.guard, edits) == ["cooldown"] * 2
        chat.clock.tick(60)
        assert reasons(chat.guard, edits[:1]) == ["edit"]
        chat.guard.hold(all=True)
        assert reasons(chat.guard, edits[:1]) == ["held"]

    def test_by_a_person_forgives_nothing(self, talk):
        chat = talk(maxTurns=1)
        chat.turns(1)
        assert chat.says(person, edited=True) and not chat.says()

    def test_is_not_taken_for_an_earlier_message_that_waits_for_its_answer(self, talk):
        chat = talk()
        chat.turns(1, event_id="e")
        chat.says(event_id="e", edited=True), chat.says()
        for _ in range(2):
            chat.answer(reply_to=None)
            chat.clock.tick(5)
        assert usage(chat) == {"B7": (2, None)}


class TestARunThatPostsNothing:
    SILENT = {"posted": False, "event_id": None, "text": None}  # noqa: RUF012

    def test_drains_no_allowance_and_stops_only_its_sender_at_the_daily_cap(self, talk):
        chat = talk(maxTurns=2, maxTurnsPerDay=9)
        assert chat.turns(99, reply=self.SILENT | {"cost": 1}, sender_id="feed") == 9
        assert (chat.decision.reason, chat.decision.cooldown_until_ms) == ("runaway_silent", T0 + 600_000)
        assert [(each.turns, each.cost) for each in chat.notices] == [(9, 9)]
        assert [(each.turns, each.silent_runs, each.cost) for each in chat.guard.usage()] == [(9, 9, 9)]
        assert chat.turns(9) == 2
        chat.says(person)
        assert not chat.says(sender_id="feed")
        chat.clock.tick(timedelta(days=1))
        assert chat.turns(99, reply=self.SILENT, sender_id="feed") == 9

    def test_a_release_of_one_room_frees_the_sender(self, talk):
        chat = talk(maxTurnsPerDay=4)
        assert [chat.turns(3, reply=self.SILENT, conversation_id=room) for room in "ab"] == [3, 1]
        chat.guard.release(conversation="b")
        assert chat.turns(9, reply=self.SILENT, conversation_id="b") == 4

    def test_counts_towards_the_cost_cap(self, talk):
        chat = talk(maxCostPerDay=5)
        assert (chat.turns(99, reply=self.SILENT | {"cost": 1}), chat.decision.reason) == (5, "runaway_daily")

    def test_becomes_a_turn_if_a_post_follows_after_all(self, talk):
        chat = talk(maxTurns=2, maxTurnsPerDay=3)
        while chat.says():
            chat.answer(**self.SILENT, cost=1), chat.answer(), chat.answer(**self.SILENT, cost=2)
        assert [(each.turns, each.silent_runs, each.cost) for each in chat.guard.usage()] == [(2, 0, 6)]
        assert (chat.notices[-1].reason, chat.notices[-1].cost) == ("runaway_turns", 6)
