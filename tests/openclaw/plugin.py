"""Stands in for the plugin, and talks to a real child process."""

import itertools
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from loopguard import Database
from loopguard.openclaw import folder, status
from tests.helpers import ROOT, block, overlay

MESSAGE = {"type": "message", "OriginatingChannel": "whatsapp", "ChatId": "group", "SenderId": "+15550100"}


class Plugin:
    def __init__(self, home):
        self.folder = home / ".openclaw/loopguard"
        self.config = home / ".openclaw/openclaw.json"
        shutil.copytree(folder.SHIPPED_PLUGIN, self.folder / "plugin")
        self.process, self.serial = None, itertools.count()

    def configure(self, sections=(), settings=(), **keys):
        settings = {"python": sys.executable, "db": str(self.folder / "loopguard.db")} | dict(settings)
        owner = {
            "commands": {"ownerAllowFrom": ["slack:UOWNER", "telegram:9"]},
            "channels": {"slack": {}, "telegram": {}},
        }
        self.config.write_text(
            json.dumps(overlay({"defaults": block(**keys)}, **settings) | owner | dict(sections))
        )

    def start(self, digest=None):
        arguments = ["-m", "loopguard.openclaw.child", self.folder, self.folder / "loopguard.db", self.config]
        arguments.append(digest or folder.plugin_digest())
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([sys.executable, *arguments], text=True, cwd=ROOT, **pipes)
        return json.loads(self.process.stdout.readline())

    def ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def ping(self):
        return self.ask({"type": "ping"})

    def vetoes(self, count, **fields):
        return [self.ask(MESSAGE | fields).get("veto") for _ in range(count)]

    def slack(self, sender="UBOT", room="C1", **fields):
        self.last_id = f"m{next(self.serial)}"
        message = {"type": "message", "OriginatingChannel": "slack", "ChatId": room, "SessionKey": room}
        message |= {"SenderId": sender, "SenderIsBot": "BOT" in sender, "SenderName": sender[1:].title()}
        message |= {"MessageSid": self.last_id, "ConversationLabel": f"#room{room[1:]}"}
        return self.ask(message | {"OriginatingTo": f"channel:{room}"} | fields)

    def run(self, session="C1", prompt="hello", trigger="user", sender=None, queued=None):
        """Returns the veto."""
        self.run_id = f"run{next(self.serial)}"
        request = {"type": "run", "runId": self.run_id, "sessionKey": session, "trigger": trigger}
        return self.ask(request | {"senderId": sender, "prompt": prompt, "queued": queued})["veto"]

    def report(self, kind, **fields):
        self.ask({"type": kind, "runId": self.run_id} | fields)

    def turns(self, most, sender="UBOT", room="C1"):
        for answered in range(most):
            if self.slack(sender, room)["veto"] or self.run(room, sender=sender):
                return answered
            self.report("post", cost=0.5)
        return most

    def command(self, text, room="C1", **fields):
        kind = "direct" if room.startswith("D") else "channel"
        self.slack("UOWNER", room, isCommand=True, ChatType=kind, **fields)
        where = {"channel": "slack", "accountId": fields.get("AccountId"), "to": f"channel:{room}"}
        return self.ask({"type": "command", "args": text} | where)["say"]

    def deliver(self, error=None):
        if post := self.ping().get("send"):
            self.ask({"type": "sent", "error": error})
        return post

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
