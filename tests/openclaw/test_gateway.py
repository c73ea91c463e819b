"""End to end, in the real OpenClaw. The tests of a class share a gateway, each in rooms of its own."""

import json
import os
import re
import signal
import stat
import time
from pathlib import Path

import pytest

from tests.helpers import block, overlay
from tests.mocks import discord
from tests.mocks.model import COST_OF_A_CALL
from tests.mocks.server import wait_for
from tests.openclaw.gateway import SILENCE, Gateway

pytestmark = pytest.mark.gateway
TURNS = 4


@pytest.fixture(scope="class")
def gateway(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("gateway"))
    yield gateway
    gateway.close()


def install(gateway, *options):
    return gateway.run("loopguard", "openclaw", "install", "--yes", *options).stdout


def slack(gateway, sender, room, text="hello", **fields):
    return lambda: gateway.slack.says(sender, text, room, **fields)


def usage(gateway, room):
    rows = gateway.report("db", "usage", "--conversation", room)["usage"]
    return sum(row["turns"] for row in rows), round(sum(row["cost"] or 0 for row in rows), 6)


def told(gateway, words, seconds=60):
    return wait_for(
        lambda: next((p.text for p in gateway.slack.posts_in("DOWNER") if words in p.text), None), seconds
    )


def settles(gateway):
    """Wait until the model has been left alone for a while."""
    calls = None
    while calls != (calls := gateway.model.calls):
        time.sleep(SILENCE)


class TestQuick:
    def test_a_loop_of_own_agents_ends_by_itself_is_told_and_stays_ended_after_a_kill(self, gateway):
        gateway.configure({"slack": {}})
        said = install(gateway)
        assert "Runaway rules: enforce" in said and "Notices go to slack:user:UOWNER" in said
        (backup,) = (gateway.state / "loopguard/backups").glob("*/openclaw.json")
        assert stat.S_IMODE(backup.stat().st_mode) == 0o600
        config = gateway.config  # the gateway is not running, so the file may be edited
        defaults = config["plugins"]["entries"]["loopguard"]["config"]["channels"]["defaults"]
        defaults["botLoopProtection"]["runaway"] = {"maxTurns": TURNS, "quietSeconds": 3600}
        gateway.config_file.write_text(json.dumps(config))
        gateway.start()
        assert gateway.live()["warnings"] == []

        gateway.slack.says("person", "Talk it over", "C1LOOP")
        notice = told(gateway, "Stopped", 120)
        settles(gateway)
        assert '"#loop" (C1LOOP)' in notice and "at a cost of" in notice and "/loopguard release n" in notice
        assert 2 * TURNS - 1 <= usage(gateway, "C1LOOP")[0] <= 2 * TURNS + 2
        assert not any("loopguard" in post.text for post in gateway.slack.posts_in("C1LOOP"))
        found = gateway.live()
        assert (found["replies"], found["undelivered"]) == ({"slack": "seen"}, [])
        # Two agents empty their own allowances and the room's at about the same turn, in either order.
        assert re.search("stopped, (too many turns|bots in a crowd)", found["suppressed"][0])

        gateway.stop(signal.SIGKILL)
        assert gateway.run("loopguard", "openclaw", "status", check=False).returncode == 1
        gateway.start()
        stopped = gateway.report("db", "inspect")["pairs"][0]["bots"][0]
        gateway.vetoes(slack(gateway, stopped[1:].lower(), "C1LOOP"))


