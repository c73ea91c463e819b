"""Installing and removing the plugin. Stopping at any step leaves a guard in place."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from loopguard._config import Config, paths
from loopguard._config.blocks import BLOCK, KeyPath, spell
from loopguard._config.files import Loader, Node
from loopguard._config.tree import ENTRY, SETTINGS, as_mapping, dig, place
from loopguard._database import Database
from loopguard._model.errors import GatewayError, InputError
from loopguard.openclaw import backstop, folder
from loopguard.openclaw.installer import typing_indicator
from loopguard.openclaw.owner import owner_in
from loopguard.openclaw.settings import our_part, with_saved_settings

_ACCESS = (*ENTRY, "hooks", "allowConversationAccess")


@dataclass(frozen=True, slots=True)
class Change:
    """What installing or uninstalling would do. Nothing happens until `apply`."""

    lines: list[str]
    _files: list[Path]
    _steps: list[Callable[[], object]]
    owner_problem: str | None = None
    """Why nobody would be told of a loop, and how to mend that."""

    def apply(self, say: Callable[[str], object] = lambda line: None) -> None:
        """Back the config up, then make the change, telling `say` how it goes."""
        try:
            backups = folder.default_folder() / "backups"
            for each in (backups.parent, backups):
                each.mkdir(0o700, parents=True, exist_ok=True)
            backup = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=backups))
            for number, file in enumerate(self._files):
                copy = backup / (f"include-{number}-{file.name}" if number else file.name)
                copy.touch(0o600)
                shutil.copyfile(file, copy)
            say(f"Backed the config up in {backup}. OpenClaw may take a minute over the rest.")
            for step in self._steps:
                step()
        except OSError as error:
            raise GatewayError(f"Cannot use {error.filename}: {error.strerror}.") from error


def plan_install(
    *, enforce: bool = False, watch: bool = False, db: str | os.PathLike[str] | None = None
) -> Change:
    """Plan an install, or the refreshing of one. `enforce` or `watch` sets the mode; else it is kept."""
    if enforce and watch:
        raise InputError("Choose either to enforce or to watch.")
    openclaw, files, document = _find()
    home, in_place = folder.default_folder(), dict(dig(document, SETTINGS) or {})
    document = with_saved_settings(document, home)
    config, current = Config(document, quiet=True, in_gateway=True), dig(document, SETTINGS) or {}
    database = Database(
        db or os.environ.get("LOOPGUARD_DB") or current.get("db") or paths.openclaws_database()
    )
    plan = backstop.install(config)
    if enforce or watch:
        place(plan.overlay, ("defaults", BLOCK, "runaway"))["mode"] = "enforce" if enforce else "watch"
    quieted, typing_record = typing_indicator.turning_off(document)
    settings: dict[str, Any] = {
        "python": sys.executable,
        "folder": str(home),
        "db": str(database.path),
        "config": str(files[0]),
        "channels": plan.overlay,
        "backstop": plan.record,
        typing_indicator.RECORD: typing_record,
        **({"notify": current["notify"]} if "notify" in current else {}),
    }
    planned = {"channels": as_mapping(config.native), "commands": document.get("commands")}
    place(planned, SETTINGS).update(settings)

    run = partial(_run, openclaw)
    steps: list[Callable[[], object]] = [
        partial(_prepare, home, database, planned),
        partial(
            run, "plugins", "install", "--link", str(home / "plugin"), "--force", "--accept-capabilities"
        ),
    ]
    lines = [
        f"Config: {files[0]}",
        f"Plugin: {home / 'plugin'}, running {sys.executable}",
        f"Database: {database.path}",
    ]
    allowed = dig(document, ("plugins", "allow"))
    if is_left_out := allowed and "loopguard" not in allowed:
        lines.append("plugins.allow gains loopguard.")
    if is_left_out or dig(document, (*ENTRY, "enabled")) is False:
        steps.append(partial(run, "plugins", "enable", "loopguard"))
    has_access = dig(document, _ACCESS) is True
    if not has_access:
        lines.append("The plugin may see agents' runs, to learn what a reply answers and costs.")
    if settings != in_place or not has_access:
        batch = [{"path": ".".join(SETTINGS), "value": settings}, {"path": ".".join(_ACCESS), "value": True}]
        steps.append(partial(run, "config", "set", "--batch-json", json.dumps(batch)))
    # Last, so that the built-in guard stays strict until the plugin is in place.
    steps += _patches(openclaw, plan.native | quieted, document)
    lines += [
        *plan.lines,
        *typing_indicator.describe(quieted),
        *config.warnings,
        *backstop.blind_spots(config),
    ]
    lines.append("If the backstop trips, its cooldown is OpenClaw's: only a gateway restart lifts it early.")
    lines += [f"Runaway rules: {describe_modes(Config(planned, quiet=True))}.", owner_in(document).describe()]
    return Change(lines, files, steps, owner_in(document).problem)


def describe_modes(config: Config) -> str:
    usual = config.settings("defaults").runaway_mode
    levels = [
        level for tree in (config.native, config.overlay) for top in tree.values() for level in top.walk()
    ]
    modes = [(level, mode.value) for level in levels if (mode := (level.block or {}).get("runaway.mode"))]
    others = [
        f"{mode} in {spell(level.path)}"
        for level, mode in modes
        if mode != usual and level.path != ("defaults",)
    ]
    return "; ".join([usual if config.settings("defaults").enabled else "disabled", *others])


def _prepare(home: Path, database: Database, planned: dict[str, Any]) -> None:
    if problem := python_problem(sys.executable):
        raise GatewayError(problem)
    with database:
        # An older child may still be using an existing file. The new one migrates it as it starts.
        if database.path.exists() and database.path.stat().st_size:
            database.holds()
        else:
            database.upgrade()
    (plugin := home / "plugin").mkdir(0o700, exist_ok=True)
    for file in folder.SHIPPED_PLUGIN.iterdir():
        (plugin / file.name).touch(0o600)
        shutil.copyfile(file, plugin / file.name)
    folder.write(home / folder.LAST_GOOD, our_part(planned, Config(planned, quiet=True)))


def python_problem(python: str) -> str | None:
    try:
        probe = subprocess.run([python, "-P", "-c", "import loopguard"], capture_output=True, cwd="/")
    except OSError as error:
        return f"The gateway cannot run {python}: {error.strerror}."
    return (
        f"loopguard is not installed in {python}, so the gateway cannot run it." if probe.returncode else None
    )


def plan_uninstall() -> Change | None:
    """Plan to hand the operator's current limits back to OpenClaw, and remove the plugin, if it is there."""
    openclaw, files, document = _find()
    home, has_entry = folder.default_folder(), dig(document, ENTRY) is not None
    if dig(document, SETTINGS) is None and not (home / "plugin").exists():
        return None
    document = with_saved_settings(document, home)
    plan = backstop.uninstall(Config(document, quiet=True, in_gateway=True))
    typing = typing_indicator.turning_back(document)
    # First, so that the built-in guard is strict again before the plugin goes.
    steps = _patches(openclaw, _without_empty_objects(plan.native, document) | typing, document)
    if str(home / "plugin") in (dig(document, ("plugins", "load", "paths")) or ()):
        steps.append(partial(_run, openclaw, "plugins", "uninstall", "loopguard", "--force"))
    elif has_entry:
        steps.append(partial(_run, openclaw, "config", "unset", ".".join(ENTRY)))
    steps.append(partial((home / folder.LAST_GOOD).unlink, missing_ok=True))
    steps.append(partial(shutil.rmtree, home / "plugin", ignore_errors=True))
    lines = [f"Config: {files[0]}", *plan.lines, *typing_indicator.describe(typing)]
    return Change([*lines, "The plugin is removed. The database is kept."], files, steps)


