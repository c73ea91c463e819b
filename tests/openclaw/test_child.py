"""The child and `status`, with the tests standing in for the plugin."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopguard.openclaw import status
from tests.helpers import ROOT, T0, block, loopguard, overlay

MESSAGE = {"type": "message", "OriginatingChannel": "whatsapp", "ChatId": "group", "SenderId": "+15550100"}


class Plugin:
    def __init__(self, home):
        self.folder = home / ".openclaw/loopguard"
        self.config = home / ".openclaw/openclaw.json"
        self.folder.mkdir(parents=True)
        self.process = None

    def configure(self, **keys):
        settings = {"python": sys.executable, "db": str(self.folder / "loopguard.db")}
        self.config.write_text(json.dumps(overlay({"defaults": block(**keys)}, **settings)))

    def start(self):
        arguments = ["-m", "loopguard.openclaw.child", self.folder, self.folder / "loopguard.db", self.config]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([sys.executable, *arguments], text=True, cwd=ROOT, **pipes)
        return json.loads(self.process.stdout.readline())

    def ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def vetoes(self, count, **fields):
        return [self.ask(MESSAGE | fields)["veto"] for _ in range(count)]

    def status(self):
        with ThreadPoolExecutor() as pool:
            asked = pool.submit(status)
            while not asked.done():
                self.ask({"type": "ping"})
        return asked.result()

    def stop(self):
        """Returns its log."""
        log = self.process.communicate()[1]
        assert self.process.returncode == 0
        return log


@pytest.fixture
def plugin(home):
    plugin = Plugin(home)
    plugin.configure(maxEventsPerWindow=1)
    yield plugin
    if plugin.process and plugin.process.returncode is None:
        plugin.stop()


def test_who_is_a_bot(plugin):
    plugin.start()
    assert plugin.vetoes(2) == [None, None]
    assert plugin.vetoes(2, SenderIsBot=True) == [None, "budget_exceeded"]
    assert plugin.vetoes(2, OriginatingChannel="telegram", SenderId="1087968824", SenderIsBot=True) == [
        None,
        None,
    ]
    assert plugin.vetoes(2, SenderIsBot=True, InputProvenance={"kind": "internal_system"}) == [None, None]
    assert plugin.stop().count("Suppressing +15550100 in group") == 1


def test_edits_apply_and_a_broken_one_keeps_the_last_good_settings_across_restarts(plugin):
    assert plugin.start()["senders"]["bots"] == {}
    plugin.configure(maxEventsPerWindow=1, botIds=["+15550100"])
    assert plugin.ask({"type": "ping"})["senders"]["bots"] == {"*": ["+15550100"]}
    plugin.config.write_text("{token: 'SECRET', oops")
    assert plugin.ask({"type": "ping"}) == plugin.ask({"type": "ping"}) == {}
    assert plugin.vetoes(2) == [None, "budget_exceeded"]
    found = plugin.status()
    assert (found.live, found.child_pid) == (False, plugin.process.pid) and "broken" in found.problems[0]
    log = plugin.stop()
    assert log.count("Keeping the last good settings") == 1 and "SECRET" not in log
    plugin.start()
    assert plugin.vetoes(2, ChatId="other") == [None, "budget_exceeded"]


def test_our_replies_find_their_conversation(plugin):
    plugin.configure(runaway={"mode": "enforce", "maxTurns": 2, "quietSeconds": 10**10})
    plugin.start()
    sent = {
        "type": "sent",
        "success": True,
        "channelId": "whatsapp",
        "to": "spelt:otherwise",
        "sessionKey": "s",
    }
    vetoes = []
    for turn in range(3):
        vetoes += plugin.vetoes(1, SenderIsBot=True, SessionKey="s", Timestamp=T0 * 2 + turn * 9000)
        plugin.ask(sent)
    assert vetoes == [None, None, "runaway_turns"]


def test_status_needs_a_child_that_answers_and_a_database_that_works(plugin):
    assert not status(0.1).live
    plugin.start()
    assert plugin.status().last_decision_ms is None
    plugin.vetoes(1, SenderIsBot=True)
    found = plugin.status()
    assert found.live and found.last_decision_ms
    (plugin.folder / "loopguard.db").unlink()
    assert plugin.vetoes(3, SenderIsBot=True) == [None] * 3
    assert not plugin.status().database_healthy
    assert plugin.stop().count("passing unjudged") == 1


def test_commands_explain_a_missing_openclaw(plugin, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert "no `openclaw` on PATH" in loopguard("openclaw", "install", "--yes", status=1).stderr
    plugin.config.write_text("{}")
    assert "not installed" in loopguard("openclaw", "status", status=1).stdout
