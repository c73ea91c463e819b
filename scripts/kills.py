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
from pathlib import Path

from loopguard import Guard, PairFacts
from loopguard._store import migrate  # noqa: F401 - imported before forking, so that kills land in real work

BUDGET = 40
CONFIG = {"maxEventsPerWindow": BUDGET, "runaway": {"maxTurns": 10**6, "maxTurnsPerDay": 10**6}}
RELEASED = Path(__file__).parent.parent / "tests/data/schema-0001.db"


def facts(room, number):
    ids = {"conversation_id": room, "sender_id": "a", "receiver_id": "b", "event_id": number}
    return PairFacts(channel="chat", timestamp_ms=1000, **ids)


def victim(path, run, out):
    guard = Guard(path, CONFIG)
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

    with Guard(path, CONFIG) as guard, closing(sqlite3.connect(path)) as plain:
        assert guard.verify() == []
        events = set(plain.execute("SELECT conversation, event_id FROM events"))
        turns = set(plain.execute("SELECT conversation, event_id FROM turns"))
        assert plain.execute("SELECT total(turns) FROM accounts").fetchone() == (len(turns),)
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
            shutil.copyfile(RELEASED, path)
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
    print(f"{checked:,} answers checked, none lost; every integrity check clean.")
