import json
import signal
import subprocess
import time

import pytest

from tests.helpers import LINE, ROOT, T0, command, config_with, loopguard
from tests.payloads import SELF_IDS, payloads


def answers(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_one_line_out_for_each_line_in(db):
    lines = [LINE | {"id": 7}, "", "nonsense", {"id": "x"}, LINE | {"senderId": "B1"}]
    first, bad, incomplete, own = answers(loopguard("check", "--db", db, lines=lines, status=1))
    assert first == {"id": 7, "shouldReply": True, "suppressed": False, "reason": "within_budget"} | {
        "remaining": 19,
        "cooldownUntilMs": None,
        "tripped": False,
        "notice": None,
    }
    assert (set(bad), bad["line"]) == ({"error", "line"}, 3)
    assert (incomplete["id"], incomplete["line"]) == ("x", 4)
    assert (own["shouldReply"], own["reason"], own["remaining"]) == (False, "own_message", None)


def test_pretty_printed_json_is_answered_line_by_line(db):
    lines = json.dumps([LINE], indent=2).splitlines()
    found = answers(loopguard("check", "--db", db, lines=lines, status=1))
    assert len(found) == len(lines) and all("one JSON object a line" in each["error"] for each in found)


def test_what_is_not_a_message(db):
    done = loopguard("check", "--db", db, "--from", "slack", "--self-id", "B1", lines=[{"type": "hello"}])
    assert done.stdout == (
        '{"shouldReply":false,"suppressed":false,"reason":"not_a_message",'
        '"remaining":null,"cooldownUntilMs":null,"tripped":false,"notice":null}\n'
    )


@pytest.mark.parametrize("platform", SELF_IDS)
def test_native_payloads_trip_and_the_cooldown_outlives_kill_9(platform, home):
    (home / ".openclaw").mkdir()
    (home / ".openclaw/openclaw.json").write_text(
        json.dumps(config_with(maxEventsPerWindow=2, cooldownSeconds=900))
    )
    arguments = [
        "check",
        "--from",
        platform,
        "--self-id",
        SELF_IDS[platform],
        "--bot-id",
        "@helper:example.org",
    ]
    now = int(time.time() * 1000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command(*arguments), text=True, cwd=ROOT, **pipes) as child:
        for number in (1, 2, 3):
            print(json.dumps(payloads(number, now)[platform]), file=child.stdin, flush=True)
            assert json.loads(child.stdout.readline())["tripped"] == (number == 3)
        child.send_signal(signal.SIGKILL)
    (verdict,) = answers(loopguard(*arguments, lines=[payloads(4, now + 120_000)[platform]]))
    assert verdict["reason"] == "cooldown"
    assert (home / ".openclaw/loopguard/loopguard.db").exists()


@pytest.mark.parametrize(
    "arguments", [["--from", "slack"], ["--self-id", "B1"], ["--from", "slack", "--self-id", ""]]
)
def test_native_options_go_together(arguments, db):
    assert "self" in loopguard("check", "--db", db, *arguments, status=2).stderr
    assert not db.exists()


def test_a_config_that_is_named_must_exist(db):
    assert "cannot be read" in loopguard("check", "--db", db, "--config", "absent.json", status=1).stderr


def test_a_huge_line_is_refused_under_a_memory_cap(db, tmp_path):
    file = tmp_path / "huge.jsonl"
    with file.open("w") as out:
        out.seek(600_000_000)  # sparse
        out.write("\n" + json.dumps(LINE | {"timestampMs": T0}))
    capped = ["sh", "-c", 'ulimit -v 400000; exec "$@"', "sh", *command("check", file, "--db", db)]
    refusal, verdict = answers(subprocess.run(capped, capture_output=True, text=True, cwd=ROOT))
    assert "longer than" in refusal["error"] and verdict["shouldReply"]


def test_replies_names_and_notices_on_the_stream(db, tmp_path):
    (config := tmp_path / "bare.json5").write_text("{runaway: {maxTurns: 1}}")
    theirs = LINE | {"eventId": "e", "senderName": "Beta", "conversationName": "#ops", "threadId": "t"}
    reply = LINE | {"senderId": "B1", "replyTo": "e", "cost": 0.5}
    found = answers(loopguard("check", "--db", db, "--config", config, lines=[theirs, reply, theirs, theirs]))
    assert [each["notice"] and each["notice"]["kind"] for each in found] == [None, "warning", "stop", None]
    stop = found[2]["notice"]
    assert (stop["botName"], stop["cost"], stop["untilMs"]) == ("Beta", 0.5, found[2]["cooldownUntilMs"])
