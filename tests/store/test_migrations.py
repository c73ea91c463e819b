import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine

from loopguard import Database, Guard, StoreError
from loopguard._store import migrate, tables
from tests.helpers import DATA, bot, config_with, ours, python, reasons, sql


def test_the_tables_in_code_match_the_revisions(open_guard, db):
    open_guard()
    assert ScriptDirectory(migrate.SCRIPTS).get_heads() == [tables.REVISION]
    engine = create_engine(f"sqlite:///{db}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()
    for table in tables.metadata.sorted_tables:  # Alembic compares neither order nor keys
        found = [(row[1], bool(row[5])) for row in sql(db, f"PRAGMA table_info({table.name})")]
        assert found == [(column.name, column.primary_key) for column in table.c]


@pytest.mark.parametrize("fixture", sorted(DATA.glob("schema-*.db")), ids=lambda path: path.name)
def test_a_released_database_opens_whole(fixture, tmp_path, clock):
    """See tests/data/README.md for what the files hold."""
    config = config_with(maxEventsPerWindow=50, runaway={"mode": "enforce"})
    with Guard(shutil.copy(fixture, tmp_path), config) as guard:
        assert guard.verify() == []
        assert sorted(each.kind for each in guard.history()) == ["hold", "stop", "trip"]
        assert guard.check(bot(0, conversation_id="busy", event_id=0)).reason == "duplicate"
        assert guard.check(bot(0, conversation_id="busy")).remaining == 9
        rooms = ("tripped", "held", "stopped")
        assert reasons(guard, [bot(0, conversation_id=each) for each in rooms]) == [
            "cooldown",
            "held",
            "runaway_repeats",
        ]
        assert guard.check(bot(0, conversation_id="retried", event_id="e")).reason == "runaway_redelivery"
        again = reasons(guard, [bot(0, conversation_id="retried", event_id="once")] * 3)
        assert again == ["duplicate", "duplicate", "runaway_redelivery"]
        guard.check(ours(-5, conversation_id="looping"))
        assert guard.check(bot(0, conversation_id="looping", text="ok")).reason == "runaway_repeats"


def test_a_later_revision_applies_on_open_or_not_at_all(open_guard, db, tmp_path, monkeypatch):
    with open_guard(maxEventsPerWindow=1) as guard:
        reasons(guard, [bot(0)] * 2)
    scripts = shutil.copytree(migrate.SCRIPTS, tmp_path / "migrations")
    monkeypatch.setattr(migrate, "SCRIPTS", scripts)
    for module in ("connections", "reader", "session"):
        monkeypatch.setattr(f"loopguard._store.{module}.REVISION", "next")
    head = f"from alembic import op\nrevision, down_revision = 'next', '{tables.REVISION}'\n"
    good = head + "def upgrade():\n    op.execute('CREATE TABLE more (x)')\n"
    (scripts / "versions/next.py").write_text(good + "    op.execute('no such statement')\n")
    with pytest.raises(StoreError):
        open_guard()
    (scripts / "versions/next.py").write_text(good)
    assert len(Database(db).inspect()) == 1
    assert sql(db, "SELECT * FROM alembic_version") == [(tables.REVISION,)]
    assert open_guard().check(bot(1)).reason == "cooldown"
    assert sql(db, "SELECT * FROM more") == []


def test_migrating_leaves_logging_alone_and_a_current_file_needs_no_alembic(db):
    code = """
import logging, sys, loopguard
host = logging.getLogger("host")
loopguard.Guard(sys.argv[1]).close()
print("alembic" in sys.modules, host.disabled, logging.root.handlers, logging.root.level)"""
    assert [python(code, db), python(code, db)] == ["True False [] 30\n", "False False [] 30\n"]


@pytest.mark.parametrize("existing", [False, True])
def test_the_files_are_private_and_in_wal_mode(existing, open_guard, db):
    if existing:
        db.parent.mkdir()
        db.touch(0o644)
    open_guard().check(bot())
    assert [stat.S_IMODE(file.stat().st_mode) for file in db.parent.iterdir()] == [0o600] * 4
    assert sql(db, "PRAGMA journal_mode") == [("wal",)]


def newer(path):
    Guard(path).close()
    sql(path, "UPDATE alembic_version SET version_num = '9999'")


def foreign(path):
    with closing(sqlite3.connect(path)) as other:
        other.executescript(
            "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('0001')"
        )


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (newer, "newer schema"),
        (foreign, "not a loopguard database"),
        (lambda path: path.write_text("{token: 'x'}" * 20), "not a loopguard database"),
        (lambda path: path.write_text("\n"), "not a loopguard database"),
    ],
)
def test_other_files_are_refused_untouched(make, said, tmp_path):
    make(tmp_path / "other.db")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for use in (Guard, lambda path: Database(path).inspect(), lambda path: Database(path).hold(all=True)):
        with pytest.raises(StoreError, match=said):
            use(tmp_path / "other.db")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
