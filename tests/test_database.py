"""The operator's side: reports, holds, releases and upkeep."""

import stat
from datetime import timedelta

import pytest

from loopguard import Database, Guard, InputError, StoreError
from tests.helpers import T0, bot, ours, person, reasons, sql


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
    "selection",
    [{}, {"bot": None}, {"bot": ""}, {"channel": "Slack"}, {"all": True, "bot": "B7"}, {"room": "C1"}],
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


def test_a_backup_needs_no_hard_links(open_guard, tmp_path, monkeypatch):
    monkeypatch.delattr("os.link")
    guard = open_guard()
    guard.check(bot())
    guard.backup(tmp_path / "copy.db")
    assert len(Database(tmp_path / "copy.db").inspect()) == 1


def test_plain_sql_says_which_messages_we_answered_and_at_what_cost(talk, db):
    chat = talk()
    chat.turns(1, reply={"cost": 0.25}, event_id="from a bot")
    chat.turns(1, reply={"cost": 0.5}, event_id="from a person", make=person)
    chat.says(event_id="unanswered")
    answered = sql(db, f"SELECT event_id, cost FROM messages WHERE answered_ms >= {T0}")
    assert answered == [("from a bot", 0.25), ("from a person", 0.5)]


def test_prune_gives_space_back(open_guard, clock, database):
    guard = open_guard()
    reasons(guard, [ours()] + [bot(conversation_id=n, event_id="e") for n in range(2000)])
    clock.tick(timedelta(days=2))
    pruned = database.prune()
    assert pruned.rows == 4000 and pruned.bytes_after < 80_000 < pruned.bytes_before
    assert guard.check(bot()).should_reply


def test_dead_state_goes_by_itself_and_history_after_30_days(open_guard, clock, db):
    guard = open_guard(maxEventsPerWindow=40)
    reasons(guard, [bot(-(10**8), event_id=n) for n in range(41)] + [bot(-(10**8), sender_id="B8")] * 39)
    guard.hold(bot="forever")
    reasons(guard, [bot(sender_id="B9", sender_name="Nine"), ours(text="hello")])

    def live_for(hours):
        for _ in range(hours // 12):
            clock.tick(timedelta(hours=12))
            guard.check(bot(conversation_id="busy"))
        tables = ("pairs", "pair_events", "messages", "posts", "allowances", "exchanges", "names", "history")
        return [sql(db, f"SELECT count(*) FROM {table}")[0][0] for table in tables]

    assert live_for(24) == [4, 41, 3, 0, 4, 0, 1, 2]
    assert live_for(24) == [1, 1, 2, 0, 0, 0, 1, 2]
    assert live_for(28 * 24)[-1] == 2
    assert live_for(24) == [1, 1, 2, 0, 0, 0, 0, 1]
    assert sql(db, "SELECT turns, all_turns FROM accounts") == [(0, 0)]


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
    sql(db, "UPDATE pairs SET budget = 'many', mode = 'of' WHERE id = 7")
    assert database.verify() == [
        f"pairs.{name} holds a wrong value in 1 of its rows" for name in ("budget", "mode")
    ]
    with db.open("r+b") as file:
        file.seek(-8192, 2)
        file.write(b"\xff" * 8192)
    assert "wrong value" not in database.verify()[0]


def test_a_misspelt_filter_is_named(open_guard):
    guard = open_guard()
    for report in (guard.inspect, guard.holds, guard.history, guard.usage):
        with pytest.raises(InputError, match="'conversation_id' is not a filter"):
            report(conversation_id="C1")


@pytest.mark.parametrize("first_heard", ["C1", "elsewhere"])
def test_a_hold_set_by_a_clock_far_ahead_lasts_only_its_time(open_guard, clock, first_heard):
    guard = open_guard()
    clock.tick(timedelta(days=400))
    guard.check(bot())
    guard.hold(timedelta(hours=2), conversation="C1")
    clock.tick(timedelta(days=-400))
    assert guard.holds()[0].until_ms == T0 + 7_200_000
    guard.check(bot(conversation_id=first_heard))
    clock.tick(7199)
    assert guard.check(bot()).reason == "held"
    clock.tick(1)
    assert guard.check(bot()) and guard.holds() == []


def test_history_since_has_a_hold_that_has_just_suppressed_a_message(open_guard, clock):
    guard = open_guard()
    guard.hold(all=True)
    clock.tick(timedelta(hours=5))
    assert guard.history(timedelta(hours=1)) == []
    guard.check(bot())
    assert [each.kind for each in guard.history(timedelta(hours=1))] == ["hold"]


@pytest.mark.parametrize("change", [{"exemptIds": ["B7"]}, {"enabled": False}])
def test_a_cooldown_is_not_shown_for_a_bot_that_is_being_admitted(open_guard, clock, change):
    reasons(open_guard(maxEventsPerWindow=1), [bot()] * 2)
    guard = open_guard(**change)
    assert guard.check(bot()) and [each.state for each in guard.inspect()] == ["ok"]


def test_a_hold_says_when_it_may_hold_nothing(open_guard):
    guard = open_guard(exemptIds=["feed"])
    reasons(guard, [bot(), person(), bot(sender_id="feed")])
    assert [guard.hold(**each).warnings for each in ({"bot": "B7"}, {"bot": "feed"}, {"all": True})] == [
        ()
    ] * 3
    assert "taken for a person" in guard.hold(bot="U1").warnings[0]
    for unseen in ({"bot": "B70"}, {"conversation": "c1"}, {"channel": "irc"}):
        assert "No bot has lately been seen" in guard.hold(**unseen).warnings[0]
    guard.mark("U1", "bot", channel="slack")
    assert guard.hold(bot="U1").warnings == ()


def test_names_allowances_and_usage(talk):
    chat = talk()
    chat.turns(3, reply={"cost": 0.5}, sender_name="Old", conversation_name="#ops")
    chat.turns(5, sender_id="B8")
    chat.says(sender_name="Seven")
    assert [
        (each.bot_names, each.conversation_name, each.turns, each.max_turns) for each in chat.guard.inspect()
    ] == [
        ((None, None), "#ops", 5, 100),
        ((None, "Seven"), "#ops", 3, 100),
    ]
    chat.says(person, sender_name="Ann")
    assert [(each.bot_name, each.turns, each.cost) for each in chat.guard.usage()] == [
        ("Seven", 3, 1.5),
        (None, 5, None),
    ]
    assert sorted(sql(chat.guard.path, "SELECT name FROM names")) == [("#ops",), ("Seven",)]
    chat.clock.tick(timedelta(days=1))
    assert chat.guard.usage() == []
