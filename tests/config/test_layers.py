import json

import pytest
from hypothesis import given

from loopguard import Config, ConfigError, Guard, adapters
from tests.helpers import DATA, block, config_with, damaged, overlay

CASES = json.loads((DATA / "openclaw-config-cases.json").read_text())


def budget(config, *scope):
    return Config(config).settings(*scope).max_events_per_window


def limit(number):
    return block(maxEventsPerWindow=number)


@pytest.mark.parametrize("tree", ["native", "overlay", "own_keys"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_settings_recorded_from_openclaw(case, tree):
    config = Config(overlay(case["config"]["channels"]) if tree == "overlay" else case["config"])
    if tree == "own_keys":
        config = Config(json.loads(json.dumps(config.own_keys())))
    scope = case["channel"], case["account"], case["conversation"]
    assert {key: config.explain(*scope)[key].value for key in case["expect"]} == case["expect"]
    assert config.settings(*scope).max_events_per_window == case["expect"]["maxEventsPerWindow"]


def test_the_overlay_wins_at_its_own_level_and_hides_nothing_else():
    native = {
        "matrix": limit(9) | {"groups": {"*": limit(4)}},
        "slack": limit(8) | {"channels": {"C1": limit(3)}},
    }
    laid = {"defaults": limit(50), "slack": limit(7), "matrix": {"groups": {"!r:x": block(botIds=["@b:x"])}}}
    config = {"channels": native} | overlay(laid)
    scopes = [("irc",), ("slack",), ("slack", "default", "C1"), ("matrix", "default", "!r:x")]
    assert [budget(config, *scope) for scope in scopes] == [50, 7, 3, 4]
    assert Config(config).explain("matrix", conversation="!r:x")["botIds"].key == (
        'plugins.entries.loopguard.config.channels.matrix.groups["!r:x"].botLoopProtection.botIds'
    )


def test_any_other_channel_has_every_level_and_runaway_layers_key_by_key():
    room = block(runaway={"maxTurns": 9})
    channel = block(runaway={"quietSeconds": 30}) | {"accounts": {"a": limit(2)}, "groups": {-100: room}}
    config = config_with(runaway={"mode": "enforce", "maxTurns": 5})
    config["channels"]["telegram"] = channel
    found = Config(config).settings("telegram", "a", "-100")
    assert (found.runaway_mode, found.quiet_seconds, found.max_turns, found.max_events_per_window) == (
        "enforce",
        30,
        9,
        2,
    )


@pytest.mark.parametrize("key", ["c01ab", "<#C01AB|ops>", "team:T1:channel:C01AB", "Channel:c01ab"])
def test_slack_room_spellings(key):
    assert (
        budget(
            {"channels": {"slack": {"channels": {key: limit(3), "C01AB": {}}}}}, "slack", "default", "C01AB"
        )
        == 3
    )


def test_a_matrix_accounts_room_block_replaces_the_channels_whole():
    channel = {
        "groups": {"room:!r:x": limit(3)},
        "accounts": {"a": {"groups": {"room:!r:x": block(windowSeconds=5)}}},
    }
    assert [budget({"channels": {"matrix": channel}}, "matrix", each, "!r:x") for each in "ab"] == [20, 3]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        *[
            ({"windowSeconds": bad}, "windowSeconds must be a whole number")
            for bad in (0, -1, 5.5, "5", True, None, 2**53)
        ],
        ({"windowSeconds": float("nan")}, "windowSeconds must be a whole number"),
        ({"enabled": 0}, "enabled must be true or false"),
        ({"maxEventPerWindow": 5}, "maxEventPerWindow is not a setting. Did you mean maxEventsPerWindow?"),
        ({"runaway": {"maxturn": 5}}, "runaway.maxturn is not a setting. Did you mean maxTurns?"),
        ({"runaway": {"mode": "on"}}, 'runaway.mode must be "off", "watch" or "enforce"'),
        ({"runaway": "enforce"}, "runaway must be an object"),
        ({"botIds": "@b:x"}, "botIds must be a list"),
        ({"exemptIds": [""]}, "exemptIds must be a list"),
    ],
)
def test_every_block_is_validated(keys, said):
    with pytest.raises(ConfigError) as raised:
        Config({"channels": {"matrix": {"accounts": {"a": block(**keys)}}}})
    assert f"channels.matrix.accounts.a.botLoopProtection.{said}" in str(raised.value)


