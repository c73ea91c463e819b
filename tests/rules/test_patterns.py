"""Repeats, redelivery, echoes and suspects."""

import random

import pytest

from loopguard._model import digest
from tests.helpers import T0, bot, person

KEY = bytes(32)
LINE = "Thank you so very much for all of that"


def play(chat, pairs, gap=10):
    """Their text and ours for each turn. Returns how many were answered."""
    return next(
        (n for n, (theirs, ours) in enumerate(pairs) if not chat.turns(1, gap, {"text": ours}, text=theirs)),
        len(pairs),
    )


def prose(pick, words):
    return " ".join("".join(pick.choices("abcdefghijklmnop", k=6)) for _ in range(words))


class TestRepeats:
    def test_both_sides_repeating_is_told_then_stopped_and_the_stop_doubles(self, talk):
        chat, lengths = talk(), []
        for _ in range(3):
            assert play(chat, [("Thanks!", "Welcome")] * 99) == 10  # each side has to say it once first
            lengths.append(chat.decision.cooldown_until_ms - round(chat.clock().timestamp() * 1000))
            chat.clock.tick(lengths[-1] / 1000)
        assert lengths == [600_000, 1_200_000, 2_400_000]
        assert chat.told == [("warning", "runaway_repeats"), ("stop", "runaway_repeats")]
        assert chat.notices[0].turns == 5
        chat.clock.tick(86_400)
        play(chat, [("Thanks!", "Welcome")] * 99)
        assert chat.guard.history()[0].until_ms - chat.guard.history()[0].time_ms == 600_000

    @pytest.mark.parametrize(
        "pairs",
        [
            [("go on", f"Step {n} is done") for n in range(60)],
            [(f"Is it {n}?", "No") for n in range(60)],
            [(str(2 * n), str(2 * n + 1)) for n in range(60)],
            [(None, None)] * 60,
            [(" \n", "ok")] * 60,
            [("ok", "")] * 60,
            ([("ok", "ok")] * 7 + [("ok", "Step 1"), ("ok", "ok"), ("Step 2", "ok")]),
            [(f"Kd{n % 3}", f"Kd{n * n % 7 + n // 7}") for n in range(60)],
        ],
        ids=range(8),
    )
    def test_anything_new_from_either_side_keeps_it_going(self, talk, pairs):
        assert play(talk(), pairs) == len(pairs)

    def test_a_cost_reported_by_itself_hides_no_repeat(self, talk):
        chat = talk()
        while chat.says(text="Thanks!"):
            chat.answer(text=None, event_id=None, cost=1)
            chat.answer(text="Welcome")
        assert [(each.turns, each.cost) for each in chat.guard.usage()] == [(10, 10)]

    def test_a_new_message_is_admitted_even_at_the_limit(self, talk):
        assert play(talk(), [("Thanks!", "Welcome")] * 10 + [("A fresh matter has come up", "Oh")]) == 11

    @pytest.mark.parametrize(("gap", "answered"), [(360, 10), (362, 30)])
    def test_only_messages_soon_after_our_reply_count(self, talk, gap, answered):
        assert play(talk(), [("Thanks!", "Welcome")] * 30, gap) == answered

    def test_a_placeholder_that_is_edited_into_news_is_no_repeat(self, talk):
        chat = talk()
        for number in range(40):
            assert chat.turns(1, 10, {"text": "Thinking...", "event_id": f"p{number}"}, text="go on")
            chat.answer(event_id=f"p{number}", text=f"Step {number} is done")
        assert chat.told == []

    def test_nor_is_one_that_the_peer_has_answered_before_the_edit(self, talk):
        chat = talk()
        for number in range(40):
            assert chat.turns(1, 10, {"text": "Thinking...", "event_id": f"p{number}"}, text="go on")
            assert chat.says(text="go on")
            chat.answer(event_id=f"p{number}", reply_to=None, text=f"Step {number} is done")
        assert (chat.told, chat.guard.usage()[0].turns) == ([], 40)

    def test_a_message_in_many_parts_is_idle_only_once(self, talk):
        chat = talk()
        for number in range(5):
            chat.turns(1, 10, {"text": f"Step {number} is done"}, text="tick")
            assert all(chat.says(text="tick") for _ in range(50))
        assert chat.told == []

    def test_dwindling_talk_is_told_after_4_turns_and_stopped_after_20(self, talk):
        pick, chat = random.Random(0), talk()
        rich = [(prose(pick, 100), prose(pick, 100)) for _ in range(6)]
        assert play(chat, rich + [(prose(pick, 30), prose(pick, 30)) for _ in range(40)]) == 26
        assert [(each.kind, each.turns) for each in chat.notices] == [("warning", 10), ("stop", 26)]

    @pytest.mark.parametrize(("words", "ending"), [(45, ""), (30, "?"), (30, " 7")])
    def test_but_not_if_it_is_long_enough_or_asks_or_has_figures(self, talk, words, ending):
        pick, chat = random.Random(0), talk()
        rich = [(prose(pick, 100), prose(pick, 100)) for _ in range(6)]
        assert play(chat, rich + [(prose(pick, words) + ending, prose(pick, 5)) for _ in range(40)]) == 46
        assert chat.told == []


