"""Each fault gives an error with cause and remedy, lets people through, and passes when its cause does."""

import fcntl
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from loopguard import Database, Guard, StoreError
from tests.helpers import ROOT, bot, ours, person, python, reasons

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to act as other users")


def refuses(guard, said):
    for _ in range(2):
        with pytest.raises(StoreError, match=said):
            guard.check(bot(0))
        assert guard.check(person(0)).should_reply


def test_locked_by_another_program(open_guard, db):
    guard = open_guard(timeout=0.05)
    guard.check(bot(0))
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        refuses(guard, "locked by another program. Close")
        assert len(guard.inspect()) == 1
    with open(f"{db}-lock") as stuck:
        fcntl.flock(stuck, fcntl.LOCK_EX)
        refuses(guard, "locked by another program. Close")
        assert len(guard.inspect()) == 1
    assert guard.check(bot(0)).remaining == 18


def test_moved_away_and_back(open_guard, db):
    guard = open_guard()
    guard.check(bot(0))
    moved = db.rename(db.with_name("moved"))
    refuses(guard, "deleted, moved or emptied while in use. Put it back")
    assert not db.exists()
    moved.rename(db)
    assert guard.check(bot(0)).remaining == 18


@pytest.mark.parametrize("lose", [os.unlink, lambda db: shutil.rmtree(db.parent)])
def test_deleted_then_started_afresh_on_request(lose, open_guard, db, caplog):
    guard, idle = open_guard(), open_guard()
    guard.check(bot(0))
    lose(db)
    refuses(guard, "loopguard db upgrade")
    python("import sys, loopguard; loopguard.Database(sys.argv[1]).upgrade()", db)
    assert [each.check(bot(0)).remaining for each in (guard, idle, guard)] == [19, 18, 17]
    assert guard.verify() == []


def test_emptied_while_open(open_guard, db):
    open_guard().close()
    guard = open_guard()
    guard.check(bot(0))
    os.truncate(db, 0)
    refuses(guard, "corrupt|emptied")


def test_a_fresh_start_over_a_deleted_file_is_not_silent(open_guard, db, caplog):
    open_guard().check(bot(0))
    db.unlink()
    assert open_guard().check(bot(0)).remaining == 19
    assert "was deleted" in caplog.text


def test_replaced_by_a_backup_while_open(open_guard, db, tmp_path, caplog):
    guard = open_guard()
    guard.check(bot(0))
    guard.backup(tmp_path / "copy")
    reasons(guard, [bot(0, conversation_id=n) for n in range(200)])
    (tmp_path / "copy").rename(db)
    assert guard.check(bot(0)).remaining == 18
    assert "was replaced" in caplog.text
    assert (guard.verify(), len(guard.inspect())) == ([], 1)


def test_corrupt(open_guard, db):
    with open_guard() as guard:
        guard.check(bot(0))
    whole = db.read_bytes()
    guard = open_guard()
    root = 2048 * 2  # the first tables begin on the third page
    subprocess.run(
        ["dd", "if=/dev/urandom", f"of={db}", f"bs={root}", "seek=1", "count=9", "conv=notrunc"], check=True
    )
    refuses(guard, "corrupt.*restore a backup")
    assert guard.verify()
    db.write_bytes(whole)
    assert guard.check(bot(0)).remaining == 18


@pytest.mark.parametrize("mistake", [KeyError, TypeError])
def test_a_mistake_in_our_code_is_not_blamed_on_the_file(open_guard, monkeypatch, mistake):
    def fail(*arguments):
        raise mistake("oops")

    guard = open_guard()
    monkeypatch.setattr("loopguard._rules.budget.check", fail)
    with pytest.raises(StoreError, match=f"{mistake.__name__}.*bug in loopguard") as raised:
        guard.check(bot())
    assert "corrupt" not in str(raised.value) and isinstance(raised.value.__cause__, mistake)


FILL = """
import os, sys
from loopguard import Guard, StoreError
from tests.helpers import bot, person
os.chdir(sys.argv[1])
guard = Guard("guard.db")
with open("filler", "wb") as filler:
    filler.write(bytes(1_500_000))
answered = 0
try:
    while guard.check(bot(conversation_id=answered)).should_reply:
        answered += 1
except StoreError as error:
    print(error)
assert guard.check(person()).should_reply
os.unlink("filler")
assert guard.check(bot(conversation_id=0)).remaining == 18
assert len(guard.inspect()) == answered and not guard.verify()
"""


