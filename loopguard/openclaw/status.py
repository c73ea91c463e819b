"""Proving that the guard is live in a running gateway."""

import filecmp
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loopguard import __version__
from loopguard._config import Config, paths
from loopguard._config.blocks import spell
from loopguard._config.files import Loader, Node
from loopguard._config.tree import dig
from loopguard._database import Database
from loopguard._model import wording
from loopguard._model.errors import ConfigError, GatewayError
from loopguard._model.time import now_ms
from loopguard._store import queries
from loopguard._store.reader import read
from loopguard.openclaw import backstop, folder, typing_indicator
from loopguard.openclaw.install import describe_modes, python_problem
from loopguard.openclaw.outbox import Outbox
from loopguard.openclaw.owner import channels_in, owner_in
from loopguard.openclaw.settings import ENTRY, SETTINGS

_INSTALL = "Run `loopguard openclaw install`."
_POLL = 0.1


@dataclass(slots=True)
class Status:
    live: bool = False
    """The plugin is loaded, its child answers, and nothing is wrong."""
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
        found.problems.append(
            f"No answer in {timeout:g} s: the gateway is down, has not loaded the plugin (restart it), or "
            "the child is not running. Look for [loopguard] in the gateway's log."
        )
    else:
        found.plugin_loaded, found.child_pid = True, answer["pid"]
        found.database, found.last_decision_ms = answer["db"], answer["decidedMs"]
        is_current = (answer["version"], answer.get("plugin")) == (__version__, folder.plugin_digest())
        if not is_current and _is_as_shipped(home / "plugin"):
            found.problems.append("The gateway is guarding with an older plugin or child. Restart it.")
    if found.database:
        found = _with_database(found, Database(found.database), answer and answer["storeError"])
    found.undelivered = [f"{each.notice.summary} ({each.error})" for each in Outbox(home).undelivered()]
    found.live = not found.problems
    return found


def _of_config(document: Node, home: Path) -> Status:
    config = Config(document, quiet=True)
    found = Status(database=dig(document, (*SETTINGS, "db")), mode=describe_modes(config))
    found.told = owner_in(document).describe()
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
            f"The installed plugin is not this version's, so it may miss replies. {_INSTALL}"
        )
    return found


def _is_as_shipped(plugin: Path) -> bool:
    names = [file.name for file in folder.SHIPPED_PLUGIN.iterdir()]
    same, _, _ = filecmp.cmpfiles(folder.SHIPPED_PLUGIN, plugin, names, shallow=False)
    return same == names


def _with_database(found: Status, database: Database, childs_error: str | None) -> Status:
    if faults := database.verify() or ([childs_error] if childs_error else []):
        return replace(found, problems=found.problems + faults)
    pairs = database.inspect()
    replies = {
        channel: "seen" if heard is None else f"none, after {wording.count(heard, 'message')} from bots"
        for channel, heard in read(database.path, 5, queries.unanswered_by_channel).items()
    }
    return replace(
        found,
        database_healthy=True,
        # A child that has just started has decided nothing yet.
        last_decision_ms=found.last_decision_ms or max((pair.updated_ms for pair in pairs), default=None),
        replies=found.replies | replies,
        suppressed=wording.describe_suppressed(pairs, database.holds(), now_ms()),
    )


def _probe(home: Path, timeout: float) -> Any:
    # Rising numbers, so that an answer to a later probe, by another `status`, serves for this one too.
    probe = time.time_ns()
    try:
        (home / folder.ANSWER).unlink(missing_ok=True)
        folder.write(home / folder.PROBE, probe)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise GatewayError(
            f"Cannot write in {home}: {error.strerror}. Run this as the gateway's user."
        ) from error
    for _ in range(round(timeout / _POLL)):
        time.sleep(_POLL)
        answer = folder.read(home / folder.ANSWER)
        if answer and (answer["probe"] or 0) >= probe:
            return answer
    return None
