import json
import os
import pty
import select
import signal
import subprocess
from functools import partial

import click
import pytest
from click.testing import CliRunner

from loopguard import __version__
from loopguard.cli import main
from tests.helpers import LINE, ROOT, T0, block, bot, command, loopguard, ours, person, reasons

HOSTILE = "[red]:smile:\x1b[2J\n"


@pytest.fixture
def run(db, monkeypatch):
    monkeypatch.setenv("LOOPGUARD_DB", str(db))

    def runner(*arguments, status=0, **options):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return runner


def commands(group, path=()):
    yield path
    for name, each in getattr(group, "commands", {}).items():
        yield from commands(each, (*path, name))


@pytest.mark.parametrize("path", list(commands(main)), ids=" ".join)
def test_every_help_has_an_example(path, run):
    assert "Example" in run(*path, "--help")


def test_inspect_with_no_file_and_no_activity(run, db):
    assert "no database" in run("db", "inspect", status=1)
    assert not db.parent.exists()
    assert "was created" in run("db", "upgrade")
    assert "already" in run("db", "upgrade")
    before = {file: file.stat().st_mtime_ns for file in db.parent.iterdir()}
    assert run("db", "inspect") == "No bot activity.\n"
    assert run("db", "inspect", "--json") == {"pairs": [], "holds": []}
    assert {file: file.stat().st_mtime_ns for file in db.parent.iterdir()} == before


def test_inspect_and_history(run, open_guard, clock):
    guard = open_guard(maxEventsPerWindow=9, cooldownSeconds=600, runaway={"mode": "watch", "maxTurns": 8})
    reasons(guard, [bot(sender_id="B8")] + [bot(sender_id=HOSTILE)] * 11)
    reasons(
        guard,
        [
            each(10 * n - 95, conversation_id="C2", sender_name=HOSTILE)
            for n in range(9)
            for each in (bot, ours)
        ],
    )
    clock.tick(5)
    table = run("db", "inspect")
    assert table.index("cooldown") < table.index("would stop") < table.index("B8")
    assert all(each in table for each in ("9m55s", "1/9", "8/8 turns", "3 pairs, 1 suppressed", "To enforce"))
    assert "B8" not in run("db", "inspect", "--limit", 1)
    (pair,) = run("db", "inspect", "--bot", HOSTILE, "--json")["pairs"]
    assert (pair["conversationId"], pair["reason"], pair["untilMs"]) == (
        "C1",
        "budget_exceeded",
        T0 + 600_000,
    )
    history = run("db", "history", "--since", "1d")
    assert "over 9 in 1m" in history and "To enforce" in history
    assert [each["suppressed"] for each in run("db", "history", "--json")["history"]] == [1, 0, 2]
    for output in (table, history, run("hold", "--bot", HOSTILE), run("release", "--bot", HOSTILE)):
        assert r"[red]:smile:\x1b[2J\n" in output and "\x1b" not in output


def test_hold_and_release_reach_a_running_guard(run, open_guard, clock):
    guard = open_guard(maxEventsPerWindow=1)
    reasons(guard, [bot()] * 2)
    assert "--all" in run("hold", status=2) and "--all" in run("release", status=2)
    assert "not a duration" in run("hold", "--all", "--for", "2", status=2)
    assert run("hold", "--channel", "slack", "--for", "1h30m") == "Holding channel slack for 1h30m.\n"
    assert guard.check(bot(sender_id="new")).reason == "held"
    assert "Suppressed so far: 1." in run("db", "inspect")
    said = run("release", "--bot", "B7")
    assert "Refilled 1 pair; lifted 1 suppression" in said and "hold on channel slack still applies" in said
    assert run("release", "--all") == "Ended the hold on channel slack.\n"
    assert "Nothing to release" in run("release", "--all")
    assert guard.check(bot()).should_reply


def test_hold_on_a_wrong_path_creates_nothing(run, db):
    assert "no database" in run("hold", "--all", status=1)
    assert not db.parent.exists()


def test_mark_and_usage(run, talk):
    chat = talk()
    assert (run("mark"), run("db", "usage")) == ("No marks.\n", "No bot was answered in the last 24 hours.\n")
    chat.says(person)
    assert "taken for a person" in run("hold", "--bot", "U1") and run("release", "--all")
    assert "--channel" in run("mark", "U1", "bot", status=2)
    assert run("mark", "U1", "bot", "--channel", "slack") == run("mark") == "U1 on slack counts as a bot.\n"
    chat.turns(3, reply={"cost": 0.5}, make=person, sender_name=HOSTILE)
    table = run("db", "usage")
    assert "3 turns in the last 24 hours, at a cost of 1.50" in table and r"[red]:smile:\x1b[2J U1" in table
    assert run("db", "usage", "--bot", "U1", "--json")["usage"][0]["turns"] == 3
    assert run("mark", "U1", "clear", "--channel", "slack", "--json") == {"marks": []}