class TestText:
    @pytest.mark.parametrize(
        ("one", "other", "same"),
        [
            ("Got it, thanks!", "got it   THANKS 👍", True),
            ("Спасибо!", "спасибо…", True),
            ("好的。", "好的", True),
            ("<@U123> ok", "ok <@U456>", True),
            ("step 1", "step 2", False),
            ("चरण १", "चरण २", False),
            ("कि", "की", False),
            ("👍", "👎", False),
            ("a" * 5000 + "x" + "a" * 5000, "a" * 5000 + "y" + "a" * 5000, False),
        ],
        ids=range(9),
    )
    def test_what_counts_as_the_same(self, one, other, same):
        assert (digest.digest_of(one, KEY).fingerprint == digest.digest_of(other, KEY).fingerprint) == same

    def test_it_is_read_only_when_a_rule_asks_and_only_in_part(self, talk, monkeypatch):
        chat, seen, words = talk(), [], digest._words
        monkeypatch.setattr(digest, "_words", lambda part: seen.append(len(part)) or words(part))
        accents = "a" + "\u0301\u0316" * 500_000 + "\ud83d"
        assert chat.turns(2, reply={"text": accents}, text=accents) == 2
        assert seen == [8001] * 3  # the bot's first message follows no post of ours

    def test_it_is_never_stored_or_logged(self, talk, db, caplog):
        assert play(talk(), [("xylophone quartz", "zeppelin marmot")] * 20) == 10
        kept = b"".join(file.read_bytes() for file in db.parent.iterdir()) + caplog.text.encode()
        assert not any(word in kept for word in (b"xylophone", b"marmot"))


class TestRedelivery:
    def test_an_event_is_answered_three_times_and_new_ones_pass(self, talk):
        chat = talk()
        assert chat.turns(9, event_id="e") == 3
        assert chat.decision.reason == "runaway_redelivery"
        assert chat.says() and chat.says(event_id="e", account_id="other")
        assert [each.state for each in chat.guard.inspect(account="default")] == ["filtered"]
        chat.says(person)
        assert not chat.says(event_id="e")
        assert (chat.guard.history()[0].suppressed, chat.told) == (2, [("stop", "runaway_redelivery")])
        chat.guard.release(bot="B7")
        assert chat.turns(9, event_id="e") == 3

    def test_deliveries_do_not_count_on_an_account_that_reports_no_replies(self, talk):
        chat = talk()
        assert all(chat.says(event_id="e") for _ in range(50))

    @pytest.mark.parametrize("make", [bot, person])
    def test_ten_deliveries_with_no_answer_are_the_most_until_an_hour_has_none(self, talk, make):
        chat = talk()
        chat.turns(1)

        def deliver(count, gap):
            return sum(
                chat.clock.tick(gap) and bool(chat.says(make, event_id="e", text="hi")) for _ in range(count)
            )

        assert (deliver(30, 3600), chat.told) == (10, [("stop", "runaway_redelivery")])
        assert deliver(30, 3601) == 30

    def test_a_persons_event_counts_only_while_its_text_is_the_same(self, talk):
        chat = talk()
        assert chat.turns(9, make=person, event_id="e", text="hello") == 3
        assert (chat.decision.reason, chat.decision.remaining) == ("runaway_redelivery", None)
        assert chat.turns(30, make=person, event_id="e") == 30
        assert chat.turns(9, make=person, event_id="e", text="hello") == 1
        chat.guard.release(bot="U1")
        assert chat.turns(9, make=person, event_id="e", text="hello") == 3

    def test_an_event_that_comes_twice_before_its_answer_is_one_message(self, talk):
        chat = talk()
        for _ in range(2):
            chat.says(event_id="e")
        for _ in range(2):
            chat.clock.tick(5)
            chat.answer(reply_to=None)
        assert chat.guard.usage()[0].turns == 1


