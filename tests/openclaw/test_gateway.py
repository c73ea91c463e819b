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
from tests.mocks import discord, matrix
from tests.mocks.model import COST_OF_A_CALL, Tool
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
            commands={
                "ownerAllowFrom": [
                    "slack:UOWNER",
                    "telegram:9",
                    f"discord:{discord.IDS['owner']}",
                    "matrix:@owner:mock.test",
                ]
            },
        )
        assert "typingIndicator: none" in install(gateway)
        limits = {
            "defaults": block(runaway={"maxTurns": TURNS, "quietSeconds": 3600}),
            "slack": {"channels": {"C1CAST": block(maxEventsPerWindow=2, runaway={"maxTurns": 99})}},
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
        assert f"at a cost of ${TURNS * COST_OF_A_CALL}" in notice
        calls = gateway.model.calls
        gateway.slack.says("owner", re.search(r"/loopguard release n\d+", notice)[0], "DOWNER")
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
        assert (gateway.model.calls, len(gateway.slack.posts_in("C2LOOP"))) == (calls, 2)

    @pytest.mark.parametrize("channel", ["telegram", "discord", "matrix"])
    def test_a_command_works_on_other_channels_too_and_after_a_mention(self, gateway, channel):
        platform, calls = getattr(gateway, channel), gateway.model.calls
        mention, fields = {
            "telegram": ("@us_bot", {}),
            "discord": (
                f"<@{discord.IDS['us']}>",
                {"mentions": [discord.user("us") | {"global_name": "Ops Helper"}]},
            ),
            "matrix": ("one:", matrix.MENTION),
        }[channel]
        gateway.ignores(lambda: platform.says("bot", "/loopguard hold"))
        (answer,) = gateway.answers(lambda: platform.says("owner", "/loopguard status"))
        assert "Nothing is stopped" in answer.text
        (answer,) = gateway.answers(lambda: platform.says("owner", f"{mention} /loopguard hold", **fields))
        assert "Holding" in answer.text and gateway.model.calls == calls

    def test_a_sentence_about_a_command_is_no_command(self, gateway):
        text, calls = f"<@{discord.IDS['us']}> what does /loopguard hold do?", gateway.model.calls
        gateway.answers(lambda: gateway.discord.says("owner", text, mentions=[discord.user("us")]))
        assert gateway.model.calls == calls + 1

    def test_the_command_is_in_the_menus(self, gateway):
        assert "loopguard" in json.dumps(gateway.discord.menu) and "loopguard" in json.dumps(
            gateway.telegram.menu
        )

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

    def test_a_broadcast_is_one_message_and_each_of_its_runs_counts(self, gateway):
        for _ in range(2):
            gateway.answers(slack(gateway, "bot", "C1CAST"))
            settles(gateway)
        assert len(gateway.slack.posts_in("C1CAST")) > 4
        (pair,) = gateway.report("db", "inspect", "--conversation", "C1CAST")["pairs"]
        runs = sum("c1cast" in call.session for call in gateway.model.log)
        assert (pair["state"], usage(gateway, "C1CAST")) == ("ok", (runs, round(runs * COST_OF_A_CALL, 6)))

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


class TestRuns:
    """This also pins the starts of OpenClaw's own prompts, by which the child tells what caused a run."""

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def started(cls, gateway):
        defaults = {
            "model": {"primary": "mock/m"},
            "heartbeat": {"every": "0m"},
            "silentReply": {"group": "allow"},
        }
        agents = {"entries": {"main": {"default": True}, "b": {}}, "defaults": defaults}
        gateway.configure({"slack": {}}, agents=agents, cron={"enabled": True})
        install(gateway)
        gateway.patch(overlay({"agents": block(runaway={"maxTurns": TURNS, "quietSeconds": 3600})}))
        gateway.start()
        gateway.live()
        gateway.answers(slack(gateway, "person", "C1WARM"))

    @pytest.fixture(autouse=True)
    def afresh(self, gateway):
        gateway.model.script, gateway.model.delay = lambda call: None, 0
        settles(gateway)
        gateway.run("loopguard", "release", "--all")
        gateway.model.log.clear()

    def runs(self, gateway, words=""):
        return sum(words in call.text and not call.has_used_tool for call in gateway.model.log)

    def burst(self, gateway, room, senders, mode):
        gateway.answers(slack(gateway, "owner", room, f"/queue {mode}"))
        gateway.model.delay = 2
        for number, sender in enumerate(senders):
            gateway.slack.says(sender, f"Item {number} from {sender}", room)
            time.sleep(0.3)

    def test_a_test_notice_arrives(self, gateway):
        assert (
            "arrived.\nA command in reply would be heard"
            in gateway.run("loopguard", "openclaw", "test").stdout
        )
        told(gateway, "This is a test")

    @pytest.mark.parametrize(
        "answer",
        ["NO_REPLY", Tool("message", {"action": "react", "emoji": "eyes"})],
        ids=["silence", "reaction"],
    )
    def test_a_run_that_posts_nothing_counts_with_its_cost(self, gateway, answer):
        room = f"C{len(answer)}QUIET"
        gateway.model.script = lambda call: "NO_REPLY" if call.has_used_tool else answer
        for _ in range(2):
            gateway.slack.says("bot", "hello", room)
            settles(gateway)
        assert usage(gateway, room) == (2, round(gateway.model.calls * COST_OF_A_CALL, 6))

    @pytest.mark.parametrize("mode", ["followup", "collect", "steer", "interrupt"])
    def test_usage_is_the_models_own_count_in_each_queue_mode(self, gateway, mode):
        room = f"C1{mode.upper()}"
        self.burst(gateway, room, ["bot"] * 6, mode)
        wait_for(lambda: usage(gateway, room)[1])  # until a run has ended, the model may not have been called
        settles(gateway)
        runs, cost = usage(gateway, room)
        if mode == "interrupt":  # a run that is cut short reports no usage, and may not reach the model
            assert gateway.model.calls <= runs <= 6 and cost >= COST_OF_A_CALL
        else:
            assert (runs, cost) == (gateway.model.calls, round(gateway.model.calls * COST_OF_A_CALL, 6))

    def test_a_bot_that_keeps_one_run_going_is_counted_before_that_run_ends(self, gateway):
        gateway.answers(slack(gateway, "owner", "C1BUSY", "/queue steer"))
        gateway.model.delay = 2
        for number in range(8):
            gateway.slack.says("bot", f"Item {number} of many", "C1BUSY")
            time.sleep(1.5)
        assert usage(gateway, "C1BUSY")[0] >= 3
        settles(gateway)
        assert usage(gateway, "C1BUSY") == (
            gateway.model.calls,
            round(gateway.model.calls * COST_OF_A_CALL, 6),
        )

    def test_a_hold_vetoes_a_bots_queued_runs_but_not_a_persons(self, gateway):
        self.burst(gateway, "C1QUEUE", ["bot"] * 9 + ["person"], "followup")
        gateway.run("loopguard", "hold", "--conversation", "C1QUEUE")
        before = gateway.model.calls
        settles(gateway)
        assert gateway.model.calls <= before + 2 < 9 and "from person" in gateway.model.log[-1].text
        assert not [post for post in gateway.slack.posts_in("C1QUEUE") if "try again" in post.text]

    def test_two_agents_that_send_to_each_other_are_stopped_until_a_person_speaks(self, gateway):
        def send(call):
            other = "agent:main:slack:channel:c1send" if "agent:b" in call.session else "agent:b:main"
            if not call.has_used_tool and "announce step" not in call.text:
                return Tool("sessions_send", {"sessionKey": other, "message": "go on", "timeoutSeconds": 0})

        gateway.model.script = send
        for rounds in (1, 2):
            gateway.answers(slack(gateway, "person", "C1SEND"))
            settles(gateway), settles(gateway)
            turns = usage(gateway, "agent:main:slack:channel:c1send")[0]
            assert (
                turns == self.runs(gateway) - rounds
                and (rounds - 1) * 2 * TURNS + TURNS <= turns <= rounds * 2 * TURNS
            )
        assert "write to the agent in that session" in told(gateway, "c1send on agents for 10m")

    def test_an_agent_that_spawns_on_each_result_is_stopped_and_the_child_is_named(self, gateway):
        spawn = Tool("sessions_spawn", {"task": "look into it"})
        gateway.model.script = lambda call: (
            None if call.has_used_tool or ":subagent:" in call.session else spawn
        )
        gateway.answers(slack(gateway, "person", "C1SPAWN"))
        notice = told(gateway, "was not given to its parent", 120)
        settles(gateway)
        children = [call.session for call in gateway.model.log if ":subagent:" in call.session]
        assert len(children) == TURNS + 1 and children[-1] in notice
        calls_of_the_chain = gateway.model.calls - 2  # the person's own run made two
        assert usage(gateway, "agent:main:slack:channel:c1spawn") == (
            TURNS,
            round(calls_of_the_chain * COST_OF_A_CALL, 6),
        )

    def test_an_agent_that_starts_a_command_whenever_one_ends_is_stopped(self, gateway):
        command = Tool("exec", {"command": "sleep 2; echo done", "background": True})
        gateway.model.script = lambda call: None if call.has_used_tool else command
        gateway.answers(slack(gateway, "person", "C1EXEC"))
        told(gateway, "Stopped commands in agent:main:slack:channel:c1exec", 300)
        assert self.runs(gateway) == TURNS + 1

    def test_a_hold_on_agents_vetoes_no_person_and_no_cron_job(self, gateway):
        gateway.run("loopguard", "hold", "--channel", "agents")
        lookalike = (
            "[Inter-session message] sourceSession=agent:main:slack:channel:c1warm sourceTool=sessions_send"
        )
        gateway.answers(slack(gateway, "person", "C1TYPED", lookalike))
        gateway.run("openclaw", "agent", "--agent", "main", "--message", "from the command line")
        add = ("cron", "add", "--name", "job", "--at", "2s", "--session", "isolated", "--no-deliver")
        gateway.run("openclaw", *add, "--message", "from a cron job")
        wait_for(lambda: self.runs(gateway, "from a cron job"))
        assert self.runs(gateway, "from the command line") == 1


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
        assert "defaults" not in gateway.config["channels"]
        assert gateway.report("db", "inspect")["pairs"] and not gateway.report("openclaw", "status")["live"]

    def test_the_child_does_not_outlive_the_gateway(self, gateway):
        install(gateway)
        child = gateway.live()["childPid"]
        os.kill(int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGKILL)
        status = Path(f"/proc/{child}/status")
        assert wait_for(lambda: not status.exists() or "zombie" in status.read_text())