def test_upkeep(run, open_guard, tmp_path):
    open_guard().check(bot())
    copy = tmp_path / "copy.db"
    run("db", "backup", copy)
    assert "never overwrites" in run("db", "backup", copy, status=1)
    assert run("db", "prune", "--json")["rows"] == 0
    assert "is sound" in run("db", "verify", "--db", copy)
    os.truncate(copy, 9000)
    assert "corrupt" in run("db", "verify", "--db", copy, "--json", status=1)["problems"][0]


def test_config_commands(run, tmp_path):
    assert "built-in settings" in run("config", "check")
    file = tmp_path / "c.json"
    file.write_text(
        json.dumps(
            {"channels": {"slack": {"botToken": "SECRET", "channels": {"C1": block(windowSeconds=5)}}}}
        )
    )
    assert run("config", "check", "--config", file, "--json") == {
        "valid": True,
        "files": [str(file)],
        "warnings": [],
    }
    lines = run(
        "config", "explain", "--config", file, "--channel", "slack", "--conversation", "C1"
    ).splitlines()
    assert lines[1].split() == ["maxEventsPerWindow", "20", "built-in"]
    assert lines[2].split() == [
        "windowSeconds",
        "5",
        "channels.slack.channels.C1.botLoopProtection.windowSeconds",
    ]
    file.write_text("{channels: {defaults: {botLoopProtection: {enable: true}}}}")
    assert "Did you mean enabled?" in run("config", "check", "--config", file, status=1)


def test_replay(run, db):
    lines = [LINE | {"timestampMs": T0 + n * 1000} for n in range(30)]
    text = "".join(json.dumps(each) + "\n" for each in lines)
    said = run("replay", "-", input=text)
    assert "20 admitted, 10 suppressed" in said and "maxEventsPerWindow 30" in said and "xxx" in said
    assert "1 notice." in said and "Suppressing B7 in C1" in said
    assert run("replay", "-", "--json", input=text)["pairs"][0]["smallestBudget"] == 30
    assert "oldest first" in run("replay", "-", input="\n".join(text.splitlines()[::-1]))
    for whole in (json.dumps(lines), json.dumps(lines, indent=1)):
        (message,) = run("replay", "-", input=whole, status=1).splitlines()
        assert "line 1" in message and "one JSON object a line" in message
    assert not db.parent.exists()


def test_watch_follows_a_running_guard_in_a_terminal(open_guard, db):
    guard = open_guard(maxEventsPerWindow=1)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "80", "NO_COLOR": "1"}
    arguments = command("db", "inspect", "--watch", "--db", db)
    # A run started with `&` ignores Ctrl-C, and so would its children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(arguments, stdout=terminal, env=environment, cwd=ROOT, preexec_fn=heed) as watcher:
        shown = b""
        try:
            for wanted in (b"No bot activity", b"1 suppressed"):
                while wanted not in shown:
                    assert select.select([screen], [], [], 60)[0]
                    shown += os.read(screen, 4096)
                reasons(guard, [bot(sender_id="@" + "long" * 30)] * 2)
            watcher.send_signal(signal.SIGINT)
            watcher.wait(60)
        finally:
            watcher.kill()
    os.close(screen), os.close(terminal)
    assert watcher.returncode == 0 and b"[31m" not in shown and b"1/1 in 1m" in shown
    assert max(map(len, click.unstyle(shown.decode()).splitlines())) <= 80


def test_the_default_database_is_openclaws_or_its_profiles_or_else_a_python_bots(home):
    def made_by(*arguments):
        done = subprocess.run(command("db", "upgrade", *arguments), cwd=home, capture_output=True, text=True)
        return done.stdout.split()[0].removeprefix(str(home)), done.stderr

    assert "--db" in loopguard("db", "inspect", status=1).stderr
    assert made_by("--profile", "work") == ("/.openclaw-work/loopguard/loopguard.db", "")
    made_by("--db", "loopguard.db")
    assert made_by() == ("/loopguard.db", f"Using {home}/loopguard.db\n")
    made_by("--db", ".openclaw/loopguard/loopguard.db")
    assert made_by() == ("/.openclaw/loopguard/loopguard.db", "")


def test_the_version_is_printed(run):
    assert __version__ in run("--version")