class TestEcho:
    @pytest.mark.parametrize("make", [person, bot])
    def test_the_third_running_from_one_sender_is_suppressed(self, talk, make):
        chat = talk()
        chat.turns(1, 6, {"text": LINE}, person)
        assert chat.turns(9, 6, {"text": LINE}, make, text=LINE, sender_id="bridge") == 2
        assert (chat.decision.reason, chat.told) == ("echo", [("stop", "echo")])
        assert chat.says(person)

    def test_short_parts_that_come_back_with_it_do_not_break_the_run(self, talk):
        chat, verdicts = talk(), []
        chat.says(person)
        for _ in range(3):
            chat.answer(text=LINE), chat.answer(text="Done.")
            verdicts += [chat.says(text=text, sender_id="bridge").reason for text in (LINE, "Done.")]
            chat.clock.tick(6)
        assert verdicts.index("echo") == 4

    def test_many_people_may_paste_our_phrase_at_once(self, talk):
        chat = talk()
        chat.turns(1, 0, {"text": LINE}, person)
        assert all(chat.says(person, text=LINE, sender_id=f"p{n}") for n in range(8))

    def test_a_person_may_quote_us_now_and_then(self, talk):
        chat = talk()
        for _ in range(5):
            chat.turns(1, 0, {"text": LINE})
            assert chat.says(person, text=LINE)
            chat.clock.tick(601)

    def test_a_post_that_only_repeats_its_sender_cannot_be_echoed_by_that_sender(self, talk):
        assert talk().turns(30, 2, {"text": LINE}, person, text=LINE) == 30

    @pytest.mark.parametrize(("text", "is_admitted"), [("ok", False), ("no", True)])
    def test_our_posts_own_id_and_text_is_an_echo_at_once_and_at_any_time(self, talk, text, is_admitted):
        chat = talk()
        chat.turns(1, 0, {"text": "ok", "event_id": "ours"}, person)
        chat.turns(20, 60, make=person)
        assert bool(chat.says(person, event_id="ours", text=text)) == is_admitted

    def test_a_declared_person_is_never_an_echo(self, talk):
        chat = talk({"personIds": ["B7"]})
        chat.turns(1, 0, {"text": LINE}, person)
        assert chat.turns(9, 2, {"text": LINE, "event_id": None}, text=LINE) == 9

    @pytest.mark.parametrize(("gap", "line"), [(6.1, LINE), (2, "a" * 19 + " 12345")])
    def test_slow_or_short_ones_pass(self, talk, gap, line):
        chat = talk()
        chat.turns(1, gap, {"text": line}, person)
        assert chat.turns(9, gap, {"text": line}, person, text=line) == 9

    def test_a_break_starts_the_count_again(self, talk):
        chat = talk()
        assert all(chat.turns(1, 2, {"text": LINE}, person, text=each) for each in ["hi", LINE, LINE] * 4)

    def test_an_echo_is_no_persons_word(self, talk):
        chat = talk(maxTurns=1)
        chat.turns(1, reply={"text": LINE})
        assert chat.says(person, text=LINE) and not chat.says()


