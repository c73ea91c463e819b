"""Kills guards with SIGKILL at random moments, and checks that nothing they answered is lost.

Run it as `scripts/bench kills [COUNT]`. One kill in four is aimed at a file being created or migrated.
"""

import json
import logging
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from loopguard import Guard, PairFacts
from loopguard._store import migrate  # noqa: F401 - imported before forking, so that kills land in real work

BUDGET = 40
CONFIG = {"maxEventsPerWindow": BUDGET, "runaway": {"maxTurns": 10**6, "maxTurnsPerDay": 10**6}}
RELEASED = Path(__file__).parent.parent / "tests/data"


def facts(room, number):
    ids = {"conversation_id": room, "sender_id": "a", "receiver_id": "b", "event_id": number}
    return PairFacts(channel="chat", timestamp_ms=1000, **ids)


def note_down(path, notice):
    time.sleep(0.002)  # so that some kills land here
    with open(f"{path}.told", "a") as file:
        print(json.dumps([notice.kind, notice.conversation_id]), file=file)


def victim(path, run, out):
    guard = Guard(path, CONFIG, on_notice=partial(note_down, path))
    for number in range(10**6):
        room = f"{run}-{number // (BUDGET + 3)}"
        if decision := guard.check(message := facts(room, number)):
            guard.check(replace(message, sender_id="b", event_id=None, reply_to=number))
        os.write(out, json.dumps([room, str(number), decision.suppressed]).encode() + b"\n")


def kill_one(path, run, delay):
    """Returns how many answers the victim gave."""
    with tempfile.TemporaryFile() as log:
        if (pid := os.fork()) == 0:
            try:
                victim(path, run, log.fileno())
            finally:
                os._exit(1)
        time.sleep(delay)
        os.kill(pid, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
        log.seek(0)
        answers = [json.loads(line) for line in log if line.endswith(b"\n")]

    with (
        Guard(path, CONFIG, on_notice=partial(note_down, path)) as guard,
        closing(sqlite3.connect(path)) as plain,
    ):
        assert guard.verify() == []
        guard.check(replace(facts("after", None), sender_is_bot=False))
        for entry in guard.history(channel="chat"):
            if entry.notice:
                assert (
                    json.dumps([entry.kind, entry.notice.conversation_id]) in Path(f"{path}.told").read_text()
                )
        events = set(plain.execute("SELECT conversation, event_id FROM events"))
        turns = set(plain.execute("SELECT conversation, event_id FROM messages WHERE turn_ms"))
        counted = plain.execute("SELECT count(*) FROM messages WHERE turn_status = 'counted'").fetchone()
        assert plain.execute("SELECT total(turns) FROM accounts").fetchone() == counted
        cooling = {room for (room,) in plain.execute("SELECT conversation FROM cooldowns")}
        for room, event_id, suppressed in answers:
            assert room in cooling or (not suppressed and (room, event_id) in events), (run, room, event_id)
            assert suppressed or (room, event_id) in turns, (run, room, event_id)
    return len(answers)


def kill_many(folder, count):
    """Returns the answers checked, and how many kills came before the first answer on a new file."""
    pick, answers, early = random.Random(0), 0, 0
    for run in range(count):
        is_new = run % 4 == 0
        path = Path(folder, f"{run // 4}.db")
        if run % 8 == 0:
            shutil.copyfile(RELEASED / f"schema-000{1 + run // 8 % 2}.db", path)
        given = kill_one(path, run, pick.uniform(0, 0.12))
        answers += given
        early += is_new and not given
    return answers, early


if __name__ == "__main__":
    logging.disable()
    kills = int(sys.argv[1]) if sys.argv[1:] else 1000
    with tempfile.TemporaryDirectory() as scratch:
        checked, creating = kill_many(scratch, kills)
    print(f"{kills:,} kills, {creating} of them while creating or migrating the file.")
    print(f"{checked:,} answers checked, none lost, and no notice either; every integrity check clean.")
