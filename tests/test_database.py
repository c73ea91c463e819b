"""The operator's side: reports, holds, releases and upkeep."""

import stat
from datetime import timedelta

import pytest

from loopguard import Database, Guard, InputError, StoreError
from tests.helpers import T0, bot, person, reasons, sql


@pytest.fixture
def database(db):
    with Database(db) as database:
        yield database


def test_inspect_puts_suppressed_pairs_first_and_filters(open_guard, clock, database):
    guard = open_guard(maxEventsPerWindow=50)
    reasons(
        guard,
        [bot(sender_id="B8")] * 40 + [bot()] * 51 + [bot(channel="irc", account_id="a", sender_id="B9")],
    )
    clock.tick(10)
    assert [(each.bots[1], each.state, each.used, each.until_ms) for each in database.inspect()] == [
        ("B7", "cooldown", 50, T0 + 60_000),
        ("B8", "ok", 40, None),
        ("B9", "ok", 1, None),
    ]
    selections = [
        {"channel": "irc"},
        {"account": "default"},
        {"conversation": "C1"},
        {"bot": "B8"},
        {"bot": "B%"},
    ]
    assert [len(database.inspect(**each)) for each in selections] == [1, 2, 3, 1, 0]
    clock.tick(50)
    assert {(each.state, each.used) for each in database.inspect()} == {("ok", 0)}


def test_history_keeps_settings_and_counts(open_guard, clock, database):
    guard = open_guard(maxEventsPerWindow=1, cooldownSeconds=5)
    reasons(guard, [bot()] * 4)
    clock.tick(timedelta(hours=2))
    guard.hold(bot="B7")
    reasons(guard, [bot()] * 2)
    guard.release(all=True)
    assert [(each.kind, each.suppressed) for each in database.history()] == [
        ("release", 0),
        ("hold", 2),
        ("trip", 3),
    ]
    trip = database.history()[-1]
    assert (trip.time_ms, trip.bots) == (T0, ("B1", "B7"))
    assert trip.settings == {"maxEventsPerWindow": 1, "windowSeconds": 60, "cooldownSeconds": 5}
    assert len(database.history(timedelta(hours=1))) == 2


def test_a_hold_covers_new_exempt_and_disabled_bots_but_no_people(open_guard, clock, database):
    guard = open_guard(exemptIds=["feed"])
    database.hold(timedelta(hours=2), conversation="C1")
    assert reasons(
        guard, [bot(-9999), bot(sender_id="feed"), person(), bot(), bot(conversation_id="C2")]
    ) == [*("held", "held", "person", "held", "within_budget")]
    assert open_guard(enabled=False).check(bot()).cooldown_until_ms == T0 + 7_200_000
    assert database.holds()[0].suppressed == 4
    clock.tick(7200)
    assert guard.check(bot()).remaining == 19


def test_the_longest_hold_is_reported_and_a_new_one_replaces_its_twin(open_guard, clock, database):
    guard = open_guard()
    database.hold(timedelta(hours=1), bot="B1")
    database.hold(all=True)
    assert guard.check(bot()).cooldown_until_ms is None
    database.hold(timedelta(minutes=1), all=True)
    assert guard.check(bot()).cooldown_until_ms == T0 + 3_600_000


def test_release_refills_only_its_selection_and_names_wider_holds(open_guard, clock, database):
    guard = open_guard(maxEventsPerWindow=40)
    reasons(guard, [bot(), bot(sender_id="B8")] * 41 + [bot(conversation_id="C2")] * 39)
    database.hold(bot="B7", conversation="C1")
    wide = database.hold(channel="slack")
    done = database.release(bot="B7")
    assert (done.pairs, done.suppressions, len(done.holds), done.still_held) == (2, 1, 1, (wide,))
    assert guard.check(bot()).reason == "held"
    database.hold(timedelta(seconds=1), channel="slack")
    clock.tick(1)
    assert [guard.check(each).remaining for each in (bot(), bot(conversation_id="C2"))] == [39, 39]
    assert guard.check(bot(sender_id="B8")).reason == "cooldown"


@pytest.mark.parametrize(
    "selection", [{}, {"bot": None}, {"bot": ""}, {"channel": "Slack"}, {"all": True, "bot": "B7"}]
)
def test_steering_needs_a_clear_selection(open_guard, selection):
    for act in (open_guard().hold, open_guard().release):
        with pytest.raises(InputError):
            act(**selection)


def test_nothing_but_a_guard_or_an_upgrade_creates_a_file(database, db):
    for act in (database.inspect, database.history, database.prune, lambda: database.release(all=True)):
        with pytest.raises(StoreError, match="no database"):
            act()
    assert not db.parent.exists()


def test_backup_of_a_running_guard(open_guard, database, tmp_path):
    reasons(open_guard(maxEventsPerWindow=1), [bot(0)] * 2)
    copy = tmp_path / "out" / "copy.db"
    copy.parent.mkdir()
    database.backup(copy)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    before = copy.read_bytes()
    with pytest.raises(StoreError, match="never overwrites"):
        database.backup(copy)
    assert (list(copy.parent.iterdir()), copy.read_bytes()) == ([copy], before)
    with Guard(copy) as restored:
        assert restored.check(bot(1)).reason == "cooldown"


def test_prune_gives_space_back(open_guard, clock, database):
    guard = open_guard()
    reasons(guard, [bot(conversation_id=n, event_id="e") for n in range(2000)])
    clock.tick(timedelta(days=2))
    pruned = database.prune()
    assert pruned.rows == 4000 and pruned.bytes_after < 60_000 < pruned.bytes_before
    assert guard.check(bot()).should_reply


def test_dead_state_goes_by_itself_and_history_after_30_days(open_guard, clock, db):
    guard = open_guard(maxEventsPerWindow=40)
    reasons(guard, [bot(-(10**8), event_id=n) for n in range(41)] + [bot(-(10**8), sender_id="B8")] * 39)
    guard.hold(bot="forever")

    def live_for(hours):
        for _ in range(hours // 12):
            clock.tick(timedelta(hours=12))
            guard.check(bot(conversation_id="busy"))
        tables = ("pairs", "shelf", "conversations", "deliveries", "history", "holds")
        return [sql(db, f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    assert live_for(24)[:3] == [3, 29, 2]
    assert live_for(12) == [1, 0, 1, 0, 2, 1]
    assert live_for(28 * 24 + 12)[4] == 2
    assert live_for(12) == [1, 0, 1, 0, 1, 1]


def test_a_guard_that_runs_once_a_week_still_prunes(open_guard, clock):
    for week in range(4):
        guard = open_guard()
        guard.check(bot(conversation_id=week))
        clock.tick(timedelta(days=7))
    assert {each.conversation_id for each in guard.inspect()} == {"2", "3"}


def test_verify(open_guard, database, db):
    with open_guard() as guard:
        reasons(guard, [bot(conversation_id=n) for n in range(300)])
    assert database.verify() == []
    sql(db, "UPDATE pairs SET state = '[]' WHERE id = 7")
    assert database.verify() == ["row 7 of pairs is unreadable: Expected `object`, got `array`"]
    with db.open("r+b") as file:
        file.seek(-8192, 2)
        file.write(b"\xff" * 8192)
    assert "row 7" not in database.verify()[0]