class TestSuspect:
    def test_quick_follows_are_only_told_by_default(self, talk):
        chat = talk()
        assert chat.turns(50, 60, make=person, sender_name="Ann") == 50 and chat.told == []
        assert chat.turns(100, 60, make=person, sender_name="Ann") == 100
        (notice,) = chat.notices
        assert (notice.kind, notice.bot_name, notice.turns, notice.suppressing) == (
            "suspect",
            "Ann",
            50,
            False,
        )
        assert "--channel slack U1 bot" in notice.text and "--channel slack U1 person" in notice.text

    def test_enforced_it_costs_a_person_one_retry(self, talk):
        chat = talk(suspects="enforce")
        assert [chat.turns(99, 10, make=person) for _ in range(2)] == [50, 50]
        assert (chat.decision.reason, chat.decision.cooldown_until_ms) == ("suspect", None)
        assert len(chat.notices) == 1

    def test_the_parts_of_one_answer_are_followed_only_once(self, talk):
        chat = talk()
        chat.turns(1, make=person, event_id="asked")
        chat.says(person, thread_id="aside")
        for _ in range(60):
            chat.answer(reply_to="asked", thread_id=None)
            chat.says(person, thread_id="aside")
        assert chat.told == []

    def test_one_pause_clears_it(self, talk):
        chat = talk(suspects="enforce")
        for _ in range(3):
            assert chat.turns(49, 10, make=person) == 49
            chat.clock.tick(25.001)
        assert chat.told == []

    def test_a_backlog_or_unanswered_talk_follows_nothing(self, talk):
        chat = talk(suspects="enforce")
        assert chat.turns(60, 10, make=person, timestamp_ms=T0 - 3_600_000) == 60
        assert all(chat.says(person) for _ in range(60)) and chat.told == []

    def test_an_empty_allowance_costs_one_message_and_the_second_time_refills_only_slowly(self, talk):
        chat = talk()
        assert (chat.turns(249, make=person, timestamp_ms=T0 - 60_000), chat.told) == (249, [])
        assert [chat.turns(999, make=person, timestamp_ms=T0 - 60_000) for _ in range(3)] == [251, 500, 0]
        assert [(each.turns, each.suppressing) for each in chat.notices] == [(250, False), (500, True)]
        chat.clock.tick(660)
        assert chat.turns(9, make=person) == 4
        assert "again" in chat.notices[-1].text
        assert chat.says(person, conversation_id="C2") and chat.says(person, sender_id="U2")
        chat.guard.release(bot="U1")
        assert chat.turns(499, make=person) == 499

    def test_it_is_full_again_at_once_after_a_day_in_which_it_was_not_empty(self, talk):
        chat = talk(quietSeconds=10**6)
        assert [chat.turns(600, make=person), chat.turns(499, make=person)] == [500, 499]
        chat.clock.tick(86_400)
        assert [chat.turns(600, make=person) for _ in range(2)] == [1, 500]

    @pytest.mark.parametrize(
        ("keys", "runaway", "told"),
        [({}, {"suspects": "tell"}, 2), ({"personIds": ["U1"]}, {"suspects": "enforce"}, 0)],
    )
    def test_nothing_is_suppressed_under_tell_or_for_a_declared_person(self, talk, keys, runaway, told):
        chat = talk(keys, maxTurnsPerDay=5, maxCostPerDay=1, **runaway)
        assert (chat.turns(700, reply={"cost": 1}, make=person), len(chat.notices)) == (700, told)
        assert chat.guard.usage() == []

    def test_is_listed_once_it_is_told_of(self, talk):
        chat = talk()
        assert chat.turns(50, make=person, sender_name="Ann") and chat.guard.inspect() == []
        chat.turns(10, make=person, sender_name="Ann")
        (pair,) = chat.guard.inspect()
        assert (pair.bot_names, pair.state, pair.budget, pair.turns, pair.max_turns) == (
            (None, "Ann"),
            "ok",
            0,
            60,
            500,
        )
