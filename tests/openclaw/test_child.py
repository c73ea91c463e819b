"""The child and `status`, with the tests standing in for the plugin."""

import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopguard import Database
from loopguard.openclaw import folder, status
from tests.helpers import ROOT, T0, block, loopguard, overlay

MESSAGE = {"type": "message", "OriginatingChannel": "whatsapp", "ChatId": "group", "SenderId": "+15550100"}


class Plugin:
    def __init__(self, home):
        self.folder = home / ".openclaw/loopguard"
        self.config = home / ".openclaw/openclaw.json"
        shutil.copytree(folder.SHIPPED_PLUGIN, self.folder / "plugin")
        self.process, self.serial = None, itertools.count()

    def configure(self, sections=(), settings=(), **keys):
        settings = {"python": sys.executable, "db": str(self.folder / "loopguard.db")} | dict(settings)
        owner = {"commands": {"ownerAllowFrom": ["slack:UOWNER", "telegram:9"]}}
        self.config.write_text(
            json.dumps(overlay({"defaults": block(**keys)}, **settings) | owner | dict(sections))
        )

    def start(self):
        arguments = ["-m", "loopguard.openclaw.child", self.folder, self.folder / "loopguard.db", self.config]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([sys.executable, *arguments], text=True, cwd=ROOT, **pipes)
        return json.loads(self.process.stdout.readline())

    def ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def ping(self):
        return self.ask({"type": "ping", "plugin": folder.plugin_digest()})

    def vetoes(self, count, **fields):
        return [self.ask(MESSAGE | fields)["veto"] for _ in range(count)]

    def slack(self, sender="UBOT", room="C1", **fields):
        self.last_id = f"m{next(self.serial)}"
        message = {"type": "message", "OriginatingChannel": "slack", "ChatId": room, "SessionKey": room}
        message |= {"SenderId": sender, "SenderIsBot": "BOT" in sender, "SenderName": sender[1:].title()}
        message |= {"MessageSid": self.last_id, "ConversationLabel": f"#room{room[1:]}"}
        return self.ask(message | {"OriginatingTo": f"channel:{room}"} | fields)

    def reply(self, room="C1", **fields):
        hook = {"type": "reply", "channelId": "slack", "sessionKey": room, "messageId": self.last_id}
        self.ask(hook | fields)

    def turns(self, most, sender="UBOT", room="C1"):
        for answered in range(most):
            if self.slack(sender, room)["veto"]:
                return answered
            self.reply(room)
        return most

    def command(self, text, room="C1"):
        kind = "direct" if room.startswith("D") else "channel"
        return self.slack("UOWNER", room, command=text, ChatType=kind)["say"]

    def usage(self):
        return {
            row.conversation_id: (row.turns, row.cost)
            for row in Database(self.folder / "loopguard.db").usage()
        }

    def status(self):
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(status)
            while not asked.done():
                self.ping()
        return asked.result()

    def stop(self):
        """Returns its log."""
        log = self.process.communicate()[1]
        assert self.process.returncode == 0, log
        return log


@pytest.fixture
def plugin(home):
    plugin = Plugin(home)
    plugin.configure(maxEventsPerWindow=1)
    yield plugin
    if plugin.process and plugin.process.returncode is None:
        plugin.stop()


@pytest.fixture
def started(plugin):
    plugin.configure(runaway={"maxTurns": 2})
    plugin.start()
    return plugin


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
    assert plugin.start()["senders"]["bots"] == {}
    newer = {"channels": {"slack": block(keyOfANewerOpenClaw=True)}}
    plugin.configure(newer, maxEventsPerWindow=1, botIds=["+15550100"])
    assert plugin.ping()["senders"]["bots"] == {"*": ["+15550100"]}
    plugin.config.write_text("{token: 'SECRET', oops")
    assert plugin.ping() == plugin.ping() == {}
    assert plugin.vetoes(2) == [None, "budget_exceeded"]
    found = plugin.status()
    assert (found.live, found.child_pid) == (False, plugin.process.pid) and "broken" in found.problems[0]
    log = plugin.stop()
    assert log.count("Keeping the last good settings") == 1 and "SECRET" not in log
    plugin.start()
    assert plugin.vetoes(2, ChatId="other") == [None, "budget_exceeded"]
    assert plugin.command("status").startswith("[loopguard]")


