"""The story that `scripts/demo` tells, with real processes and default settings, in a temporary folder."""

import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

LOOPGUARD = [sys.executable, "-m", "loopguard"]
ROUND_MS, COST = 12_000, 0.02
ROOM = {"channel": "slack", "conversationId": "C0OPS", "conversationName": "#ops", "receiverId": "B0ALPHA"}
BETA = {"senderId": "B0BETA", "senderName": "Beta"}


class Guard:
    """`loopguard check`, as a child process."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([*LOOPGUARD, "check"], text=True, **pipes)

    def ask(self, **fields):
        print(json.dumps(ROOM | fields), file=self.process.stdin, flush=True)
        verdict = json.loads(self.process.stdout.readline())
        if notice := verdict["notice"]:
            print(
                textwrap.fill(notice["text"], 100, initial_indent="   notice: ", subsequent_indent=" " * 11)
            )
        return verdict


def loop(guard):
    """Timestamps make the last twenty minutes pass at once. Returns the verdict that ended it."""
    start = time.time() * 1000 - 108 * ROUND_MS
    for turn in itertools.count():
        when = start + turn * ROUND_MS
        verdict = guard.ask(**BETA, eventId=turn, timestampMs=when, text=f"What about step {turn}?")
        if not verdict["shouldReply"]:
            print(f"   Beta's message {turn + 1} is not answered, so the loop is over.")
            return verdict
        guard.ask(
            senderId="B0ALPHA",
            replyTo=turn,
            timestampMs=when + ROUND_MS / 2,
            cost=COST,
            text=f"Step {turn} is done.",
        )


def show(*arguments):
    print(f"\n$ loopguard {shlex.join(arguments)}", flush=True)
    subprocess.run([*LOOPGUARD, *arguments], check=True)


def try_again(guard):
    verdict = guard.ask(**BETA, text="Hello again")
    outcome = "answered" if verdict["shouldReply"] else "still suppressed"
    print(f"   Beta speaks: {outcome} ({verdict['reason']}).")


def main(folder):
    os.environ.update(OPENCLAW_STATE_DIR=folder, LOOPGUARD_DB=str(Path(folder, "demo.db")))
    os.environ.pop("OPENCLAW_CONFIG_PATH", None)
    print(f"1. Our bot and Beta answer each other every 6 seconds. Each answer of ours costs {COST}.")
    stop = loop(guard := Guard())

    print(f"\n2. kill -9 {guard.process.pid}, and a new guard takes over.")
    guard.process.kill()
    guard.process.communicate()
    try_again(guard := Guard())
    show("db", "inspect")
    show("db", "usage")

    print("\n3. The operator resumes, as the notice says.")
    show(*shlex.split(stop["notice"]["text"].rpartition("loopguard ")[2]))
    try_again(guard)
    guard.process.communicate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
