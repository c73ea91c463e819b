"""Answering `loopguard openclaw status` and `test`, which leave a file for us and wait for another."""

import os
from pathlib import Path
from typing import Any

from loopguard import __version__
from loopguard.openclaw import folder


class Probe:
    def __init__(self, home: Path, db: Path) -> None:
        self._home, self._db = home, db
        self._request = self._read()
        if self._request and not self._request.sends_notice:  # a test is never sent twice, or late
            self._request = None

    def take(self) -> folder.ProbeRequest | None:
        """The request that has been left, if it is a new one."""
        request = self._read()
        if request is None or request == self._request:
            return None
        self._request = request
        return request

    def answer(self, **findings: Any) -> None:
        number = self._request.number if self._request else 0
        report = folder.ProbeAnswer(number, os.getpid(), __version__, str(self._db), **findings)
        folder.try_to_write(self._home / folder.ANSWER, report)

    def _read(self) -> folder.ProbeRequest | None:
        return folder.read_as(self._home / folder.PROBE, folder.ProbeRequest)