@pytest.mark.parametrize(
    ("channels", "advice"),
    [
        ({"slack": {"channels": {"#general": limit(1)}}}, "write the channel's id"),
        ({"slack": {"channels": {"general": limit(1)}}}, "write the channel's id"),
        ({"matrix": {"groups": {"#general": limit(1)}}}, "write the room's id"),
        (
            {"discord": {"guilds": {"1": {"channels": {"#general": limit(1)}}}}},
            "write it under channels.discord",
        ),
        ({"feishu": limit(1)}, "channels.defaults.botLoopProtection only"),
        ({"slack": {"botLoopProtecton": {}}}, "did you mean botLoopProtection"),
        (limit(1), "write it under channels.defaults"),
    ],
)
def test_what_cannot_be_applied_warns_once(channels, advice, caplog):
    config = Config({"channels": channels})
    assert config.settings(next(iter(channels)), "default", "#general").max_events_per_window == 20
    (message,) = caplog.messages
    assert advice in message


def test_feishu_still_takes_our_own_keys():
    assert Config(overlay({"feishu": block(exemptIds=["ou_1"])})).settings("feishu").exempt_ids == {"ou_1"}


@pytest.mark.parametrize(
    ("accounts", "bot_ids", "reason", "warnings"),
    [("a", [], "person", 1), ("a", ["@c:x"], "person", 0), ("ab", [], "within_budget", 0)],
)
def test_matrix_bots(accounts, bot_ids, reason, warnings, db, caplog):
    config = {"channels": {"matrix": {"accounts": {each: {"userId": f"@{each}:x"} for each in accounts}}}}
    with Guard(db, config) as guard:
        for number in "12":
            event = {"type": "m.room.message", "sender": "@b:x", "event_id": number, "content": {}}
            facts = adapters.matrix(event, self_id="@a:x", account_id="a", room_id="!r:x", bot_ids=bot_ids)
            assert guard.check(facts).reason == reason
    assert len(caplog.messages) == warnings


ROOM = {"account": "a"} | block(enabled=True, windowSeconds=5, botIds=["b"], runaway={"mode": "off"})
TREE = {"matrix": {"groups": {"!r": ROOM}, "accounts": {"a": {"userId": "@a", "rooms": {"*": ROOM}}}}}


@given(damaged({"channels": TREE} | overlay(TREE)))
def test_any_json_gives_settings_or_a_config_error(document):
    try:
        config = Config(document if isinstance(document, dict) else {"channels": document})
    except ConfigError as error:
        assert str(error).isprintable()
    else:
        assert config.settings("matrix", "a", "!r") == Config(config.own_keys()).settings("matrix", "a", "!r")


def test_a_bare_block_is_the_shared_default(tmp_path):
    bare = {"maxEventsPerWindow": 3, "runaway": {"maxTurns": 50}}
    (file := tmp_path / "bare.json5").write_text(json.dumps(bare))
    for source in (bare, file, Config(bare).own_keys()):
        found = Config(source).settings("feishu")
        assert (found.max_events_per_window, found.max_turns) == (3, 50)
    mixed = bare | {"channels": {"slack": limit(9)}}
    assert [budget(mixed, channel) for channel in ("slack", "irc")] == [9, 3]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"maxEventPerWindow": 3}, "Did you mean maxEventsPerWindow"),
        ({"maxTurns": 3}, "Did you mean runaway"),
        ({"windowSeconds": 3, "colour": 1}, "colour is not a setting"),
        (limit(3), "botLoopProtection is not applied"),
        ({"defaults": limit(3)}, "defaults.botLoopProtection is not applied"),
        ({"slack": {"maxEventsPerWindow": 3}}, "slack.maxEventsPerWindow is not applied"),
        ({"channels": {"defaults": {"cooldownSeconds": 3}}}, "defaults.cooldownSeconds is not applied"),
        ({"plugins": {"entries": {"loopguard": {"config": limit(3)}}}}, "is not applied"),
    ],
)
def test_a_config_with_no_setting_that_can_be_used_is_refused(config, said):
    with pytest.raises(ConfigError, match=said):
        Config(config)


def test_only_what_looks_meant_for_us_is_warned_of():
    real = {"gateway": {}, "agents": {"maxTurns": 3}, "plugins": {"entries": {"other": {"botIds": []}}}}
    assert Config(real).warnings == Config({}).warnings == ()
    assert "no loopguard settings" in Config({"limit": 3}).warnings[0]
    assert (
        "slack.botIds is not applied"
        in Config({"channels": {"slack": limit(3) | {"botIds": []}}}).warnings[0]
    )
