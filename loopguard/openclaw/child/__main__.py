"""JSON Lines: requests on standard input, answers on standard output. The log is standard error."""

import gc
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from loopguard._model.errors import LoopguardError
from loopguard.adapters._lines import read_objects
from loopguard.openclaw import folder
from loopguard.openclaw.child.probe import Probe
from loopguard.openclaw.child.requests import Answer, RequestHandler

log = logging.getLogger("loopguard")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the gateway's; we leave when our input ends
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the guard is closed
    logging.basicConfig(format="%(message)s")
    home, db, config = map(Path, sys.argv[1:4])
    if sys.argv[4:] != [folder.plugin_digest()]:
        _refuse(home, db)
        return
    try:
        handler = RequestHandler(home, db, config)
    except LoopguardError as error:
        sys.exit(str(error))
    gc.freeze()  # or each full collection would walk all of SQLAlchemy, and hold a verdict up
    with handler.guard:
        _serve(handler.answer, handler.after_answering)


def _refuse(home: Path, db: Path) -> None:
    """Another version's plugin reports other things, so our counts would be wrong. Stay only to say so."""
    probe = Probe(home, db)

    def answer(request: dict[str, Any]) -> Answer:
        if request.get("type") == "message":
            log.error("%s", folder.WRONG_PLUGIN)
        elif request.get("type") == "ping" and probe.take():
            probe.answer(is_refusing=True)
        return {"id": request.get("id")}

    log.error("%s", folder.WRONG_PLUGIN)
    _serve(answer, lambda: None)


def _serve(answer: Callable[[dict[str, Any]], Answer], after_answering: Callable[[], None]) -> None:
    _write({})  # tells the plugin that we are up
    for _, request in read_objects(sys.stdin.buffer):
        if isinstance(request, LoopguardError):
            log.error("The plugin sent a bad request: %s", request)
        else:
            _write(answer(request))
            after_answering()


def _write(answer: Answer) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


main()