def _without_empty_objects(edits: dict[KeyPath, object], document: Node) -> dict[KeyPath, object]:
    """Where removing a default budget would leave nothing in `channels.defaults`, remove what held it too."""
    edits = dict(edits)
    path: KeyPath = ("channels", "defaults", BLOCK, backstop.BUDGET)
    while len(path) > 2 and edits.get(path, ...) is None and len(dig(document, path[:-1])) == 1:
        if any(other != path and other[: len(path) - 1] == path[:-1] for other in edits):
            break
        edits[path[:-1]] = edits.pop(path)
        path = path[:-1]
    return edits


def _find() -> tuple[str, list[Path], Node]:
    openclaw = shutil.which("openclaw")
    if openclaw is None:
        raise GatewayError("There is no `openclaw` on PATH. Run this as the user that runs the gateway.")
    if not paths.config_file().exists():
        raise GatewayError(
            f"OpenClaw has no config at {paths.config_file()}. Set it up first, "
            "or point OPENCLAW_STATE_DIR or OPENCLAW_CONFIG_PATH at it."
        )
    loader = Loader()
    document = loader.load(paths.config_file())
    return openclaw, list(dict.fromkeys(loader.files)), document


def _patches(openclaw: str, edits: dict[KeyPath, object], document: Node) -> list[Callable[[], object]]:
    """One patch for each file, since OpenClaw writes through an `$include` only if nothing else changes."""
    by_file: dict[str, dict[KeyPath, object]] = {}
    for path, value in edits.items():
        nodes = (dig(document, path[:length]) for length in range(len(path) - 1, -1, -1))
        owner = next(node for node in nodes if isinstance(node, Node))
        by_file.setdefault(owner.file_of(path[-1]), {})[path] = value
    return [partial(_patch, openclaw, file, values) for file, values in by_file.items()]


def _patch(openclaw: str, file: str, values: dict[KeyPath, object]) -> None:
    patch: dict[str, Any] = {}
    for path, value in values.items():
        place(patch, path[:-1])[path[-1]] = value
    try:
        _run(openclaw, "config", "patch", "--stdin", text=json.dumps(patch))
    except GatewayError as error:
        edits = (
            f"  {spell(path)}: {'remove it' if new is None else json.dumps(new)}"
            for path, new in values.items()
        )
        raise GatewayError(
            "\n".join([str(error), f"Or first make these edits yourself, in {file}:", *edits])
        ) from None


def _run(openclaw: str, *arguments: str, text: str = "") -> None:
    # OpenClaw undoes a config that it did not write itself, so every change goes through it.
    done = subprocess.run([openclaw, *arguments], input=text, capture_output=True, text=True)
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip())[-2000:]
        raise GatewayError(
            f"`openclaw {' '.join(arguments[:2])}` failed:\n{said}\n"
            "Bots are still limited. Once that is put right, it is safe to run this again."
        )