class TestEveryChannel:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, gateway):
        channels = ("slack", "telegram", "matrix", "discord", "googlechat", "feishu")
        agents = {
            "ownership": "explicit",
            "entries": {"alpha": {}, "beta": {}},
            "defaults": {"model": {"primary": "mock/m"}, "heartbeat": {"every": "0m"}},
        }
        bindings = [{"agentId": "beta", "match": {"channel": "slack", "accountId": "beta"}}]
        bindings += [{"agentId": "alpha", "match": {"channel": name, "accountId": "*"}} for name in channels]
        gateway.configure(
            {name: {} for name in channels},
            agents=agents,
            bindings=bindings,
            broadcast={"slack:C1CAST": {"agents": ["alpha", "beta"], "maxRounds": 2, "maxTurns": 4}},
            commands={"ownerAllowFrom": ["slack:UOWNER", "telegram:9", f"discord:{discord.IDS['owner']}"]},
        )
        assert "typingIndicator: none" in install(gateway)
        limits = {
            "defaults": block(runaway={"maxTurns": TURNS, "quietSeconds": 3600}),
            "slack": {"channels": {"C1CAST": block(maxEventsPerWindow=2)}},
            "matrix": block(botIds=["@bot:mock.test"]),
        }
        gateway.patch(overlay(limits, notify="slack:UOWNER"))
        gateway.start()
        gateway.live()
        gateway.answers(slack(gateway, "person", "C1WARM"))  # the first turn is slow

    @pytest.fixture(autouse=True)
    def afresh(self, gateway):
        settles(gateway)
        gateway.run("loopguard", "release", "--all")
        gateway.model.by_tool, gateway.model.paragraphs, gateway.model.delay = False, 1, 0

    def test_the_owner_is_told_and_steers_from_a_direct_chat(self, gateway):
        for _ in range(TURNS):
            gateway.answers(slack(gateway, "bot", "C1OPS"))
        gateway.vetoes(slack(gateway, "bot", "C1OPS"))
        notice = told(gateway, 'Stopped "Bot" (UBOT) in "#ops" (C1OPS)')
        assert f"at a cost of {TURNS * COST_OF_A_CALL}" in notice
        calls = gateway.model.calls
        gateway.slack.says("owner", notice.rpartition(": ")[2], "DOWNER")
        told(gateway, "lifted 1 suppression")
        gateway.slack.says("owner", "/loopguard hold 2h #ops", "DOWNER")
        told(gateway, "Holding channel slack, conversation C1OPS for 2h")
        assert gateway.model.calls == calls
        gateway.vetoes(slack(gateway, "bot", "C1OPS"))

    def test_a_command_in_a_room_gets_one_answer_and_only_for_the_owner(self, gateway):
        calls = gateway.model.calls
        for sender in ("bot", "person"):
            gateway.ignores(slack(gateway, sender, "C2LOOP", "/loopguard hold"))
        assert gateway.report("db", "inspect")["holds"] == []
        for text, said in (
            ("<@UALPHA> /loopguard status", "Nothing is stopped"),
            ("/loopguard hold", "Holding"),
        ):
            gateway.answers(slack(gateway, "owner", "C2LOOP", text))
            time.sleep(SILENCE)
            assert sum(said in post.text for post in gateway.slack.posts_in("C2LOOP")) == 1
        for platform in (gateway.telegram, gateway.discord):
            gateway.ignores(lambda each=platform: each.says("bot", "/loopguard hold"))
            (answer,) = gateway.answers(lambda each=platform: each.says("owner", "/loopguard status"))
            assert "Nothing is stopped" in answer.text
        assert (gateway.model.calls, len(gateway.slack.posts_in("C2LOOP"))) == (calls, 2)

    @pytest.mark.parametrize("channel", ["telegram", "matrix", "discord", "googlechat", "feishu"])
    def test_replies_count_once_and_a_person_ends_the_stop(self, gateway, channel):
        platform = getattr(gateway, channel)
        for number in range(TURNS):
            gateway.model.by_tool = number % 2
            gateway.answers(lambda number=number: platform.says("bot", f"Item {number}"))
        gateway.model.by_tool = False
        gateway.vetoes(lambda: platform.says("bot", "One more"))  # and so no "is typing..." post either
        (row,) = gateway.report("db", "usage", "--channel", channel)["usage"]
        assert row["turns"] == TURNS and row["cost"] >= 1.5 * TURNS * COST_OF_A_CALL - 1e-9
        gateway.answers(lambda: platform.says("person", "Carry on"))
        gateway.answers(lambda: platform.says("bot", "Thanks"))

    def test_direct_chats_that_share_a_session_are_told_apart(self, gateway):
        gateway.model.delay = 1
        before = len(gateway.discord.posts)
        for name in ("bot", "bot2"):
            gateway.discord.says(name, "hello", discord.direct_room(name))
            wait_for(lambda name=name: gateway.discord.posts_in(discord.direct_room(name)))
        settles(gateway)
        assert len(gateway.discord.posts) == before + 2
        assert [usage(gateway, discord.direct_room(name))[0] for name in ("bot", "bot2")] == [1, 1]

    def test_a_broadcast_is_one_message_and_one_turn(self, gateway):
        for _ in range(2):
            gateway.answers(slack(gateway, "bot", "C1CAST"))
            settles(gateway)
        assert len(gateway.slack.posts_in("C1CAST")) > 4
        (pair,) = gateway.report("db", "inspect", "--conversation", "C1CAST")["pairs"]
        assert (pair["state"], usage(gateway, "C1CAST")[0]) == ("ok", 2)

    def test_an_echo_under_a_persons_id_is_cut(self, gateway):
        def echo(post):
            if post.room == "C1ECHO":
                gateway.mocks.loop.call_later(0.3, lambda: gateway.slack.says("person", post.text, "C1ECHO"))

        gateway.slack.on_post = echo
        gateway.answers(slack(gateway, "owner", "C1ECHO"))
        settles(gateway)
        assert len(gateway.slack.posts_in("C1ECHO")) == 3

    @pytest.mark.parametrize("mode", ["automatic", "blocks", "message_tool"])
    def test_a_loop_of_own_agents_ends_in_each_reply_mode(self, gateway, mode):
        blocks = {"blockStreamingDefault": "on", "blockStreamingChunk": {"minChars": 10, "maxChars": 60}}
        streaming = {
            "mode": "off",
            "block": {"enabled": mode == "blocks", "coalesce": {"minChars": 1, "maxChars": 60}},
        }
        gateway.patch(
            {"agents": {"defaults": blocks}, "channels": {"slack": {"streaming": streaming}}}
            | {
                "messages": {
                    "groupChat": {"visibleReplies": "message_tool" if mode == "message_tool" else "automatic"}
                }
            }
        )
        gateway.live()
        gateway.model.by_tool, gateway.model.paragraphs = mode == "message_tool", 2 if mode == "blocks" else 1
        room = f"C{mode[0].upper()}LOOP"
        for opening in ("Talk it over", "<@UALPHA> carry on"):
            before = usage(gateway, room)[0]
            gateway.answers(slack(gateway, "person", room, opening))
            settles(gateway)
            assert 2 * TURNS - 1 <= usage(gateway, room)[0] - before <= 4 * TURNS
            assert "stopped" in {
                each["state"] for each in gateway.report("db", "inspect", "--conversation", room)["pairs"]
            }

    def test_a_turn_cut_short_by_a_crash_does_not_resume_in_a_held_room(self, gateway):
        gateway.model.delay, calls = 60, gateway.model.calls
        for room in ("C1HELD", "C1FREE"):
            gateway.slack.says("bot", "hello", room)
        wait_for(lambda: gateway.model.calls == calls + 2)
        time.sleep(3)
        gateway.stop(signal.SIGKILL)
        gateway.model.delay = 0
        gateway.run("loopguard", "hold", "--conversation", "C1HELD")
        gateway.start()
        wait_for(lambda: gateway.model.calls > calls + 2, 120)
        time.sleep(3 * SILENCE)
        assert gateway.model.calls == calls + 3 and gateway.slack.posts_in("C1HELD") == []


