"""A real OpenClaw gateway against the mocks, with loopguard installed from a wheel.

`scripts/test --openclaw` prepares what this needs, and names it in the environment.
"""

import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

from tests.openclaw.mocks import MATRIX_ROOM, SIGNING_SECRET, Mocks

SILENCE = 4  # seconds without a reply that count as none; a mocked turn takes well under one


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def channel_configs(url):
    matrix = {"homeserver": url, "network": {"dangerouslyAllowPrivateNetwork": True}}
    return {
        "slack": {
            "mode": "http",
            "botToken": "xoxb-secret-token",
            "signingSecret": SIGNING_SECRET,
            "allowBots": True,
            "allowFrom": ["UPERSON"],
            "groupPolicy": "open",
            "requireMention": False,
        },
        "telegram": {
            "botToken": "4242:secret-token",
            "apiRoot": f"{url}/telegram",
            "groupPolicy": "open",
            "groups": {"*": {"requireMention": False}},
        },
        "matrix": {
            "allowBots": True,
            "groupPolicy": "open",
            "defaultAccount": "one",
            "groups": {MATRIX_ROOM: {"requireMention": False}},
            "accounts": {
                name: matrix | {"userId": f"@{name}:mock.test", "accessToken": f"token-{name}"}
                for name in ("one", "two")
            },
        },
    }


class Gateway:
    def __init__(self, home):
        self.home, self.state = home, home / "state"
        self.mocks = Mocks()
        self.process = None
        self.log_file = home / "gateway.log"
        self.config_file = self.state / "openclaw.json"
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.tools = Path(os.environ["LOOPGUARD_TEST_OPENCLAW"])
        folders = ("venv/bin", "node/bin", "openclaw/node_modules/.bin")
        self.env = {
            "PATH": os.pathsep.join([*(str(self.tools / each) for each in folders), os.environ["PATH"]]),
            "HOME": str(home),
            "TMPDIR": str(home),
            "OPENCLAW_STATE_DIR": str(self.state),
            "SLACK_API_URL": f"{self.mocks.url}/slack/",
            "NODE_COMPILE_CACHE": str(self.tools / "compile-cache"),
            "NO_COLOR": "1",
        }

    def configure(self, channels):
        """Start from the prepared state, which has the Slack and Matrix plugins; merge `channels` in."""
        subprocess.run(["cp", "-a", self.tools / "state", self.state], check=True)
        known = channel_configs(self.mocks.url)
        config = json.loads(self.config_file.read_text())
        model = {"baseUrl": f"{self.mocks.url}/model/v1", "apiKey": "key", "api": "openai-completions"}
        config |= {
            "gateway": {
                "mode": "local",
                "bind": "loopback",
                "port": self.port,
                "auth": {"mode": "token", "token": "t0"},
            },
            "update": {"checkOnStart": False},
            "telemetry": {"enabled": False},
            "discovery": {"mdns": {"mode": "off"}},
            "cron": {"enabled": False},
            "logging": {"file": str(self.home / "openclaw.log")},
            "models": {
                "catalogRefresh": {"enabled": False},
                "providers": {"mock": model | {"models": [{"id": "m", "name": "m"}]}},
            },
            "agents": {"defaults": {"model": {"primary": "mock/m"}, "heartbeat": {"every": "0m"}}},
            "channels": {name: known.get(name, {}) | more for name, more in channels.items()},
        }
        config["plugins"]["slots"] = {"memory": "none"}
        self.config_file.write_text(json.dumps(config, indent=1))

    def run(self, *command, check=True):
        done = subprocess.run(
            command, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=300
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def report(self, *command):
        return json.loads(self.run("loopguard", *command, "--json", check=False).stdout)

    def start(self):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                ["openclaw", "gateway", "run"],
                env=self.env,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(self._is_ready, 240)

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/readyz", timeout=5):
                return True
        except OSError:
            return False

    def stop(self, how=signal.SIGKILL):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, how)
            self.process.wait(120)

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def slack(self, conversation, sender, text="hello"):
        return lambda: self.mocks.slack_says(self.port, conversation, sender, text)

    def answers(self, say):
        before = len(self.mocks.replies)
        say()
        wait_for(lambda: len(self.mocks.replies) > before, 90)
        time.sleep(0.5)  # lets the turn end, so that the next message is not merged into it

    def ignores(self, say):
        """Neither a model call nor a reply follows."""
        before = len(self.mocks.replies), len(self.mocks.model_calls)
        say()
        time.sleep(SILENCE)
        assert (len(self.mocks.replies), len(self.mocks.model_calls)) == before

    def vetoes(self, say):
        """loopguard, and not something before it, suppresses the message."""

        def suppressed():
            return sum(entry["suppressed"] for entry in self.report("db", "history")["history"])

        before = suppressed()
        self.ignores(lambda: (say(), wait_for(lambda: suppressed() == before + 1)))
