"""Where OpenClaw keeps its files, found as OpenClaw finds them."""

import os
import re
from pathlib import Path

from loopguard._model.errors import InputError

_FOLDERS = (".openclaw", ".clawdbot")
_NAMES = ("openclaw.json", "clawdbot.json")


def expand(text: str) -> Path:
    if text == "~" or text.startswith("~/"):
        return _home() / text[2:]
    return Path(text).absolute()


def use_profile(name: str) -> None:
    """Do what OpenClaw's `--profile` does: fill in the variables that name its files, unless they are set."""
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", name, re.ASCII):
        raise InputError("A profile's name is 1 to 64 letters, digits, _ or -, and starts with neither sign.")
    folder = ".openclaw" if name.lower() == "default" else f".openclaw-{name}"
    os.environ["OPENCLAW_PROFILE"] = name
    os.environ["OPENCLAW_STATE_DIR"] = _variable("OPENCLAW_STATE_DIR") or str(_home() / folder)


def state_dir() -> Path:
    if chosen := _variable("OPENCLAW_STATE_DIR"):
        return expand(chosen)
    return _first_that_exists([_home() / folder for folder in _FOLDERS])


def config_file() -> Path:
    """OpenClaw's config file, which may not exist."""
    if chosen := _variable("OPENCLAW_CONFIG_PATH"):
        return expand(chosen)
    folders = [state_dir()] if _variable("OPENCLAW_STATE_DIR") else [_home() / each for each in _FOLDERS]
    return _first_that_exists([folder / name for folder in folders for name in _NAMES])


def openclaws_database() -> Path:
    return state_dir() / "loopguard" / "loopguard.db"


def usual_database() -> Path:
    """The one that a command finds with no option and no variable set, in any folder."""
    return _home() / _FOLDERS[0] / "loopguard" / "loopguard.db"


def database_file() -> Path:
    """The one that is named; else OpenClaw's; else, if only that exists, a Python bot's in this folder."""
    if chosen := _variable("LOOPGUARD_DB"):
        return expand(chosen)
    return _first_that_exists([openclaws_database(), Path("loopguard.db").absolute()])


def include_roots() -> list[Path]:
    roots = (root.strip() for root in _variable("OPENCLAW_INCLUDE_ROOTS").split(os.pathsep))
    return [expand(root) for root in roots if root]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _home() -> Path:
    for name in ("OPENCLAW_HOME", "HOME", "USERPROFILE"):
        if (value := _variable(name)) not in ("", "undefined", "null"):
            return Path(os.path.expanduser(value)).absolute()
    import pwd

    return Path(pwd.getpwuid(os.getuid()).pw_dir)


def _first_that_exists(paths: list[Path]) -> Path:
    return next((path for path in paths if os.path.exists(path)), paths[0])
