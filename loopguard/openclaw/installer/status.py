"""Proving that the guard is live in a running gateway."""

import filecmp
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopguard import __version__
from loopguard._config import Config, paths
from loopguard._config.blocks import spell
from loopguard._config.files import Loader, Node
from loopguard._config.tree import ENTRY, SETTINGS, dig
from loopguard._gateway_guard import GatewayDatabase
from loopguard._model.errors import ConfigError, GatewayError
from loopguard._model.facts import printable
from loopguard._model.time import now_ms
from loopguard._prose import reports
from loopguard.openclaw import backstop, folder
from loopguard.openclaw.installer import typing_indicator
from loopguard.openclaw.installer.install import describe_modes, python_problem
from loopguard.openclaw.installer.owners_reply import why_unheard
from loopguard.openclaw.owner import channels_in, owner_in

_INSTALL = "Run `loopguard openclaw install`."
_POLL = 0.1
_TURNS_WITHOUT_COST = 3  # a run that is still going has no cost yet


@dataclass(slots=True)
class Status:
    live: bool = False
    """The plugin is loaded, its child answers, and nothing is wrong."""
    owner_problem: str | None = None
    """Why the owner is not being told, and how to mend that."""
    plugin_loaded: bool = False
    child_pid: int | None = None
    database: str | None = None
    database_healthy: bool = False
    last_decision_ms: int | None = None
    mode: str | None = None
    """Of the runaway rules, with each level that differs."""
    told: str | None = None
    """Who gets the notices."""
    replies: dict[str, str] = field(default_factory=dict)
    """For each channel, whether our replies are seen there."""
    suppressed: list[str] = field(default_factory=list)
    undelivered: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class NoticeTest:
    target: str
    error: str | None
    """Why the notice did not arrive; None if it did."""
    reply_problem: str | None
    """Why a command in reply to it would not be heard; None if it would."""


def status(timeout: float = 5) -> Status:
    """Ask the running child to speak up. It does so only when the plugin inside a gateway pings it."""
    found, home = Status(), folder.default_folder()
    try:
        document = Loader().load(paths.config_file())
        if not dig(document, (*SETTINGS, "python")) or dig(document, (*ENTRY, "enabled")) is False:
            found.problems.append(f"The plugin is not installed, or is disabled. {_INSTALL}")
            if (home / folder.LAST_GOOD).exists():
                found.problems.append(
                    "Or give OpenClaw your own limits back: `loopguard openclaw uninstall`."
                )
            return found
        found = _of_config(document, home)
    except ConfigError as error:
        found.problems.append(f"The config is broken; a child keeps its last good settings. {error}")

    answer = _probe(home, timeout)
    if answer is None:
        found.problems.append(_no_answer(timeout))
    else:
        found.plugin_loaded, found.child_pid = True, answer.pid
        found.database, found.last_decision_ms = answer.database, answer.decided_ms
        if answer.is_refusing:
            found.problems.insert(0, folder.WRONG_PLUGIN)
        elif answer.version != __version__:
            found.problems.append("The gateway is guarding with an older child. Restart it.")
    if found.database:
        found = _with_database(found, GatewayDatabase(found.database), answer.store_error if answer else None)
    found.live = not found.problems
    return found


def send_test_notice(timeout: float = 30) -> list[NoticeTest]:
    """Have the running gateway send a notice to each of its targets."""
    document = Loader().load(paths.config_file())
    owner = owner_in(document)
    if not owner.targets:
        raise GatewayError(owner.describe())
    answer = _probe(folder.default_folder(), timeout, sends_notice=True)
    if answer is None or answer.tests is None:
        raise GatewayError(folder.WRONG_PLUGIN if answer and answer.is_refusing else _no_answer(timeout))
    return [
        NoticeTest(
            str(target), result.error and printable(result.error), why_unheard(document, target, result)
        )
        for target, result in zip(owner.targets, answer.tests, strict=False)
    ]


def _no_answer(timeout: float) -> str:
    return (
        f"No answer in {timeout:g} s: the gateway is down, has not loaded the plugin (restart it), or "
        "the child is not running. Look for [loopguard] in the gateway's log."
    )


def _of_config(document: Node, home: Path) -> Status:
    config = Config(document, quiet=True)
    found = Status(database=dig(document, (*SETTINGS, "db")), mode=describe_modes(config))
    owner = owner_in(document)
    found.told, found.owner_problem = owner.describe(), owner.problem
    found.replies = dict.fromkeys(channels_in(document), "none yet")
    found.warnings = [*config.warnings, *backstop.warnings(config)]
    for path in typing_indicator.still_on(document):
        found.warnings.append(
            f'{spell(path)} leaves an "is typing..." post for each suppressed message. {_INSTALL}'
        )
    if problem := python_problem(str(dig(document, (*SETTINGS, "python")))):
        found.problems.append(f"{problem} {_INSTALL}")
    if not _is_as_shipped(home / "plugin"):
        found.problems.append(
            f"The installed plugin is not this version's, and this version refuses it. {_INSTALL}"
        )
    return found


def _is_as_shipped(plugin: Path) -> bool:
    names = [file.name for file in folder.SHIPPED_PLUGIN.iterdir()]
    same, _, _ = filecmp.cmpfiles(folder.SHIPPED_PLUGIN, plugin, names, shallow=False)
    return same == names


def _with_database(found: Status, database: GatewayDatabase, childs_error: str | None) -> Status:
    if faults := database.verify() or ([childs_error] if childs_error else []):
        return replace(found, problems=found.problems + faults)
    pairs, accounts, undelivered = database.inspect(), database.reporting(), database.undelivered_notices()
    replies: dict[str, str] = {}
    for each in sorted(
        accounts, key=lambda each: each.unreported is None
    ):  # one account that reports will do
        heard = f"none, after {reports.count(each.unreported or 0, 'message')} from bots"
        replies[each.channel] = "seen" if each.unreported is None else heard
    without_costs = [
        printable(
            f"OpenClaw gave no cost for the last {each.turns_without_cost:,} turns on {each.channel} account "
            f"{each.account}, so maxCostPerDay cannot work there. The model may have no prices."
        )
        for each in accounts
        if each.turns_without_cost >= _TURNS_WITHOUT_COST
    ]
    if found.owner_problem is None and (failing := database.latest_delivery_error()):
        found.owner_problem = (
            f"The last notice could not be sent to the owner: {failing}. Check commands.ownerAllowFrom, "
            "and that the owner has a direct chat with the bot. Then run: loopguard openclaw test"
        )
    return replace(
        found,
        database_healthy=True,
        # A child that has just started has decided nothing yet.
        last_decision_ms=found.last_decision_ms or max((pair.updated_ms for pair in pairs), default=None),
        replies=found.replies | replies,
        suppressed=reports.describe_suppressed(pairs, database.holds(), now_ms()),
        undelivered=[f"{each.notice.summary} ({each.error})" for each in undelivered],
        warnings=found.warnings + without_costs,
    )


def _probe(home: Path, timeout: float, sends_notice: bool = False) -> folder.ProbeAnswer | None:
    request = folder.ProbeRequest(time.time_ns(), sends_notice)
    try:
        folder.write(home / folder.PROBE, request)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GatewayError(
            f"Cannot write in {home}: {error.strerror}. Run this as the gateway's user."
        ) from error
    for _ in range(round(timeout / _POLL)):
        time.sleep(_POLL)
        answer = folder.read_as(home / folder.ANSWER, folder.ProbeAnswer)
        if answer and answer.number >= request.number:
            return answer
    return None
