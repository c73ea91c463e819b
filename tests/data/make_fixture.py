"""Writes this version's database fixture: `python -m tests.data.make_fixture`. See README.md here."""

import tempfile
from pathlib import Path

from freezegun import freeze_time

from loopguard import Guard
from loopguard._store.tables import REVISION
from tests.helpers import DATA, bot, config_with, ours, reasons

config = config_with(maxEventsPerWindow=50, runaway={"mode": "enforce"})
with tempfile.TemporaryDirectory() as folder, freeze_time("2026-05-28 20:26:40"):
    guard = Guard(Path(folder, "a.db"), config)
    reasons(guard, [bot(0, conversation_id="busy", event_id=n) for n in range(40)])
    reasons(guard, [bot(0, conversation_id="tripped")] * 51)
    reasons(guard, [bot(0, conversation_id="retried", event_id="e")] * 3)
    reasons(guard, [bot(0, conversation_id="retried", event_id="once")])
    for room, turns in (("stopped", 9), ("looping", 8)):
        for n in range(-turns, 0):
            reasons(
                guard, [bot(10 * n, conversation_id=room, text="ok"), ours(10 * n + 1, conversation_id=room)]
            )
    guard.hold(conversation="held")
    guard.backup(DATA / f"schema-{REVISION}.db")
    guard.close()