def test_the_plugin_of_the_first_release_goes_on_guarding_and_is_told_to_be_replaced(started):
    sent = {
        "type": "sent",
        "success": True,
        "channelId": "slack",
        "to": "spelt:otherwise",
        "sessionKey": "C1",
    }
    assert [started.slack()["veto"] or started.ask(sent)["veto"] for _ in range(3)] == [
        None,
        None,
        "runaway_turns",
    ]
    assert started.ask({"type": "ping"}) == started.ask({"type": "ping"}) == {}
    (started.folder / "plugin/child.mjs").unlink()
    assert "loopguard openclaw install" in started.status().problems[0]
    assert started.stop().count("Run `loopguard openclaw install` again") >= 1


class TestReplies:
    def run(self, plugin, run_id, room, sender="UBOT", **fields):
        plugin.ask(
            {"type": "run", "runId": run_id, "channel": "slack", "chatId": room, "senderId": sender} | fields
        )

    def test_every_hook_that_reports_one_adds_up_to_one_turn_with_its_cost(self, started):
        started.slack()
        self.run(started, "r", "C1")
        started.ask(
            {"type": "sent", "success": True, "runId": "r", "channelId": "slack", "to": "C1", "text": "a"}
        )
        started.ask({"type": "tool", "action": "send", "runId": "r", "text": "a"})
        started.ask({"type": "cost", "runId": "r", "cost": 0.5})
        started.reply(runId="r", text="b")
        assert started.usage() == {"C1": (1, 0.5)}

    def test_chats_that_share_a_session_are_told_apart_by_the_run(self, started):
        for room in ("D1", "D2"):
            started.slack(room=room, SessionKey="main")
        self.run(started, "r", "D1")
        started.ask({"type": "cost", "runId": "r", "cost": 0.25})
        started.ask({"type": "tool", "action": "send", "runId": "r", "sessionKey": "main"})
        assert started.usage() == {"D1": (1, 0.25)}

    def test_heartbeats_reactions_and_silence_are_no_turns(self, started):
        started.slack()
        self.run(started, "beat", "C1", trigger="heartbeat")
        self.run(started, "r", "C1")
        started.ask({"type": "tool", "action": "send", "runId": "beat", "sessionKey": "C1"})
        started.ask(
            {"type": "sent", "success": True, "channelId": "slack", "to": "channel:C1", "sessionKey": "C1"}
        )
        started.ask({"type": "tool", "action": "react", "runId": "r"})
        started.ask({"type": "cost", "runId": "r", "cost": 0.5})
        assert started.usage() == {}

    def test_messages_that_join_a_run_each_count_when_answered(self, started):
        started.slack()
        self.run(started, "r", "C1")
        post = {"type": "tool", "action": "send", "runId": "r", "sessionKey": "C1"}
        assert [started.ask(post) and started.slack()["veto"] for _ in range(2)] == [None, "runaway_turns"]

    def test_a_broadcast_gets_one_verdict_and_a_redelivery_another(self, plugin):
        plugin.start()
        copies = [("m", "a"), ("m", "b"), ("group-thread:1", "a"), ("group-thread:2", "b")]
        assert [plugin.slack(MessageSid=sid, SessionKey=agent)["veto"] for sid, agent in copies] == [None] * 4
        assert {plugin.slack(MessageSid=f"{sid}2", SessionKey=agent)["veto"] for sid, agent in copies} == {
            "budget_exceeded"
        }
        assert plugin.slack(MessageSid="m2", SessionKey="a")["veto"] == "cooldown"

    def test_a_resumed_turn_is_vetoed_only_where_its_bot_is_suppressed(self, plugin):
        plugin.start()
        (
            plugin.slack(room="C1"),
            plugin.slack(room="C2"),
            plugin.slack("UANN", "C3"),
            plugin.ping(),
            plugin.stop(),
        )
        plugin.start()
        plugin.command("hold", "C1"), plugin.command("hold", "C3")
        rooms = ("C1", "C2", "C3", "unknown")
        assert [plugin.ask({"type": "resume", "sessionKey": each})["veto"] for each in rooms] == [
            "held",
            None,
            None,
            None,
        ]


