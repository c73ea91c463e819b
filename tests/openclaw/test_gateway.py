"""End to end, in the real OpenClaw."""

import json
import os
import signal
import stat
import time
from pathlib import Path

import pytest

from tests.openclaw.gateway import Gateway, wait_for
from tests.openclaw.mocks import MATRIX_ROOM, TELEGRAM_CHAT

pytestmark = pytest.mark.gateway
OVERLAY = "plugins.entries.loopguard.config"


def block(**keys):
    return {"botLoopProtection": keys}


@pytest.fixture
def gateway(tmp_path):
    gateway = Gateway(tmp_path)
    yield gateway
    gateway.stop()
    gateway.mocks.shutdown()
    print(gateway.log)


def live(gateway):
    return wait_for(lambda: (found := gateway.report("openclaw", "status"))["live"] and found, 120)


def test_slack_cooldown_outlives_a_restart(gateway):
    room = block(maxEventsPerWindow=2, windowSeconds=30)
    gateway.configure({"defaults": block(cooldownSeconds=900), "slack": {"channels": {"C1ROOM": room}}})
    said = gateway.run("loopguard", "openclaw", "install", "--yes").stdout
    assert "allows 2 a window; the built-in guard, as a backstop, 12" in said
    assert "Runaway rules: watch" in said
    (backup,) = (gateway.state / "loopguard/backups").glob("*/openclaw.json")
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    gateway.start()
    assert live(gateway)["warnings"] == []

    bot, person = gateway.slack("C1ROOM", "UBOT7"), gateway.slack("C1ROOM", "UPERSON")
    gateway.answers(person)  # the first turn is slow, and must not eat into the window
    gateway.answers(bot)
    gateway.answers(bot)
    gateway.vetoes(bot)
    drained = time.monotonic() + 31
    gateway.vetoes(bot)
    assert gateway.log.count("Suppressing UBOT7 <-> account:default in slack/default/C1ROOM until") == 1
    assert "cooldown" in gateway.run("loopguard", "db", "inspect").stdout

    gateway.stop(signal.SIGKILL)
    assert gateway.run("loopguard", "openclaw", "status", check=False).returncode == 1
    gateway.start()
    time.sleep(max(drained - time.monotonic(), 0))
    gateway.vetoes(bot)
    gateway.answers(person)
    assert live(gateway)["lastDecisionMs"] > (time.time() - 60) * 1000
    gateway.run("loopguard", "release", "--bot", "UBOT7")
    gateway.answers(bot)


def test_telegram_and_matrix_are_covered(gateway):
    limits = block(maxEventsPerWindow=2, windowSeconds=600, cooldownSeconds=900)
    gateway.configure({"defaults": limits, "telegram": {}, "matrix": {}})
    gateway.run("loopguard", "openclaw", "install", "--yes")
    gateway.start()
    live(gateway)
    outside = json.dumps(block(botIds=["@outside:mock.test"]))
    gateway.run("openclaw", "config", "set", f"{OVERLAY}.channels.matrix", outside, "--strict-json")
    time.sleep(10)
    live(gateway)

    telegram, matrix = gateway.mocks.telegram_says, gateway.mocks.matrix_says
    bots = [lambda: telegram(7, "hi"), lambda: matrix("@two:mock.test", "hi")]
    bots.append(lambda: matrix("@outside:mock.test", "hi"))
    for bot in bots:
        gateway.answers(bot)
        gateway.answers(bot)
        gateway.vetoes(bot)
    admin = {"sender_chat": {"id": TELEGRAM_CHAT, "type": "supergroup", "title": "Group"}}
    for _ in range(3):
        gateway.answers(lambda: telegram(1087968824, "an admin", **admin))
        gateway.answers(lambda: matrix("@person:mock.test", "a person"))
    pairs = gateway.report("db", "inspect")["pairs"]
    assert sorted((each["conversationId"], each["bots"][0], each["state"]) for each in pairs) == [
        (MATRIX_ROOM, "@outside:mock.test", "cooldown"),
        (MATRIX_ROOM, "@two:mock.test", "cooldown"),
        (str(TELEGRAM_CHAT), "7", "cooldown"),
    ]

    gateway.stop(signal.SIGTERM)
    gateway.start()
    gateway.answers(lambda: matrix("@person:mock.test", "back again"))
    for bot in bots:
        gateway.vetoes(bot)