class TestInstallation:
    LIMITS = block(maxEventsPerWindow=1, windowSeconds=900, cooldownSeconds=900)

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, gateway):
        gateway.configure({"slack": cls.LIMITS})
        config = gateway.config
        config["plugins"]["allow"] = ["slack"]
        (gateway.state / "slack.json5").write_text(json.dumps(config["channels"]["slack"]))
        config["channels"]["slack"] = {"$include": "slack.json5"}
        gateway.config_file.write_text(json.dumps(config))
        gateway.start()
        assert "allows 1 a window; the built-in guard, as a backstop, 11" in install(gateway, "--watch")
        gateway.live()
        gateway.answers(slack(gateway, "person", "C1WARM"))

    def built_in_budget(self, gateway):
        return json.loads((gateway.state / "slack.json5").read_text())["botLoopProtection"][
            "maxEventsPerWindow"
        ]

    def test_a_flood_that_trips_the_backstop_is_shown(self, gateway):
        for _ in range(13):
            gateway.slack.says("bot", "hello", "C1FLOOD")
            time.sleep(0.7)
        assert "OpenClaw's own cooldown" in told(gateway, "OpenClaw's own guard too")
        assert "OpenClaw's own cooldown" in gateway.run("loopguard", "release", "--bot", "UBOT").stdout
        assert "OpenClaw's own cooldown" in gateway.run("loopguard", "db", "inspect").stdout
        gateway.ignores(slack(gateway, "bot", "C1FLOOD"))

    def test_the_backstop_holds_while_the_child_is_out(self, gateway):
        first, person = gateway.live()["childPid"], slack(gateway, "person", "C1ROOM")
        os.kill(first, signal.SIGSTOP)
        gateway.answers(person)
        assert "No verdict" not in gateway.log
        wait_for(lambda: "The child is hung" in gateway.log)
        second = gateway.live()["childPid"]
        os.kill(second, signal.SIGKILL)
        wait_for(lambda: "The child exited (SIGKILL); restarting it" in gateway.log)
        assert gateway.live()["childPid"] not in (first, second)

        gateway.patch(overlay({}, python="/no/such/python"))
        wait_for(lambda: "The child could not be started" in gateway.log)
        assert "cannot run /no/such/python" in gateway.report("openclaw", "status")["problems"][0]
        for _ in range(11):
            gateway.answers(slack(gateway, "bot", "C1ROOM"))
        gateway.ignores(slack(gateway, "bot", "C1ROOM"))
        gateway.answers(person)
        install(gateway)
        assert gateway.live()["mode"] == "watch"

    def test_edits_apply_and_a_broken_one_does_not(self, gateway):
        gateway.patch(overlay({"slack": block(maxEventsPerWindow="many")}))
        assert "Keeping the last good settings" in gateway.log
        assert "must be a whole number" in gateway.report("openclaw", "status")["problems"][0]
        gateway.answers(slack(gateway, "bot", "C1EDIT"))
        gateway.vetoes(slack(gateway, "bot", "C1EDIT"))
        gateway.patch(overlay({"slack": block(maxEventsPerWindow=40)}))
        assert "trips first on slack" in gateway.live()["warnings"][0]
        gateway.patch(overlay({"slack": block(maxEventsPerWindow=2)}))
        assert "secret" not in "".join(line for line in gateway.log.splitlines() if "[loopguard]" in line)

    def test_the_operators_numbers_and_mode_survive_any_way_of_removing_it(self, gateway):
        gateway.patch(overlay({"slack": block(maxEventsPerWindow=2)}))
        remove = ("openclaw", "plugins", "uninstall", "loopguard", "--force")
        gateway.run(*remove)
        assert "Runaway rules: watch" in install(gateway)
        assert (self.built_in_budget(gateway), gateway.live()["warnings"]) == (12, [])
        gateway.run(*remove)
        gateway.run("loopguard", "openclaw", "uninstall", "--yes")
        assert self.built_in_budget(gateway) == 2
        assert "Runaway rules: enforce" in install(gateway, "--enforce")
        gateway.live()
        gateway.run("loopguard", "openclaw", "uninstall", "--yes")
        assert self.built_in_budget(gateway) == 2
        assert gateway.report("db", "inspect")["pairs"] and not gateway.report("openclaw", "status")["live"]

    def test_the_child_does_not_outlive_the_gateway(self, gateway):
        install(gateway)
        child = gateway.live()["childPid"]
        os.kill(int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGKILL)
        status = Path(f"/proc/{child}/status")
        assert wait_for(lambda: not status.exists() or "zombie" in status.read_text())