def test_only_a_person_who_has_just_echoed_us_is_waited_for(started):
    line = "A sentence that is long enough to be ours"
    assert "senders" not in started.slack("UANN", RawBody="hello")
    started.reply(text=line)
    assert started.slack("UANN", RawBody=line)["senders"]["bots"] == {"slack": ["UANN"]}
    assert "senders" not in started.slack("UANN", RawBody=line, AccountId="another of ours")
    assert started.slack("UANN", RawBody="sorry")["senders"]["bots"] == {}


class TestNotices:
    def deliver(self, plugin, error=None):
        if post := plugin.ping().get("post"):
            plugin.ask({"type": "posted", "error": error})
        return post

    def test_they_go_to_the_owner_once_with_other_peoples_text_made_harmless(self, started):
        started.turns(2)
        started.slack(SenderName="<!channel> [x](https://y)")
        started.stop(), started.start()
        post = self.deliver(started)
        assert (post["channel"], post["to"], self.deliver(started)) == ("slack", "user:UOWNER", None)
        assert post["text"].startswith("[loopguard] Stopped") and "/loopguard release n2" in post["text"]
        assert not any(each in post["text"] for each in ("<!", "](", "://"))

    def test_many_do_not_flood(self, started):
        posts = [started.turns(3, f"UBOT{n}", f"C{n}") and self.deliver(started) for n in range(20)]
        assert [bool(each) for each in posts] == [True] * 5 + [False] * 15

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
        assert (self.deliver(plugin) or {}).get("to") == to
        assert len(plugin.status().undelivered) == undelivered

    def test_one_that_fails_is_listed(self, started):
        started.turns(1)
        self.deliver(started, "channel_not_found")
        assert started.status().undelivered[0].endswith("(channel_not_found)")


class TestCommands:
    def test_only_the_owner_is_answered_and_only_once(self, started):
        for sender in ("UBOT", "UANN"):
            assert started.slack(sender, command="hold") == {"id": None, "veto": "command"}
        assert "say" not in started.slack("UOWNER", command="hold", SenderIsBot=True)
        heard = [started.slack("UOWNER", command="hold 2h", AccountId=each, Timestamp=T0) for each in "ab"]
        assert [each.get("say") for each in heard][1:] == [None] and "conversation C1 for 2h" in heard[0][
            "say"
        ]
        assert started.slack(RawBody=heard[0]["say"])["veto"] == "own_note"
        assert started.slack("UOWNER", RawBody=heard[0]["say"])["veto"] is None
        assert started.slack()["veto"] == "held"

    def test_in_a_room_they_act_on_it_and_are_no_word_that_forgives(self, started):
        assert (started.turns(9), started.turns(9, "UBOT2", "C2")) == (2, 2)
        said = started.command("status")
        assert '"Bot" (UBOT)' in said and "stopped" in said and "C2" not in said and started.turns(9) == 0
        assert "lifted 1 suppression" in started.command("release")
        assert (started.turns(9), started.turns(9, "UBOT2", "C2")) == (2, 0)

    @pytest.mark.parametrize(
        ("target", "room"), [("", "C2"), ("n2", "C1"), ("ROOM1", "C1"), ("<#C1|x>", "C1"), ("C2", "C2")]
    )
    def test_in_a_direct_chat_they_act_on_a_notice_or_a_named_room(self, started, target, room):
        started.turns(9), started.turns(9, "UBOT2", "C2")
        assert f"conversation {room} until released" in started.command(f"hold {target}", "DOWNER")
        assert "Ended the hold" in started.command(f"release {target}", "DOWNER")

    def test_marks(self, started):
        started.slack("UANN")
        answer = started.slack("UOWNER", command="mark ann bot")
        assert "UANN on slack counts as a bot" in answer["say"] and answer["senders"]["bots"] == {
            "slack": ["UANN"]
        }
        assert started.turns(9, "UANN") == 2
        assert "exempt" in started.command("mark n2 exempt", "DOWNER") and started.turns(9, "UANN") == 9
        assert "has no mark" in started.command("mark <@UANN> (Ann) clear")

    @pytest.mark.parametrize(
        "text", ["help", "mark", "hold 2 hours", "release n9", "release #nowhere", "mark x bot"]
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
    assert (
        "OpenClaw's own cooldown" in plugin.command("release")
        and "own guard too" in plugin.ping()["post"]["text"]
    )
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
