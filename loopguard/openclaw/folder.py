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
LAST_GOOD = "last-good.json"  # see `settings.py`
SESSIONS = "sessions.json"  # the message that each agent's session last ran on
PROBE, ANSWER = "probe.json", "answer.json"
WRONG_PLUGIN = (
    "The gateway's plugin is from another version of loopguard, so it is refused, and only OpenClaw's "
    "built-in guard limits bots. Run `loopguard openclaw install`, then restart the gateway."
)


class ProbeRequest(msgspec.Struct):
    """What `status` and `test` leave for the child. Only one that a running plugin pings will answer."""

    number: int  # rising, so that an answer to a later request serves for an earlier one too
    sends_notice: bool = False


class TestResult(msgspec.Struct, rename="camel"):
    """What became of a test notice to one target."""

    error: str | None = None
    is_owner: bool | None = None  # whether OpenClaw takes that user for its owner; None if it was not asked
    paired: list[str] = []  # the users whose pairing on that channel has been approved


class ProbeAnswer(msgspec.Struct):
    number: int
    pid: int
    version: str
    database: str
    is_refusing: bool = False  # a plugin of another version
    decided_ms: int | None = None
    store_error: str | None = None
    tests: list[TestResult] | None = None


def default_folder() -> Path:
    return paths.state_dir() / "loopguard"


def plugin_digest() -> str:
    """What a running plugin reports of its own code, if that is the code that we ship."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(SHIPPED_PLUGIN.glob("*.mjs"))))).hexdigest()


def write(path: Path, value: object) -> None:
    """Replace a file at once, with one that only its owner can read."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (new := Path(scratch, path.name)).touch(0o600)
        new.write_bytes(msgspec.json.encode(value))
        posix.give_to_owner_of(path.parent, new)
        new.replace(path)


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
