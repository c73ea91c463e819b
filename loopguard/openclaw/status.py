"""Proving that the guard is live in a running gateway."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loopguard import __version__
from loopguard._config import Config, paths
from loopguard._config.files import Loader
from loopguard._config.tree import dig
from loopguard._database import Database
from loopguard._model.errors import ConfigError, GatewayError
from loopguard.openclaw import backstop, folder
from loopguard.openclaw.install import ENTRY, SETTINGS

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
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def status(timeout: float = 5) -> Status:
    """Ask the running child to speak up. It does so only when the plugin inside a gateway pings it."""
    found = Status()
    try:
        document = Loader().load(paths.config_file())
        if not dig(document, (*SETTINGS, "python")) or dig(document, (*ENTRY, "enabled")) is False:
            found.problems.append(
                "The plugin is not installed, or is disabled. Run `loopguard openclaw install`."
            )
            return found
        found.database = dig(document, (*SETTINGS, "db"))
        config = Config(document, quiet=True)
        found.warnings += [*config.warnings, *backstop.warnings(config)]
    except ConfigError as error:
        found.problems.append(f"The config is broken; a child keeps its last good settings. {error}")

    answer = _probe(folder.default_folder(), timeout)
    if answer is None:
        found.problems.append(
            f"No answer in {timeout:g} s: the gateway is down, has not loaded the plugin (restart it), or "
            "the child is not running. Look for [loopguard] in the gateway's log."
        )
    else:
        found.plugin_loaded, found.child_pid = True, answer["pid"]
        found.database, found.last_decision_ms = answer["db"], answer["decidedMs"]
        if answer["version"] != __version__:
            found.warnings.append(
                f"The child runs {answer['version']}. Run `loopguard openclaw install` again."
            )
    if found.database:
        database = Database(found.database)
        faults = database.verify() or ([answer["storeError"]] if answer and answer["storeError"] else [])
        found.problems += faults
        found.database_healthy = not faults
        if not faults and found.last_decision_ms is None:  # a child that has just started
            found.last_decision_ms = max((pair.updated_ms for pair in database.inspect()), default=None)
    found.live = not found.problems
    return found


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
