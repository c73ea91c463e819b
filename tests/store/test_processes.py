"""Many processes, forks and kills."""

import fcntl
import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from loopguard._store import posix
from tests.helpers import ROOT, bot, python, reasons, sql

RACER = """
import json, logging, sys, threading
from concurrent.futures import ThreadPoolExecutor
from loopguard import Guard, PairFacts
from loopguard._store import migrate

migrations, upgrade = [], migrate.upgrade
migrate.upgrade = lambda connection: migrations.append(upgrade(connection))
config = {"channels": {"defaults": {"botLoopProtection": {"maxEventsPerWindow": 500, "windowSeconds": 3600}}}}
facts = PairFacts(channel="chat", conversation_id="room", sender_id="a", receiver_id="b")
print(flush=True)
sys.stdin.read()
shared = Guard(sys.argv[1], config) if sys.argv[2] == "shared" else None

def race(_):
    guard = shared or Guard(sys.argv[1], config)
    return [guard.check(facts).reason for _ in range(30)]

with ThreadPoolExecutor(4) as pool:
    print(json.dumps([sum(pool.map(race, range(4)), []), len(migrations)]))
"""


def test_8_processes_of_4_threads_on_a_new_file(db):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    racers = [
        subprocess.Popen([sys.executable, "-c", RACER, db, how], **pipes) for how in ("shared", "own") * 4
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    results = []
    for racer in racers:
        with racer:
            results.append(json.loads(racer.stdout.read()))
    verdicts = [reason for each, _ in results for reason in each]
    assert [verdicts.count(each) for each in ("within_budget", "budget_exceeded", "cooldown")] == [
        500,
        1,
        459,
    ]
    assert sum(migrations for _, migrations in results) == 1
    assert sql(db, "SELECT suppressed FROM history WHERE kind = 'trip'") == [(460,)]


def test_a_guard_works_on_both_sides_of_a_fork_and_after_its_parent_has_gone(db):
    code = """
import os, sys
from loopguard import Guard, PairFacts
facts = PairFacts(channel="chat", conversation_id="room", sender_id="a", receiver_id="b")
guard = Guard(sys.argv[1])
guard.check(facts)
(gone, alive), (started, start) = os.pipe(), os.pipe()
if os.fork():
    os.read(started, 1)
    guard.check(facts)
    guard.close()
else:
    guard.check(facts)
    os.write(start, b".")
    os.close(alive)
    os.read(gone, 1)
    print(guard.check(facts).remaining, flush=True)
    os._exit(0)
"""
    assert python(code, db) == "16\n"
    assert len(sql(db, "SELECT * FROM events")) == 4


def test_kills_at_random_moments_lose_nothing(tmp_path):
    code = "import logging, sys, scripts.kills as k; logging.disable(); print(k.kill_many(sys.argv[1], 24))"
    assert python(code + "; print(k.kill_one(sys.argv[1] + '/0.db', 'last', 0.7) > 0)", tmp_path).endswith(
        "True\n"
    )


def test_what_begins_or_ends_a_suppression_is_synced_and_nothing_else(open_guard, monkeypatch):
    synced = []
    monkeypatch.setattr(posix, "sync", lambda fd: synced.append(os.fstat(fd).st_ino))
    guard = open_guard(maxEventsPerWindow=2)
    assert [(guard.check(bot(0)).tripped, len(synced)) for _ in range(4)] == [
        (False, 0),
        (False, 0),
        (True, 1),
        (False, 1),
    ]
    guard.hold(all=True)
    guard.release(all=True)
    assert synced == [os.stat(f"{guard.path}-wal").st_ino] * 3


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_the_sync_reaches_the_kernel_before_the_verdict_is_written(open_guard, db, tmp_path):
    reasons(open_guard(), [bot()] * 20)
    line = b'{"channel":"slack","conversationId":"C1","senderId":"B7","receiverId":"B1"}'
    trace = ["strace", "-y", "-o", tmp_path / "trace", "-e", "trace=fsync,pwrite64,write"]
    subprocess.run(
        [*trace, sys.executable, "-m", "loopguard", "check", "--db", db], input=line, cwd=ROOT, check=True
    )
    before = (tmp_path / "trace").read_text().partition("shouldReply")[0].splitlines()
    assert [call for call in before if "-wal>" in call][-1].startswith("fsync")


def test_no_commit_of_ours_can_overlap_a_checkpoint_of_ours(open_guard, db):
    """Checkpoints run inside COMMIT, so our lock must be held around all of it."""
    guard, held = open_guard(), []
    connection = guard._writer._open.db
    execute = connection.execute

    def is_locked():
        with open(f"{db}-lock") as other:
            try:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def spy(statement, *arguments):
        result = execute(statement, *arguments)
        if statement in ("COMMIT", "VACUUM") or "wal_checkpoint" in statement:
            held.append(is_locked())
        return result

    connection.execute = spy
    guard.check(bot())
    guard.prune()
    assert len(held) > 4 and all(held) and not is_locked()


def test_the_log_resets_under_steady_writing(open_guard, db):
    def write(name):
        reasons(guards[name], [bot(n * 10, conversation_id=name, event_id=n) for n in range(6000)])

    guards = {name: open_guard() for name in "ab"}
    threads = [threading.Thread(target=write, args=name) for name in guards]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sql(db, "SELECT max(event_id + 0), count(*) FROM events") == [(5999, 12)]
    assert os.path.getsize(f"{db}-wal") < 8_000_000
