import shutil
import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine

from loopguard import Config, Database, Guard, StoreError
from loopguard._store import migrate, tables
from tests.helpers import DATA, Talk, bot, ours, person, python, reasons, sql


def test_the_tables_in_code_match_the_revisions(open_guard, db):
    open_guard()
    assert ScriptDirectory(migrate.SCRIPTS).get_heads() == [tables.REVISION]
    engine = create_engine(f"sqlite:///{db}")
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()
    for table in tables.metadata.sorted_tables:  # Alembic does not compare primary keys
        found = {row[1] for row in sql(db, f"PRAGMA table_info({table.name})") if row[5]}
        assert found == {column.name for column in table.primary_key}


@pytest.mark.parametrize("fixture", sorted(DATA.glob("schema-*.db")), ids=lambda path: path.name)
def test_a_released_database_opens_whole(fixture, tmp_path, clock):
    """See tests/data/README.md for what the files hold."""
    path = shutil.copy(fixture, tmp_path)
    history = (
        "kind, time_ms, channel, account, conversation, bot_a, bot_b, reason, until_ms, settings, suppressed"
    )
    documented = ("* FROM events", "* FROM cooldowns", f"{history} FROM history")
    before = [sorted(sql(path, f"SELECT {each}"), key=repr) for each in documented]
    reports = Database(path).inspect(), Database(path).history()
    with Guard(path, {"maxEventsPerWindow": 50}) as guard:
        assert [sorted(sql(path, f"SELECT {each}"), key=repr) for each in documented] == before
        assert all(before) and (guard.inspect(), guard.history()) == reports and guard.verify() == []
        assert {"hold", "stop", "trip"} <= {each.kind for each in guard.history()}
        assert guard.check(bot(0, conversation_id="busy", event_id=0)).reason == "duplicate"
        assert guard.check(bot(0, conversation_id="busy")).remaining == 9
        suppressed = [bot(0, conversation_id=each) for each in ("tripped", "held", "stopped")]
        assert reasons(guard, suppressed) == ["cooldown", "held", "runaway_repeats"]
        assert {each.suppressed for each in guard.history() if each.kind in ("trip", "stop")} == {2}
        guard.check(person(0, conversation_id="stopped"))
        guard.release(conversation="held")
        assert reasons(guard, suppressed) == ["cooldown", "within_budget", "within_budget"]


@pytest.mark.parametrize("name", ["schema-0002.db", "schema-0003.db"])
def test_what_the_runaway_rules_remember_opens_whole(name, tmp_path, clock):
    with Guard(shutil.copy(DATA / name, tmp_path)) as guard:
        assert guard.check(bot(0, conversation_id="retried", event_id="e")).reason == "runaway_redelivery"
        assert guard.check(bot(0, conversation_id="looping", text="ok")).reason == "runaway_repeats"
        assert guard.check(person(0, sender_id="U9")).reason == "within_budget"
        guard.check(ours(0, conversation_id="in flight", reply_to="waiting"))
        assert [(each.bot_name, each.turns, each.cost) for each in guard.usage()] == [
            *[("Seven", 10, 5)] * 2,
            *[("Seven", turns, None) for turns in (3, 1)],
        ]
        assert "Seven" in guard.history(conversation="stopped")[0].notice.text


@pytest.mark.parametrize("name", ["schema-0002.db", "schema-0003.db"])
def test_allowances_totals_and_what_was_told_carry_over(name, tmp_path, clock):
    path = shutil.copy(DATA / name, tmp_path)
    chat = Talk(
        Guard(path, {"maxEventsPerWindow": 999, "runaway": {"maxTurns": 12, "maxTurnsPerDay": 40}}), clock
    )
    assert sql(path, "SELECT turns, all_turns, cost_millionths FROM accounts") == [(23, 23, 10_000_000)]
    assert sql(path, "SELECT count(*), total(cost) FROM messages WHERE answered_ms") == [(24, 10)]
    assert {each.conversation_id: each.turns for each in chat.guard.inspect() if each.turns} == {
        "retried": 3,
        "stopped": 10,
        "looping": 10,
    }
    assert chat.turns(9, conversation_id="looping", event_id=None) == 1  # the bot has 24 across conversations
    chat.clock.tick(61)
    chat.guard.config = Config({"maxEventsPerWindow": 1})
    assert reasons(chat.guard, [bot(conversation_id="tripped")] * 2)[-1] == "budget_exceeded"
    assert "trip" not in dict(chat.told) and "runaway_repeats" not in dict(chat.told).values()
    chat.guard.release(all=True)
    assert sql(path, "SELECT turns, all_turns, cost_millionths FROM accounts") == [(0, 0, 0)]
    chat.guard.close()


def test_a_command_does_not_change_the_schema_under_an_older_guard(tmp_path):
    path = shutil.copy(DATA / "schema-0001.db", tmp_path)
    with closing(sqlite3.connect(path)) as older_guard:
        older_guard.execute("SELECT * FROM holds").fetchall()
        with pytest.raises(StoreError, match="older schema and is in use"):
            Database(path).hold(all=True)
        Database(path).backup(tmp_path / "copy.db")
    assert sql(tmp_path / "copy.db", "SELECT * FROM alembic_version") == [("0001",)]
    with Database(path) as database:
        assert database.hold(all=True).until_ms is None


def test_a_later_revision_applies_on_open_or_not_at_all(open_guard, db, tmp_path, monkeypatch):
    with open_guard(maxEventsPerWindow=1) as guard:
        reasons(guard, [bot(0)] * 2)
    scripts = shutil.copytree(migrate.SCRIPTS, tmp_path / "migrations")
    monkeypatch.setattr(migrate, "SCRIPTS", scripts)
    for module in ("connections", "reader", "open_database"):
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
