"""Following `openclaw.json` as it is edited, and keeping a copy of our part of it.

The copy serves a child that starts while the config is broken. It also outlives `openclaw plugins uninstall`,
which deletes the overlay, and with it the only other record of the operator's own budgets.
"""

import logging
from pathlib import Path
from typing import Any

from loopguard._config import Config
from loopguard._config.files import Loader, Node
from loopguard._config.tree import OVERLAY, SETTINGS, dig, place
from loopguard._model.errors import ConfigError
from loopguard.openclaw import backstop, folder
from loopguard.openclaw.owner import channels_in, owner_in

log = logging.getLogger("loopguard")
_OWNERS = ("commands", "ownerAllowFrom")


def our_part(document: Any, config: Config) -> dict[str, Any]:
    """Holds none of the file's secrets."""
    part = config.own_keys()
    place(part, SETTINGS).update(
        {key: value for key, value in dig(document, SETTINGS).items() if key != "channels"}
    )
    for channel in channels_in(document):  # an owner is reached only on a channel that is there
        place(part, ("channels", channel))
    place(part, _OWNERS[:-1])[_OWNERS[-1]] = dig(document, _OWNERS)
    return part


def with_saved_settings(document: Node, home: Path) -> Node:
    """The document, with the plugin's settings put back if OpenClaw has removed them behind our back."""
    saved = folder.read(home / folder.LAST_GOOD)
    if dig(document, OVERLAY) is not None or not isinstance(settings := dig(saved, SETTINGS), dict):
        return document
    parent = document
    for key in SETTINGS:
        parent = parent.setdefault(key, Node(str(home / folder.LAST_GOOD)))
    parent.update(Loader().load({"settings": settings})["settings"] | parent)
    return document


class WatchedConfig:
    """The config as it last was valid."""

    def __init__(self, home: Path, file: Path) -> None:
        self._home, self._file = home, file
        self._stamps: dict[Path, object] = {}
        self._error: str | None = None
        if not self._load():
            saved = folder.read(home / folder.LAST_GOOD)
            self._adopt(saved, Config(saved, in_gateway=True))

    def refresh(self) -> None:
        if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
            self._load()

    def _load(self) -> bool:
        loader = Loader()
        before = {path: _stamp(path) for path in (self._file, *self._stamps)}
        try:
            document = loader.load(self._file)
            config = Config(document, in_gateway=True)
        except ConfigError as error:
            if str(error) != self._error:
                log.error("Keeping the last good settings: %s", error)
            self._error = str(error)
            return False
        finally:
            # Stamps from before the read, so that an edit made during it is seen next time.
            self._stamps = {path: before.get(path) or _stamp(path) for path in loader.files}
        if self._error:
            log.warning("The config is valid again.")
        self._error = None
        self._adopt(document, config)
        for warning in backstop.warnings(config):
            log.warning("%s", warning)
        if dig(document, OVERLAY) is not None:
            folder.try_to_write(self._home / folder.LAST_GOOD, our_part(document, config))
        return True

    def _adopt(self, document: Any, config: Config) -> None:
        self.config, self.built_in, self.owner = config, backstop.built_in_guard(config), owner_in(document)


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
