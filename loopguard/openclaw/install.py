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
from loopguard._config.tree import OVERLAY, dig, place
from loopguard._database import Database
from loopguard._model.errors import GatewayError
from loopguard.openclaw import backstop, folder

ENTRY, SETTINGS = OVERLAY[:-2], OVERLAY[:-1]
_SHIPPED = Path(__file__).with_name("plugin")


@dataclass(frozen=True, slots=True)
class Change:
    """What installing or uninstalling would do. Nothing happens until `apply`."""

    lines: list[str]
    enforces: bool
    _files: list[Path]
    _steps: list[Callable[[], object]]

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


def plan_install(*, enforce: bool = False, db: str | os.PathLike[str] | None = None) -> Change:
    """Plan an install, or the refreshing of one. `enforce` turns the runaway rules on for all channels."""
    openclaw, files, document = _find()
    config, home = Config(document, quiet=True), folder.default_folder()
    current = dig(document, SETTINGS) or {}
    database = Database(db or os.environ.get("LOOPGUARD_DB") or current.get("db") or paths.database_file())
    plugin = home / "plugin"
    plan = backstop.install(config)
    if enforce:
        place(plan.overlay, ("defaults", BLOCK, "runaway"))["mode"] = "enforce"
    mode = dig(plan.overlay, ("defaults", BLOCK, "runaway", "mode")) or "watch"
    launch = {
        "python": sys.executable,
        "folder": str(home),
        "db": str(database.path),
        "config": str(files[0]),
    }
    settings: dict[str, Any] = {**launch, "channels": plan.overlay, "backstop": plan.record}

    def prepare() -> None:
        probe = subprocess.run([sys.executable, "-P", "-c", "import loopguard"], capture_output=True, cwd="/")
        if probe.returncode:
            raise GatewayError(
                f"loopguard is not installed in {sys.executable}, so the gateway could not run it."
            )
        with database:
            database.upgrade()
        plugin.mkdir(0o700, exist_ok=True)
        for file in _SHIPPED.iterdir():
            (plugin / file.name).touch(0o600)
            shutil.copyfile(file, plugin / file.name)
        folder.remember(home, config)

    run = partial(_run, openclaw)
    steps: list[Callable[[], object]] = [prepare]
    lines = [
        f"Config: {files[0]}",
        f"Plugin: {plugin}, running {sys.executable}",
        f"Database: {database.path}",
    ]
    allowed = dig(document, ("plugins", "allow"))
    if allowed and "loopguard" not in allowed:
        lines.append("plugins.allow gains loopguard.")
    steps.append(
        partial(run, "plugins", "install", "--link", str(plugin), "--force", "--accept-capabilities")
    )
    if dig(document, (*ENTRY, "enabled")) is False or (allowed and "loopguard" not in allowed):
        steps.append(partial(run, "plugins", "enable", "loopguard"))
    if settings != current:
        steps.append(partial(run, "config", "set", ".".join(SETTINGS), json.dumps(settings), "--strict-json"))
    # Last, so that the built-in guard stays strict until the plugin is in place.
    steps += _patches(openclaw, plan, document)
    lines += [*plan.lines, *config.warnings, *backstop.blind_spots(config)]
    lines.append("If the backstop trips, its cooldown is OpenClaw's: only a gateway restart lifts it early.")
    lines.append(f"Runaway rules: {mode}.")
    return Change(lines, mode == "enforce", files, steps)


def plan_uninstall() -> Change | None:
    """Plan to hand the operator's current limits back to OpenClaw, and remove the plugin, if it is there."""
    openclaw, files, document = _find()
    plugin = folder.default_folder() / "plugin"
    if dig(document, SETTINGS) is None and not plugin.exists():
        return None
    plan = backstop.uninstall(Config(document, quiet=True))
    # First, so that the built-in guard is strict again before the plugin goes.
    steps = _patches(openclaw, plan, document)
    if str(plugin) in (dig(document, ("plugins", "load", "paths")) or ()):
        steps.append(partial(_run, openclaw, "plugins", "uninstall", "loopguard", "--force"))
    elif dig(document, ENTRY) is not None:
        steps.append(partial(_run, openclaw, "config", "unset", ".".join(ENTRY)))
    steps.append(partial(shutil.rmtree, plugin, ignore_errors=True))
    return Change(
        [f"Config: {files[0]}", *plan.lines, "The plugin is removed. The database is kept."],
        False,
        files,
        steps,
    )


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


def _patches(openclaw: str, plan: backstop.Plan, document: Node) -> list[Callable[[], object]]:
    """One patch for each file, since OpenClaw writes through an `$include` only if nothing else changes."""
    by_file: dict[str, dict[KeyPath, object]] = {}
    for path, value in plan.native.items():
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
