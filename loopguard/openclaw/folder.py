"""The files that the installer, the plugin, the child and `status` share, in OpenClaw's state directory."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from loopguard._config import Config, paths
from loopguard.openclaw.hooks import senders

SENDERS = "senders.json"  # read by the plugin before its child is up
LAST_GOOD = "last-good.json"  # settings for a child that starts while the config is broken
PROBE, ANSWER = "probe.json", "answer.json"


def default_folder() -> Path:
    return paths.state_dir() / "loopguard"


def remember(folder: Path, config: Config) -> None:
    write(folder / SENDERS, senders(config))
    write(folder / LAST_GOOD, config.own_keys())


def write(path: Path, value: object) -> None:
    """Replace a file at once, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        json.dump(value, file)
    if os.geteuid() == 0:  # under sudo, the gateway must still be able to read it
        os.chown(file.name, path.parent.stat().st_uid, -1)
    os.replace(file.name, path)


def read(path: Path) -> Any:
    """A file's JSON; None if there is none to be had."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
