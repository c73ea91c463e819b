"""Nothing may leave two guards with two versions of one database, or one guard holding the lock."""

import fcntl
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from loopguard import Database, Guard, StoreError
from loopguard._store import connections, posix
from tests.helpers import ROOT, bot, loopguard, python, reasons

FORKS = """
import multiprocessing, sys, threading
from loopguard import Guard
from tests.helpers import bot
guard, done = Guard(sys.argv[1]), threading.Event()

def poll():
    while not done.is_set():
        guard.inspect(), guard.history(), guard.verify()

def work(name):
    for number in range(100):
        guard.check(bot(0, conversation_id=f"{name}-{number}"))

poller = threading.Thread(target=poll)
poller.start()
workers = [multiprocessing.get_context("fork").Process(target=work, args=[n], daemon=True) for n in range(6)]
for number, worker in enumerate(workers):
    worker.start()
    work(f"parent{number}")
done.set()
poller.join()
guard.close()
for worker in workers:
    worker.join(60)
print([worker.exitcode for worker in workers], len(guard.inspect()), guard.verify())
"""


def test_forking_while_another_thread_reads(db):
    assert python(FORKS, db) == f"{[0] * 6} 1200 []\n"


def delete(db, *suffixes):
    for suffix in suffixes:
        os.unlink(f"{db}{suffix}")


@pytest.mark.parametrize("suffixes", [["-wal", "-shm"], ["-wal"], ["-shm"], ["-wal", "-shm", "-lock"]])
def test_a_deleted_log_loses_nothing_and_no_hold_goes_unheard(open_guard, db, suffixes):
    guard, idle = open_guard(), open_guard()
    reasons(guard, [bot(0, conversation_id=n) for n in range(651)])
    delete(db, *suffixes)
    with pytest.raises(StoreError, match="mends that at its next message"):
        Database(db, timeout=0.05).hold(all=True)
    assert guard.check(bot(0, conversation_id=650)).remaining == 18
    loopguard("hold", "--all", "--db", db)
    assert [each.check(bot(0)).reason for each in (guard, idle)] == ["held", "held"]
    assert (len(guard.inspect()), guard.verify()) == (651, [])


def test_closing_saves_a_deleted_log_too(open_guard, db):
    with open_guard() as guard:
        guard.check(bot(0))
        delete(db, "-wal", "-shm")
    assert open_guard().check(bot(0)).remaining == 18


@pytest.mark.parametrize("put", [shutil.copyfile, os.replace])
def test_a_restore_that_missed_a_guard(open_guard, db, tmp_path, put):
    guard = open_guard()
    guard.check(bot(0))
    guard.backup(tmp_path / "copy")
    reasons(guard, [bot(0, conversation_id=n) for n in range(700)])
    delete(db, "-wal", "-shm")
    put(tmp_path / "copy", db)
    assert guard.check(bot(0)).remaining == 18
    assert (len(guard.inspect()), guard.verify()) == (1, [])


def test_a_deleted_lock_file_is_made_again(open_guard, db):
    guard = open_guard(timeout=0.05)
    delete(db, "-lock")
    assert guard.check(bot(0)).remaining == 19
    with open(f"{db}-lock") as other, pytest.raises(StoreError, match="locked"):
        fcntl.flock(other, fcntl.LOCK_EX)
        guard.check(bot(0))


def test_a_file_mounted_without_its_folder_is_refused(open_guard, db, tmp_path):
    open_guard().close()
    (inside := tmp_path / "in side.db").touch()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"', db, inside]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    check = [sys.executable, "-m", "loopguard", "check", "--db", inside]
    done = subprocess.run([*mounted, *check], input="", capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 1 and "Mount its folder" in done.stderr


INTERRUPTS = """
import fcntl, random, signal, sqlite3, sys, threading
from loopguard import Guard
from tests.helpers import bot
guard, facts, pick = Guard(sys.argv[1], timeout=1), bot(0), random.Random(0)
other, lock = sqlite3.connect(sys.argv[1], timeout=0), open(sys.argv[1] + "-lock")
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(30):
    guard.check(facts)
for _ in range(3000):
    try:
        signal.setitimer(signal.ITIMER_REAL, pick.uniform(1e-6, 2e-4))
        for _ in range(1000):
            guard.check(facts)
    except KeyboardInterrupt:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(lock, fcntl.LOCK_UN)
        other.executescript("BEGIN IMMEDIATE; ROLLBACK")
closer = threading.Thread(target=guard.close, daemon=True)
closer.start()
closer.join(30)
print(closer.is_alive())
"""


def test_an_interrupt_leaves_no_lock_held(db):
    assert python(INTERRUPTS, db) == "False\n"


def test_pruning_never_waits_for_a_reader(open_guard, db):
    guard = open_guard(timeout=3600)
    reasons(guard, [bot(conversation_id=n) for n in range(5)])
    with closing(sqlite3.connect(f"file:{db}?mode=ro", uri=True)) as reader:
        cursor = reader.execute("SELECT * FROM pairs")
        cursor.fetchone()
        guard.check(bot())
        python("import sys, loopguard; loopguard.Database(sys.argv[1], timeout=3600).prune()", db)
        assert guard.check(bot()).remaining == 18


def test_a_volume_that_refuses_a_full_sync_gets_a_plain_one(monkeypatch, tmp_path):
    synced = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 987_654, raising=False)
    monkeypatch.setattr(os, "fsync", synced.append)
    with open(tmp_path / "file", "w") as file:
        posix.sync(file.fileno())
        assert synced == [file.fileno()]


def test_a_file_system_without_wal_is_refused(db, monkeypatch):
    def without_shared_memory(path, options, timeout):
        return connections.connect(path, f"{options}&vfs=unix-dotfile", timeout)

    monkeypatch.setattr("loopguard._store.session.connect", without_shared_memory)
    with pytest.raises(StoreError, match="Keep it on a local disk"):
        Guard(db)


def test_an_old_sqlite_is_named(db, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 22, 0))
    with pytest.raises(StoreError, match="needs SQLite 3"):
        Guard(db)


def test_windows_is_sent_to_wsl(db):
    code = """
import sys
sys.modules["fcntl"] = None
try:
    from loopguard import Guard
except ImportError as error:
    print(error)"""
    assert "WSL" in python(code)
