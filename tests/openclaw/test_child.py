"""The child and `status`, with the tests standing in for the plugin."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loopguard import GatewayError
from loopguard.openclaw import send_test_notice, status
from loopguard.openclaw.owner import owner_in
from tests.helpers import T0, block, loopguard


def test_who_is_a_bot(plugin):
    plugin.start()
    assert plugin.vetoes(2) == [None, None]
    assert plugin.vetoes(2, SenderIsBot=True) == [None, "budget_exceeded"]
    assert (
        plugin.vetoes(2, OriginatingChannel="telegram", SenderId="1087968824", SenderIsBot=True) == [None] * 2
    )
    assert plugin.vetoes(2, SenderIsBot=True, InputProvenance={"kind": "internal_system"}) == [None, None]
    assert plugin.stop().count("Suppressing +15550100 in group") == 1


def test_edits_apply_and_a_broken_one_keeps_the_last_good_settings_across_restarts(plugin):
    plugin.start()
    newer = {"channels": {"slack": block(keyOfANewerOpenClaw=True)}}
    plugin.configure(newer, maxEventsPerWindow=1, botIds=["+15550100"])
    plugin.ping()
    plugin.config.write_text("{token: 'SECRET', oops")
    assert plugin.ping() == plugin.ping() == {"id": None}
    assert plugin.vetoes(2) == [None, "budget_exceeded"]
    found = plugin.status()
    assert (found.live, found.child_pid) == (False, plugin.process.pid) and "broken" in found.problems[0]
    log = plugin.stop()
    assert log.count("Keeping the last good settings") == 1 and "SECRET" not in log
    plugin.start()
    assert plugin.vetoes(2, ChatId="other") == [None, "budget_exceeded"]
    assert plugin.command("status").startswith("[loopguard]")


def test_a_plugin_of_another_version_is_refused_loudly(plugin):
    plugin.start(digest="another")
    assert plugin.vetoes(3, SenderIsBot=True) == [None] * 3
    found = plugin.status()
    assert not found.live and "is refused" in found.problems[0]
    assert plugin.stop().count("Run `loopguard openclaw install`") == 4


class TestNotices:
    def test_they_go_to_the_owner_once_with_other_peoples_text_made_harmless(self, started):
        started.turns(2)
        started.slack(SenderName="<!channel> [x](https://y)")
        started.stop(), started.start()
        post = started.deliver()
        assert (post["channel"], post["to"], started.deliver()) == ("slack", "user:UOWNER", None)
        assert post["text"].startswith("[loopguard] Stopped") and "/loopguard release n2" in post["text"]
        assert "at a cost of $" in post["text"] and not any(
            each in post["text"] for each in ("<!", "](", "://")
        )

    def test_warnings_do_not_flood_and_do_not_hold_up_a_stop(self, started):
        warn = lambda n: started.turns(1, f"UBOT{n}", f"C{n}") and started.deliver()  # noqa: E731
        assert [bool(warn(n)) for n in range(9)] == [True] * 4 + [False] * 5
        started.turns(9, "UBOT0", "C0")
        assert started.deliver()["text"].startswith("[loopguard] Stopped")

    @pytest.mark.parametrize("by", ["a release", "a person"])
    def test_a_stop_that_has_been_ended_is_not_sent(self, started, by):
        started.turns(9)
        started.command("release") if by == "a release" else started.slack("UANN")
        assert "Stopped" not in (started.deliver() or {}).get("text", "")

    @pytest.mark.parametrize(
        ("notify", "to", "undelivered"),
        [
            ("telegram:-100", "-100", 0),
            (False, None, 0),
            ("slack:channel:C1", None, 1),
            ("slack:C1", None, 1),
        ],
    )
    def test_notify_names_a_target_or_none_but_never_the_looping_room(self, plugin, notify, to, undelivered):
        plugin.configure(settings={"notify": notify}, runaway={"maxTurns": 2})
        plugin.start(), plugin.turns(1)
        assert (plugin.deliver() or {}).get("to") == to
        assert len(plugin.status().undelivered) == undelivered

    def test_one_that_fails_is_listed_and_shown_first(self, started):
        started.turns(1)
        started.deliver("channel_not_found")
        found = started.status()
        assert (
            found.undelivered[0].endswith("(channel_not_found)")
            and "channel_not_found" in found.owner_problem
        )

    def test_they_wait_for_an_owner(self, plugin):
        plugin.configure({"commands": {}}, runaway={"maxTurns": 2})
        plugin.start(), plugin.turns(9)
        assert (
            plugin.deliver() is None
            and "no owner is set. To set one: openclaw" in plugin.status().owner_problem
        )
        with pytest.raises(GatewayError, match="no owner is set"):
            send_test_notice()
        plugin.configure(runaway={"maxTurns": 2})
        assert "Stopped" in plugin.deliver()["text"]
        assert (plugin.status().owner_problem, plugin.status().undelivered) == (None, [])

    @pytest.mark.parametrize(
        ("entry", "target"),
        [
            ("tg:123", "telegram:123"),
            ("telegram: 123", "telegram:123"),
            ("discord:<@123>", "discord:user:123"),
            ("gchat:123", "googlechat:users/123"),
            ("lark:ou_1", "feishu:user:ou_1"),
            ("matrix:@me:x.org", "matrix:user:@me:x.org"),
            ("whatsapp:1555", "whatsapp:+1555"),
        ],
    )
    def test_the_owner_is_reached_however_openclaw_lets_the_id_be_spelt(self, entry, target):
        channels = {target.partition(":")[0]: {}, "irc": {}}
        document = {"commands": {"ownerAllowFrom": [entry]}, "channels": channels}
        assert [str(each) for each in owner_in(document).targets] == [target]
        assert (
            "names no channel that this gateway runs"
            in owner_in(document | {"channels": {"irc": {}}}).problem
        )

    def test_a_test_says_what_arrived_and_whose_reply_would_be_heard(self, plugin):
        plugin.configure({"channels": {"slack": {"allowFrom": ["UOWNER"]}, "telegram": {}}})
        plugin.start()
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(send_test_notice)
            while not (posts := plugin.ping().get("test")):
                pass
            plugin.ask(
                {"type": "tested", "results": [{"isOwner": True}, {"error": "blocked", "isOwner": True}]}
            )
        assert [each["to"] for each in posts] == ["user:UOWNER", "9"]
        slack, telegram = asked.result()
        assert (slack.error, slack.reply_problem, telegram.error) == (None, None, "blocked")
        assert "channels.telegram.allowFrom" in telegram.reply_problem


class TestCommands:
    def test_several_accounts_answer_once_and_the_answer_starts_no_loop(self, started):
        said = [started.command("hold 2h", AccountId=each, Timestamp=T0) for each in "ab"]
        assert said[1] is None and "conversation C1 for 2h" in said[0]
        assert started.slack(RawBody=said[0])["veto"] == "own_note"
        assert started.slack("UOWNER", RawBody=said[0])["veto"] is None
        assert started.slack()["veto"] == "held"

    def test_in_a_room_they_act_on_it_and_forgive_nothing_even_if_not_recognised(self, started):
        assert (started.turns(9), started.turns(9, "UBOT2", "C2")) == (2, 2)
        said = started.command("status")
        started.slack("UOWNER", RawBody="@Ops Helper /loopguard hold")
        assert '"Bot" (UBOT)' in said and "stopped" in said and "C2" not in said and started.turns(9) == 0
        assert "mention the bot there" in started.command("release")
        assert (started.turns(9), started.turns(9, "UBOT2", "C2")) == (2, 0)

    def test_a_link_that_ends_in_the_commands_name_is_no_command(self, started):
        assert started.turns(9) == 2
        started.slack("UANN", RawBody="Carry on, and see example.org/acme/loopguard")
        assert started.turns(9) == 2

    @pytest.mark.parametrize(
        ("target", "room"), [("", "C1"), ("n4", "C2"), ("ROOM2", "C2"), ("<#C2|x>", "C2"), ("C2", "C2")]
    )
    def test_in_a_direct_chat_they_act_on_the_last_notice_sent_or_on_what_is_named(
        self, started, target, room
    ):
        started.turns(9), started.deliver(), started.turns(9, "UBOT2", "C2")
        assert f"conversation {room} until released" in started.command(f"hold {target}", "DOWNER")
        assert "Ended the hold" in started.command(f"release {target}", "DOWNER")

    @pytest.mark.parametrize(
        ("text", "room", "said"),
        [
            ("hold 30 minutes", "C1", "conversation C1 for 30m"),
            ("hold room1 for 1 hour 5 mins", "DOWNER", "conversation C1 for 1h05m"),
            ("hold bot 1h30m", "C1", "conversation C1, bot UBOT for 1h30m"),
            ("hold <@UBOT> (Bot)", "DOWNER", "channel slack, bot UBOT until released"),
        ],
    )
    def test_a_hold_takes_a_time_in_words_and_a_bot(self, started, text, room, said):
        started.turns(1)
        assert said in started.command(text, room)

    @pytest.mark.parametrize("origin", ["discord:channel:12", "discord:group:12:topic:7"])
    def test_one_from_the_menu_comes_with_no_message(self, started, origin):
        answer = started.ask(
            {"type": "command", "channel": "discord", "from": origin, "to": "slash:1", "args": "hold"}
        )
        assert "channel discord, conversation 12 until" in answer["say"]

    def test_marks(self, started):
        started.slack("UANN"), started.slack("@ann:example.org")
        assert "UANN on slack counts as a bot" in started.command("mark ann bot")
        assert started.turns(9, "UANN") == 2
        assert "exempt" in started.command("mark n2 exempt", "DOWNER") and started.turns(9, "UANN") == 9
        assert "has no mark" in started.command("mark <@UANN> (Ann) clear")
        assert "counts as a person" in started.command("mark (＠ann:example.org) person")

    @pytest.mark.parametrize(
        "text", ["help", "mark", "hold 2 ages", "release n9", "release #nowhere", "mark x bot"]
    )
    def test_what_is_unclear_changes_nothing(self, started, text):
        said = started.command(text)
        assert ("Say /loopguard" in said or "nothing was changed" in said) and started.turns(1) == 1


def test_the_backstops_cooldown_is_shown_until_a_message_proves_it_over(plugin):
    plugin.configure({"channels": {"slack": block(maxEventsPerWindow=3)}}, maxEventsPerWindow=1)
    plugin.start()
    for shown in (False, False, True):
        plugin.slack(Timestamp=T0)
        assert ("OpenClaw's own cooldown" in plugin.command("status")) == shown
    assert "own guard too" in plugin.ping()["send"]["text"]
    assert "OpenClaw's own cooldown" in plugin.command("release")
    plugin.slack(Timestamp=T0 + 61_000)
    assert "OpenClaw's own" not in plugin.command("status")


def test_status_needs_a_child_that_answers_a_database_that_works_and_its_python(plugin):
    assert not status(0.1).live
    plugin.configure({"channels": {"slack": {}, "whatsapp": {}, "irc": {}}}, maxEventsPerWindow=1)
    plugin.start()
    assert plugin.status().last_decision_ms is None
    plugin.vetoes(2, SenderIsBot=True), plugin.turns(1)
    found = plugin.status()
    assert (
        found.live
        and found.last_decision_ms
        and found.mode == "enforce"
        and "cooldown" in found.suppressed[0]
    )
    assert found.replies == {
        "slack": "seen",
        "whatsapp": "none, after 1 message from bots",
        "irc": "none yet",
    }
    plugin.configure(settings={"python": "/no/such/python"})
    assert "cannot run /no/such/python" in plugin.status().problems[0]
    (plugin.folder / "loopguard.db").unlink()
    assert plugin.vetoes(3, SenderIsBot=True) == [None] * 3
    assert not plugin.status().database_healthy
    assert plugin.stop().count("passing unjudged") == 1


def test_commands_explain_a_missing_openclaw(plugin, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "no `openclaw` on PATH" in loopguard("openclaw", "install", "--yes", status=1).stderr
    plugin.config.write_text("{}")
    assert "not installed" in loopguard("openclaw", "status", status=1).stdout
