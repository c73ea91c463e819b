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

CONFIG = {"channels": {"discord": {"botLoopProtection": {"cooldownSeconds": 600}}}}


def fill(guard):
    def talk(channel, room, bot, us, messages, gap, answered=True):
        """`room` and `bot` are each an id and a name."""
        ids = {
            "channel": channel,
            "conversation_id": room[0],
            "conversation_name": room[1],
            "receiver_id": us,
        }
        for number in range(messages):
            when = {"timestamp_ms": (time.time() - (messages - number) * gap) * 1000}
            if guard.check(PairFacts(sender_id=bot[0], sender_name=bot[1], **ids, **when)) and answered:
                guard.check(PairFacts(sender_id=us, **ids, **when))

    talk("slack", ("C04OPS", "#ops"), ("B07BETA", "Beta"), "B01CLAW", 112, 12)
    talk("discord", ("120017", "general"), ("7001", "Triage"), "4242", 25, 1, answered=False)
    talk("telegram", ("-10012", "Reviews"), ("7002", "Scribe"), "4242", 40, 10)
    talk("slack", ("C09PAGE", "#alerts"), ("B03PAGE", "Pager"), "B01CLAW", 1, 5)
    guard.hold(timedelta(hours=2), bot="B03PAGE")


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, Guard(Path(folder, "a.db"), CONFIG) as example:
        fill(example)
        environment = os.environ | {"LOOPGUARD_DB": str(example.path), "FORCE_COLOR": "1", "COLUMNS": "90"}
        command = [sys.executable, "-m", "loopguard", "db", "inspect"]
        output = subprocess.check_output(command, env=environment | {"TERM": "xterm"}, text=True)
    screen = Console(record=True, width=90, file=io.StringIO())
    screen.print(Text.from_ansi(output.rstrip()))
    svg = screen.export_svg(title="loopguard db inspect")
    # The picture loads nothing from elsewhere.
    svg = svg[: svg.index("@font-face")] + svg[svg.index(".terminal-") :]
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    Path("docs/inspect.svg").write_text(svg.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas"))