@pytest.mark.parametrize("channel", ["slack", "telegram", "matrix"])
def test_a_slow_loop_is_stopped_until_a_person_speaks(gateway, channel):
    gateway.configure({channel: {}})
    gateway.run("loopguard", "openclaw", "install", "--yes", "--enforce")
    gateway.start()
    live(gateway)

    def speak(text, is_bot=True):
        return {
            "slack": gateway.slack("C1ROOM", "UBOT7" if is_bot else "UPERSON", text),
            "telegram": lambda: gateway.mocks.telegram_says(7 if is_bot else 8, text, is_bot),
            "matrix": lambda: gateway.mocks.matrix_says(
                "@two:mock.test" if is_bot else "@person:mock.test", text
            ),
        }[channel]

    for turn in range(8):
        gateway.answers(speak(["Thanks!", "got it 👍", f"OK ({turn})"][turn % 3]))
        time.sleep(3.5)  # far under the pair budget
    gateway.vetoes(speak("thanks"))
    (pair,) = gateway.report("db", "inspect")["pairs"]
    assert (pair["state"], pair["reason"]) == ("stopped", "runaway_repeats")
    gateway.answers(speak("carry on", is_bot=False))
    gateway.answers(speak("thanks"))


def test_the_backstop_holds_while_the_child_is_out(gateway):
    limits = block(maxEventsPerWindow=1, windowSeconds=900, cooldownSeconds=900)
    gateway.configure({"slack": limits})
    gateway.start()
    gateway.run("loopguard", "openclaw", "install", "--yes")  # into a running gateway
    first = live(gateway)["childPid"]
    person = gateway.slack("C1ROOM", "UPERSON")
    gateway.answers(person)

    os.kill(first, signal.SIGSTOP)
    gateway.answers(person)
    assert "No verdict" not in gateway.log
    wait_for(lambda: "The child is hung" in gateway.log)
    second = live(gateway)["childPid"]
    os.kill(second, signal.SIGKILL)
    wait_for(lambda: "The child exited (SIGKILL); restarting it in 2 s" in gateway.log)
    assert live(gateway)["childPid"] not in (first, second)

    gateway.run("openclaw", "config", "set", f"{OVERLAY}.python", "/no/such/python")
    wait_for(lambda: "The child could not be started" in gateway.log)
    assert not gateway.report("openclaw", "status")["live"]
    bot = gateway.slack("C1ROOM", "UBOT7")
    for _ in range(11):
        gateway.answers(bot)
    gateway.ignores(bot)
    gateway.answers(person)

    gateway.run("loopguard", "openclaw", "install", "--yes")
    child = live(gateway)["childPid"]
    os.kill(int(Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[1]), signal.SIGKILL)
    status = Path(f"/proc/{child}/status")
    wait_for(lambda: not status.exists() or "zombie" in status.read_text())  # no orphan


def test_edits_apply_and_uninstall_hands_them_back(gateway):
    gateway.configure({"slack": block(maxEventsPerWindow=5, windowSeconds=900)})
    config = json.loads(gateway.config_file.read_text())
    config["plugins"]["allow"] = ["slack"]
    included = gateway.state / "slack.json5"
    included.write_text(json.dumps(config["channels"]["slack"]))
    config["channels"]["slack"] = {"$include": included.name}
    gateway.config_file.write_text(json.dumps(config))
    gateway.run("loopguard", "openclaw", "install", "--yes")
    gateway.start()
    live(gateway)

    def set_key(path, value):
        gateway.run("openclaw", "config", "set", path, json.dumps(value), "--strict-json")
        time.sleep(10)

    budget = f"{OVERLAY}.channels.slack.botLoopProtection.maxEventsPerWindow"
    set_key(budget, 1)
    set_key(budget, "many")
    assert "Keeping the last good settings" in gateway.log
    assert "must be a whole number" in gateway.report("openclaw", "status")["problems"][0]
    gateway.answers(gateway.slack("C1ROOM", "UBOT7"))
    gateway.vetoes(gateway.slack("C1ROOM", "UBOT7"))
    set_key(budget, 40)
    assert "trips first on slack" in live(gateway)["warnings"][0]
    assert "trips first on slack" in gateway.log
    set_key(budget, 2)

    gateway.run("loopguard", "openclaw", "uninstall", "--yes")
    assert json.loads(included.read_text())["botLoopProtection"] == {
        "maxEventsPerWindow": 2,
        "windowSeconds": 900,
    }
    assert gateway.report("db", "inspect")["pairs"]
    assert not gateway.report("openclaw", "status")["live"]
    gateway.stop(signal.SIGTERM)
    gateway.start()
    bot = gateway.slack("C2ROOM", "UBOT7")
    gateway.answers(bot)
    gateway.answers(bot)
    gateway.ignores(bot)

    gateway.run("loopguard", "openclaw", "install", "--yes")
    assert live(gateway)["warnings"] == []
    assert "secret" not in "".join(line for line in gateway.log.splitlines() if "[loopguard]" in line)
