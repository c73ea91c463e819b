"""Writes this version's database fixture: `python -m tests.data.make_fixture`. See README.md here."""

import os
import tempfile

from freezegun import freeze_time

from loopguard import Guard
from loopguard._config.paths import usual_database
from loopguard._store.tables import REVISION
from tests.helpers import DATA, Talk, bot, person, reasons

with tempfile.TemporaryDirectory() as folder, freeze_time("2026-05-28 20:26:40") as clock:
    os.environ["HOME"] = folder  # notices name the path of any database but the usual one
    usual_database().parent.mkdir(parents=True)
    guard = Guard(usual_database(), {"maxEventsPerWindow": 50})
    chat = Talk(guard, clock)
    reasons(guard, [bot(0, conversation_id="busy", event_id=n) for n in range(40)])
    reasons(guard, [bot(0, conversation_id="tripped")] * 51)
    chat.turns(3, conversation_id="retried", event_id="e")
    for room, turns in (("stopped", 11), ("looping", 10)):
        chat.turns(
            turns, reply={"text": "fine", "cost": 0.5}, conversation_id=room, text="ok", sender_name="Seven"
        )
    chat.says(conversation_id="in flight", event_id="waiting")
    chat.turns(1, make=person, conversation_id="attended")
    guard.hold(conversation="held")
    guard.mark("U9", "bot", channel="slack")
    guard.backup(DATA / f"schema-{REVISION}.db")
    guard.close()
