"""The story that `scripts/demo` tells, with real processes in a temporary folder."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.payloads import SELF_IDS, payloads

PLATFORMS = ("discord", "slack", "matrix", "googlechat", "feishu")
LOOPGUARD = [sys.executable, "-m", "loopguard"]
CONFIG = """\
{
  channels: {
    defaults: { botLoopProtection: { maxEventsPerWindow: 4, cooldownSeconds: 600 } },
    slack: { channels: { C0OPS: { botLoopProtection: { maxEventsPerWindow: 2 } } } },
    // Matrix has no bot flag: the configured accounts are the bots.
    matrix: { accounts: { helper: { userId: "@helper:example.org" } } },
  },
}
"""


def start(platform):
    command = [*LOOPGUARD, "check", "--from", platform, "--self-id", SELF_IDS[platform]]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)


def ask(guard, platform, number):
    print(json.dumps(payloads(number, int(time.time() * 1000))[platform]), file=guard.stdin, flush=True)
    return json.loads(guard.stdout.readline())


def show(*arguments):
    print(f"\n$ loopguard {' '.join(arguments)}", flush=True)
    subprocess.run([*LOOPGUARD, *arguments], check=True)


def main(folder):
    config = Path(folder, "openclaw.json")
    config.write_text(CONFIG)
    os.environ.update(OPENCLAW_CONFIG_PATH=str(config), LOOPGUARD_DB=str(Path(folder, "demo.db")))
    print(
        f"With this openclaw.json:\n\n{CONFIG}\n1. A bot keeps posting. Its payloads go to `loopguard check`."
    )
    guards = {platform: start(platform) for platform in PLATFORMS}
    for platform, guard in guards.items():
        verdicts = [
            "reply" if ask(guard, platform, number)["shouldReply"] else "SUPPRESS" for number in range(6)
        ]
        print(f"   {platform:11} {' '.join(verdicts)}")

    print(f"\n2. kill -9 {' '.join(str(guard.pid) for guard in guards.values())}")
    for guard in guards.values():
        guard.kill()
        guard.communicate()

    print("\n3. New processes get the next message.")
    for platform, guard in {platform: start(platform) for platform in PLATFORMS}.items():
        verdict = ask(guard, platform, 6)
        guard.communicate()
        outcome = "still suppressed" if verdict["suppressed"] else "ANSWERED"
        print(f"   {platform:11} {outcome} ({verdict['reason']})")
    show("db", "inspect")
    show("release", "--channel", "slack")
    show("db", "history", "--channel", "slack")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