def test_disk_full(tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    done = subprocess.run(
        [*mounted, sys.executable, "-c", FILL, tmp_path], capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr
    assert "the disk is full. Free some space" in done.stdout


@pytest.fixture
def shared():
    """A folder that other users can reach, which pytest's own are not."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        with Guard(Path(folder, "warm.db")) as guard:  # imports all, as others may not read our Python
            guard.check(bot())
            guard.inspect()
        yield Path(folder)


def as_user(uid, action):
    """Run `action` in a process of that user, if we are root. Returns its result or error as text."""
    read, write = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            if os.geteuid() == 0:
                os.setuid(uid)
            os.write(write, str(action()).encode())
        except BaseException as error:
            os.write(write, repr(error).encode())
        finally:
            os._exit(0)
    os.close(write)
    with open(read) as result:
        text = result.read()
    os.waitpid(pid, 0)
    return text


def spend(path, close=True):
    guard = Guard(path)
    remaining = guard.check(bot()).remaining
    if close:
        guard.close()
    else:
        spend.kept = guard  # the process then ends as if killed
    return remaining


def test_read_only_folder(shared):
    path = shared / "guard.db"
    assert as_user(5001, lambda: spend(path)) == "19"
    shared.chmod(0o555)
    for each in (path, shared / "new.db"):
        said = as_user(5001, lambda each=each: spend(each))
        assert "StoreError" in said and "read-only" in said and "permissions" in said
    assert as_user(5001, lambda: len(Database(path).inspect())) == "1"
    shared.chmod(0o777)
    assert as_user(5001, lambda: spend(path)) == "18"


@needs_root
@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("inspector", [0, 5002])
def test_inspect_by_another_user_leaves_the_owner_able_to_write(shared, inspector, closed):
    path = shared / "guard.db"
    assert as_user(5001, lambda: spend(path, closed)) == "19"
    assert "permissions" in as_user(5002, Database(path).inspect)
    files = sorted(shared.iterdir())
    for file in files:
        file.chmod(0o644)
    assert as_user(inspector, lambda: Database(path).inspect()[0].used) == "1"
    assert sorted(shared.iterdir()) == files
    assert as_user(5001, lambda: spend(path)) == "18"


@needs_root
def test_a_release_under_sudo_leaves_the_owner_able_to_write(shared):
    path = shared / "guard.db"
    as_user(5001, lambda: spend(path))
    (shared / "guard.db-lock").unlink()
    assert as_user(0, lambda: Database(path).release(all=True).pairs) == "1"
    assert as_user(5001, lambda: spend(path)) == "19"


def test_random_damage_gives_a_result_or_a_store_error(talk, db, tmp_path):
    chat = talk({"maxEventsPerWindow": 12}, maxTurns=6)
    chat.turns(9, sender_name="Seven"), chat.turns(20, sender_id="B8", reply={"reply_to": "x"}, thread_id="t")
    chat.says(person, thread_id="u"), chat.guard.hold(bot="x"), chat.guard.mark("y", "bot", channel="slack")
    chat.guard.close()
    whole, pick, refused = db.read_bytes(), random.Random(0), 0
    in_use = [at for at, byte in enumerate(whole) if byte]
    for number in range(int(os.environ.get("DAMAGED_FILES", 120))):
        damaged = bytearray(whole)
        for at in pick.sample(in_use, pick.choice([1, 3, 10])):
            damaged[at] = pick.randrange(256)
        (path := tmp_path / f"damaged{number}.db").write_bytes(damaged)
        database = Database(path)
        for act in (
            database.verify,
            database.inspect,
            database.history,
            database.usage,
            partial(work_on, path),
        ):
            try:
                act()
            except StoreError as error:
                refused += 1
                assert str(error).isprintable()
    assert refused > 50


def work_on(path):
    with Guard(path) as guard:
        reasons(guard, [bot(), bot(sender_id="B8", thread_id="t", text="a"), ours(text="b"), person()])
        guard.release(all=True)
