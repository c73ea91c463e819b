"""The files that the installer, the plugin, the child and `status` share, in OpenClaw's state directory."""

import hashlib
import logging
import tempfile
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from loopguard._config import paths
from loopguard._store import posix

T = TypeVar("T")
log = logging.getLogger("loopguard")

SHIPPED_PLUGIN = Path(__file__).with_name("plugin")
SENDERS = "senders.json"  # read by the plugin before its child is up
LAST_GOOD = "last-good.json"  # see `settings.py`
NOTICES = "notices.json"
SESSIONS = "sessions.json"  # the message that each agent's session was last given
PROBE, ANSWER = "probe.json", "answer.json"


def default_folder() -> Path:
    return paths.state_dir() / "loopguard"


def plugin_digest() -> str:
    """What a running plugin reports of its own code, if that is the code that we ship."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(SHIPPED_PLUGIN.glob("*.mjs"))))).hexdigest()


def write(path: Path, value: object) -> None:
    """Replace a file at once, with one that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(msgspec.json.encode(value))
    posix.give_to_owner_of(path.parent, Path(file.name))
    Path(file.name).replace(path)


def try_to_write(path: Path, value: object) -> None:
    """For the child, which must go on judging whatever becomes of these files."""
    try:
        write(path, value)
    except (OSError, UnicodeError) as error:
        log.error("Cannot write %s: %s", path, error)


def read(path: Path) -> Any:
    """A file's JSON; None if there is none to be had."""
    return read_as(path, object)


def read_as(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError):
        return None
