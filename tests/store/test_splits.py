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
from tests.helpers import ROOT, bot, command, loopguard, python, reasons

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


DELETED = pytest.mark.parametrize(
    "suffixes", [["-wal", "-shm"], ["-wal"], ["-shm"], ["-wal", "-shm", "-lock"]]
)
READ_ONLY_QUERY = """
import contextlib, sqlite3, sys
with contextlib.suppress(sqlite3.Error):
    sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True).execute("SELECT * FROM history").fetchall()
"""


@DELETED
@pytest.mark.parametrize("is_made_again", [False, True])
def test_nothing_is_written_or_copied_past_a_deleted_log(open_guard, db, tmp_path, suffixes, is_made_again):
    guard = open_guard()
    reasons(guard, [bot(0, conversation_id=n) for n in range(300)])
    delete(db, *suffixes)
    if is_made_again:
        python(READ_ONLY_QUERY, db)
    assert "was deleted" in python(REFUSED, db)
    if "-wal" in suffixes:
        assert "was deleted" in loopguard("db", "backup", tmp_path / "copy", "--db", db, status=1).stderr
    else:
        loopguard("db", "backup", tmp_path / "copy", "--db", db)
        assert len(Database(tmp_path / "copy").inspect()) == 300
    assert guard.check(bot(0, conversation_id=0)).remaining == 18
    loopguard("hold", "--all", "--db", db)
    assert guard.check(bot(0)).reason == "held"
    assert (len(guard.inspect()), guard.verify()) == (300, [])


REFUSED = """
import sys, loopguard
try:
    loopguard.Database(sys.argv[1], timeout=0.05).hold(all=True)
except loopguard.StoreError as error:
    print(error)
"""
IDLE_GUARD = """
import sys
from loopguard import Guard
from tests.helpers import bot
guard = Guard(sys.argv[1])
for room in sys.stdin:
    print(guard.check(bot(0, conversation_id=room.strip())).remaining, flush=True)
"""


@DELETED
def test_guards_wait_for_the_last_of_them_to_let_go_of_a_deleted_log(open_guard, db, suffixes):
    guard = open_guard(timeout=0.05)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1, "cwd": ROOT}
    with subprocess.Popen([sys.executable, "-c", IDLE_GUARD, db], **pipes) as other:

        def ask(room):
            print(room, file=other.stdin)
            return int(other.stdout.readline())

        assert {ask(n) for n in range(300)} == {19}
        delete(db, *suffixes)
        with pytest.raises(StoreError, match="Restart or close every program"):
            guard.check(bot(0, conversation_id=0))
        assert [ask(0), guard.check(bot(0, conversation_id=0)).remaining, ask(0)] == [18, 17, 16]
    assert (len(guard.inspect()), guard.verify()) == (300, [])


def test_a_deleted_log_is_not_let_go_while_a_reader_keeps_it_from_being_saved(open_guard, db):
    guard = open_guard(timeout=0.05)
    guard.check(bot(0))
    with closing(sqlite3.connect(f"file:{db}?mode=ro", uri=True, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM pairs")
        guard.check(bot(0))
        delete(db, "-wal", "-shm")
        with pytest.raises(StoreError, match="was deleted"):
            guard.check(bot(0))
    assert guard.check(bot(0)).remaining == 17


def test_an_open_sql_shell_keeps_no_guard_from_starting(open_guard, db):
    for expected in (19, 18, 17):
        open_guard().close()
        with closing(sqlite3.connect(db)) as shell:
            shell.execute("SELECT * FROM history").fetchall()
            with open_guard(timeout=0.05) as guard:
                assert guard.check(bot(0)).remaining == expected


LEFT_OPEN = "import sys, loopguard, tests.helpers as t; g = loopguard.Guard(sys.argv[1]); g.check(t.bot())"


def test_a_log_with_no_index_is_read_without_a_write(db):
    code = LEFT_OPEN + "; import os; os._exit(0)"
    python(code, db)
    delete(db, "-shm")
    before = {file: file.read_bytes() for file in db.parent.iterdir()}
    assert [each.used for each in Database(db).inspect()] == [1]
    assert {file: file.read_bytes() for file in db.parent.iterdir()} == before


def test_an_unclosed_guard_ends_in_silence(db):
    done = subprocess.run(
        [sys.executable, "-X", "dev", "-c", LEFT_OPEN, db], capture_output=True, text=True, cwd=ROOT
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(file.name for file in db.parent.iterdir()) == ["guard.db", "guard.db-lock"]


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


INTERRUPTED_FORGIVING = """
import logging, random, signal, sqlite3, sys, time
from loopguard import Guard
from tests.helpers import bot, ours, person
guard, pick, swallowed = Guard(sys.argv[1], {"maxEventsPerWindow": 9999}), random.Random(0), 0
other = sqlite3.connect(sys.argv[1], timeout=0)
logging.basicConfig(stream=sys.stdout)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for number in range(300):
    guard.check(person()), guard.check(bot(event_id=number)), guard.check(ours(reply_to=number))
    try:
        signal.setitimer(signal.ITIMER_REAL, pick.uniform(1e-5, 2e-3))
        guard.check(person())
        time.sleep(1)
        swallowed += 1
    except KeyboardInterrupt:
        other.executescript("BEGIN IMMEDIATE; ROLLBACK")
print(swallowed, guard.verify())
"""


def test_an_interrupt_while_turns_are_forgiven_is_raised_and_leaves_no_lock_held(db):
    assert python(INTERRUPTED_FORGIVING, db) == "0 []\n"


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

    monkeypatch.setattr("loopguard._store.open_database.connect", without_shared_memory)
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


def test_a_stream_that_is_terminated_saves_a_deleted_log(db):
    line = b'{"channel":"irc","conversationId":"c","senderId":"a","receiverId":"b"}\n'
    with subprocess.Popen(
        command("check", "--db", db), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as stream:
        stream.stdin.write(line * 21), stream.stdin.flush()
        assert b"budget_exceeded" in [stream.stdout.readline() for _ in range(21)][-1]
        delete(db, "-wal")
        stream.terminate()
        assert stream.wait(60) == 143
    with Database(db) as database:
        assert [each.kind for each in database.history()] == ["trip"]
