"""A real OpenClaw gateway against the mocks, with loopguard installed from a wheel.

`scripts/test --openclaw` prepares what this needs, and names it in the environment.
"""

import json
import os
import signal
import subprocess
import time
import urllib.request
from pathlib import Path

from tests.mocks import discord, feishu, googlechat, matrix, model, slack, telegram
from tests.mocks.proxy import Proxy
from tests.mocks.server import Server, free_port, wait_for

SILENCE = 4  # seconds without a reply that count as none; a mocked turn takes well under one
_OPEN = {"allowBots": True, "groupPolicy": "open"}


class Gateway:
    """On Slack it has two accounts, alpha and beta. Beta hears only rooms with LOOP in their id."""

    def __init__(self, home):
        self.home, self.state = home, home / "state"
        self.slack, self.telegram, self.matrix = slack.Slack(), telegram.Telegram(), matrix.Matrix()
        self.discord, self.googlechat, self.feishu = (
            discord.Discord(),
            googlechat.GoogleChat(),
            feishu.Feishu(),
        )
        self.platforms = (self.slack, self.telegram, self.matrix, self.discord, self.googlechat, self.feishu)
        self.model = model.Model()
        self.mocks = Server(*self.platforms, self.model)
        self.proxy = Proxy(self.mocks, (*googlechat.HOSTS, feishu.HOST), home / "authority.pem")
        self.process = None
        self.log_file = home / "gateway.log"
        self.config_file = self.state / "openclaw.json"
        self.port, self.feishu_port = free_port(), free_port()
        self.slack.webhooks = {
            name: f"http://127.0.0.1:{self.port}/slack/{name}" for name in ("alpha", "beta")
        }
        self.slack.hears = lambda account, room: account == "alpha" or "LOOP" in room
        self.googlechat.webhook = f"http://127.0.0.1:{self.port}/googlechat"
        self.feishu.webhook = f"http://127.0.0.1:{self.feishu_port}/feishu/events"
        self.tools = Path(os.environ["LOOPGUARD_TEST_OPENCLAW"])
        folders = ("venv/bin", "node/bin", "openclaw/node_modules/.bin")
        self.env = {
            "PATH": os.pathsep.join([*(str(self.tools / each) for each in folders), os.environ["PATH"]]),
            "HOME": str(home),
            "TMPDIR": str(home),
            "OPENCLAW_STATE_DIR": str(self.state),
            "SLACK_API_URL": f"{self.mocks.url}/slack/",
            "DISCORD_API_URL": f"{self.mocks.url}/api/v10",
            "NODE_EXTRA_CA_CERTS": str(home / "authority.pem"),
            "NODE_COMPILE_CACHE": str(self.tools / "compile-cache"),
            "NO_COLOR": "1",
        }

    def _channels(self):
        url, everywhere = self.mocks.url, {"*": {"requireMention": False}}
        homeserver = {"homeserver": url, "network": {"dangerouslyAllowPrivateNetwork": True}}
        robot = {
            "type": "service_account",
            "client_email": "us@mock.test",
            "private_key": self.googlechat.key,
        }
        people = [discord.IDS[name] for name in ("owner", "person", "bot", "bot2")]
        return {
            "slack": _OPEN
            | {"mode": "http", "signingSecret": slack.SIGNING_SECRET, "requireMention": False}
            | {"allowFrom": ["UPERSON", "UOWNER", "UBOT"], "defaultAccount": "alpha"}
            | {
                "accounts": {
                    n: {"botToken": f"xoxb-{n}", "webhookPath": f"/slack/{n}"} for n in ("alpha", "beta")
                }
            },
            "telegram": {"botToken": "4242:secret-token", "apiRoot": f"{url}/telegram"}
            | {"groupPolicy": "open", "groups": everywhere},
            "matrix": _OPEN
            | {"defaultAccount": "one", "groups": {matrix.ROOM: {"requireMention": False}}}
            | {"groupAllowFrom": matrix.MEMBERS}
            | {
                "accounts": {
                    n: homeserver | {"userId": f"@{n}:mock.test", "accessToken": f"token-{n}"}
                    for n in ("one", "two")
                }
            },
            "discord": _OPEN
            | {
                "token": "secret.token.x",
                "guilds": {discord.GUILD: {"requireMention": False}},
                "allowFrom": people,
            },
            "googlechat": _OPEN
            | {"serviceAccount": robot, "audienceType": "project-number", "audience": googlechat.AUDIENCE}
            | {"requireMention": False},
            "feishu": _OPEN
            | {"appId": "cli_app", "appSecret": "secret", "domain": f"https://{feishu.HOST}"}
            | {"connectionMode": "webhook", "webhookPort": self.feishu_port}
            | {"encryptKey": feishu.ENCRYPT_KEY, "verificationToken": feishu.TOKEN},
        }

    def configure(self, channels, **sections):
        """Start from the prepared state, which has the channels' plugins; merge `channels` in."""
        subprocess.run(["cp", "-a", self.tools / "state", self.state], check=True)
        known, config = self._channels(), json.loads(self.config_file.read_text())
        provider = {"baseUrl": f"{self.mocks.url}/model/v1", "apiKey": "key", "api": "openai-completions"}
        provider["models"] = [{"id": "m", "name": "m", "cost": model.PRICE}]
        config |= {
            "gateway": {"mode": "local", "bind": "loopback", "port": self.port}
            | {"auth": {"mode": "token", "token": "t0"}},
            "update": {"checkOnStart": False},
            "telemetry": {"enabled": False},
            "discovery": {"mdns": {"mode": "off"}},
            "cron": {"enabled": False},
            "logging": {"file": str(self.home / "openclaw.log")},
            "models": {"catalogRefresh": {"enabled": False}, "providers": {"mock": provider}},
            "agents": {"defaults": {"model": {"primary": "mock/m"}, "heartbeat": {"every": "0m"}}},
            "tools": {"toolSearch": False, "alsoAllow": ["message"]},
            "commands": {"ownerAllowFrom": ["slack:UOWNER"]},
            "channels": {name: known.get(name, {}) | more for name, more in channels.items()},
        }
        if channels.keys() & {"googlechat", "feishu"}:
            config["proxy"] = {"proxyUrl": self.proxy.url}
        config["plugins"]["slots"] = {"memory": "none"}
        for name in config["plugins"]["entries"].keys() - channels.keys():
            config["plugins"]["entries"][name]["enabled"] = False  # each one slows every start
        self.config_file.write_text(json.dumps(config | sections, indent=1))

    @property
    def config(self):
        return json.loads(self.config_file.read_text())

    def run(self, *command, check=True, text=""):
        done = subprocess.run(
            command, env=self.env, cwd=self.home, input=text, capture_output=True, text=True, timeout=300
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def report(self, *command):
        return json.loads(self.run("loopguard", *command, "--json", check=False).stdout)

    def patch(self, changes):
        """Edit the config as an operator would, and give a running gateway time to take it in."""
        self.run("openclaw", "config", "patch", "--stdin", text=json.dumps(changes))
        time.sleep(8)

    def live(self):
        return wait_for(lambda: (found := self.report("openclaw", "status"))["live"] and found, 120)

    def start(self):
        self.discord.socket = None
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
        time.sleep(0.2)
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/readyz", timeout=5):
                return self.discord.socket is not None or "discord" not in self.config["channels"]
        except OSError:
            return False

    def stop(self, how=signal.SIGKILL):
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, how)
            self.process.wait(120)

    def close(self):
        self.stop()
        self.mocks.close()
        print(self.log[-20_000:])

    @property
    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def _posts(self):
        """Those outside the owner's direct chat, where notices go."""
        posts = (post for each in self.platforms for post in each.posts if post.room != "DOWNER")
        return sorted(posts, key=lambda post: post.number)

    def answers(self, say):
        before = len(self._posts())
        say()
        wait_for(lambda: len(self._posts()) > before, 90)
        time.sleep(1.5)  # lets the turn end, so that the next message is not merged into it
        return self._posts()[before:]

    def ignores(self, say):
        """Neither a model call nor a post follows."""
        before = len(self._posts()), self.model.calls
        say()
        time.sleep(SILENCE)
        assert (len(self._posts()), self.model.calls) == before

    def vetoes(self, say):
        """loopguard, and not something before it, suppresses the message."""

        def suppressed():
            return sum(entry["suppressed"] for entry in self.report("db", "history")["history"])

        before = suppressed()
        self.ignores(lambda: (say(), wait_for(lambda: suppressed() == before + 1)))
