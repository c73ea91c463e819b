"""Draws the README's picture from what `loopguard db inspect` prints: `python -m scripts.picture`."""

import io
import logging
import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.text import Text

from loopguard import Guard, PairFacts

CONFIG = {
    "channels": {
        "slack": {"botLoopProtection": {"cooldownSeconds": 600}},
        "matrix": {"botLoopProtection": {"runaway": {"mode": "enforce"}}},
    }
}


def fill(guard):
    def say(channel, room, sender, us, seconds_ago):
        ids = {"conversation_id": room, "sender_id": sender, "receiver_id": us}
        guard.check(
            PairFacts(channel=channel, text="Thanks!", timestamp_ms=(time.time() - seconds_ago) * 1000, **ids)
        )

    for number in range(25):
        say("slack", "C04DEPLOYS", "B07TRIAGE", "B01CLAW", 100 - number)
    for number in range(18):
        sender = "@claw:example.org" if number % 2 else "@scribe:example.org"
        say("matrix", "!ops:example.org", sender, "@claw:example.org", 110 - 6 * number)
    for number in range(13):
        say("telegram", "-1001234567", "7001002003", "7004005006", 40 - 3 * number)
    say("slack", "C09ALERTS", "B03PAGER", "B01CLAW", 5)
    guard.hold(timedelta(hours=2), bot="B03PAGER")


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, Guard(Path(folder, "a.db"), CONFIG) as example:
        fill(example)
        environment = os.environ | {"LOOPGUARD_DB": str(example.path), "FORCE_COLOR": "1", "COLUMNS": "80"}
        command = [sys.executable, "-m", "loopguard", "db", "inspect"]
        output = subprocess.check_output(command, env=environment | {"TERM": "xterm"}, text=True)
    screen = Console(record=True, width=80, file=io.StringIO())
    screen.print(Text.from_ansi(output.rstrip()))
    svg = screen.export_svg(title="loopguard db inspect")
    # The picture loads nothing from elsewhere.
    svg = svg[: svg.index("@font-face")] + svg[svg.index(".terminal-") :]
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    Path("docs/inspect.svg").write_text(svg.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas"))
