import copy
import json

import pytest

from loopguard import Config
from loopguard._config.files import Loader
from loopguard._config.tree import place
from loopguard.openclaw import backstop, folder
from loopguard.openclaw.installer import typing_indicator
from loopguard.openclaw.settings import our_part, with_saved_settings
from tests.config.test_layers import CASES, limit
from tests.helpers import block, overlay


def patched(document, plan):
    result = {"channels": copy.deepcopy(document["channels"])}
    for (*parents, key), value in plan.native.items():
        node = place(result, parents)
        node.pop(key) if value is None else node.update({key: value})
    return result


def installed(document):
    plan = backstop.install(Config(document))
    return patched(document, plan) | overlay(plan.overlay, backstop=plan.record)


def uninstalled(document):
    return patched(document, backstop.uninstall(Config(document)))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_operators_limits_hold_at_every_level_through_install_and_uninstall(case):
    scope = case["channel"], case["account"], case["conversation"]
    wanted = Config(case["config"]).settings(*scope)
    after = installed(case["config"])
    assert Config(after).settings(*scope) == wanted
    built_in = Config({"channels": after["channels"]}).settings(*scope)
    assert built_in.max_events_per_window == backstop.loosened(wanted.max_events_per_window)
    assert backstop.warnings(Config(after)) == backstop.blind_spots(Config(after))
    assert installed(after) == after
    assert Config(uninstalled(after)).settings(*scope) == wanted


@pytest.fixture
def document():
    return installed({"channels": {"slack": limit(5) | {"botToken": "SECRET"}, "telegram": {}}})


def budget(document):
    return Config(document).settings("slack").max_events_per_window


def laid_over(document):
    return document["plugins"]["entries"]["loopguard"]["config"]["channels"]


def test_an_edit_to_the_built_in_budget_is_reported_then_adopted(document):
    document["channels"]["slack"] |= limit(3)
    hidden, first = backstop.warnings(Config(document))
    assert "channels.slack.botLoopProtection.maxEventsPerWindow is hidden by plugins." in hidden
    assert "trips first on slack" in first
    assert (budget(installed(document)), budget(uninstalled(document))) == (3, 3)
    assert backstop.warnings(Config(installed(document))) == []


def test_an_edit_to_the_overlay_is_kept(document):
    laid_over(document)["slack"] = limit(40)
    (warning,) = backstop.warnings(Config(document))
    assert "trips first" in warning
    assert installed(document)["channels"]["slack"]["botLoopProtection"] == {"maxEventsPerWindow": 120}
    assert budget(uninstalled(document)) == 40
    laid_over(document)["slack"] = {}
    assert (budget(installed(document)), budget(uninstalled(document))) == (20, 20)


def test_the_overlay_wins_over_a_backstop_that_was_raised_by_hand_or_not_yet(document):
    laid_over(document)["slack"] = limit(40)
    cut_short = installed(document) | {"channels": copy.deepcopy(document["channels"])}
    document["channels"]["slack"] |= limit(120)
    assert (budget(uninstalled(document)), budget(uninstalled(cut_short))) == (40, 40)


@pytest.mark.parametrize("defaults", [{}, {"maxEventsPerWindow": 20}])
def test_uninstall_leaves_a_default_budget_only_where_there_was_one(defaults):
    after = installed(installed({"channels": {"defaults": block(**defaults)}}))
    assert uninstalled(after)["channels"]["defaults"] == block(**defaults)


def test_a_file_that_cannot_be_written_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    for value in (1, "\ud83d"):
        folder.try_to_write(tmp_path / "taken", value)
    assert [each.name for each in tmp_path.iterdir()] == ["taken"]


def test_an_install_cut_short_can_be_run_again(document):
    cut = copy.deepcopy(document) | {"channels": {"slack": limit(5) | {"botToken": "SECRET"}, "telegram": {}}}
    assert installed(cut) == document


def test_uninstall_adds_nothing_that_openclaw_refuses_or_that_opens_a_room(document):
    laid_over(document)["telegram"] = limit(2)
    laid_over(document)["slack"] = block(cooldownSeconds=9, botIds=["B"]) | {"channels": {"C1": limit(1)}}
    assert uninstalled(document)["channels"]["slack"] == block(cooldownSeconds=9) | {"botToken": "SECRET"}
    assert uninstalled(document)["channels"]["telegram"] == {}
    assert sum("dropped" in line for line in backstop.uninstall(Config(document)).lines) == 3
    assert "SECRET" not in json.dumps(document["plugins"])


def test_bots_that_only_the_backstop_can_see_are_reported_until_listed():
    matrix = {"accounts": {"a": {"userId": "@a:x"}, "b": {"userId": "${OTHER}"}}}
    document = installed({"channels": {"buzz": {}, "matrix": matrix}})
    buzz, account = backstop.warnings(Config(document))
    assert "on buzz" in buzz and "channels.matrix.accounts.b has no userId" in account
    laid_over(document).update(buzz=block(botIds=["key"]), matrix=block(botIds=["@b:x"]))
    assert backstop.warnings(Config(document)) == []


def test_a_room_that_only_openclaw_can_match_keeps_its_own_budget():
    after = installed({"channels": {"slack": {"channels": {"#general": limit(2), "C1": limit(3)}}}})
    assert after["channels"]["slack"]["channels"] == {"#general": limit(2), "C1": limit(13)}
    assert len(Config(after).warnings) == 1


def test_the_operators_numbers_outlive_openclaws_own_uninstall(document, tmp_path):
    laid_over(document)["defaults"]["botLoopProtection"]["runaway"] = {"mode": "watch"}
    config = Config(document)
    folder.write(tmp_path / folder.LAST_GOOD, our_part(document, config))
    left = with_saved_settings(Loader().load({"channels": document["channels"]}), tmp_path)
    assert installed(left) == document
    assert budget(uninstalled(left)) == 5


def test_google_chats_typing_post_is_turned_off_and_back():
    chat = {"accounts": {"a": {"typingIndicator": "reaction"}, "b": {}}}
    edits, record = typing_indicator.turning_off({"channels": {"googlechat": chat}})
    after = patched({"channels": {"googlechat": chat}}, backstop.Plan(edits)) | overlay(
        {}, typingIndicators=record
    )
    assert len(edits) == 2 and typing_indicator.turning_off(after) == ({}, record)
    assert (
        patched(after, backstop.Plan(typing_indicator.turning_back(after)))["channels"]["googlechat"] == chat
    )
