"""`loopguard check`"""

import signal
import sys
from typing import Any, BinaryIO

import click

import loopguard
from loopguard._model.decisions import NOT_A_MESSAGE
from loopguard._model.errors import LoopguardError
from loopguard.cli import options


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@options.native
@options.db
@options.config_file
def check(file: BinaryIO, db: str, config: str | None, **native: Any) -> None:
    """Judge messages: JSON Lines in, one verdict a line out.

    Reads FILE, or standard input. A bad line gets {"error", "line"}, the stream goes on, and the exit
    status is 1. Suppression is not an error.

    \b
    Examples:
      loopguard check --from slack --self-id B0123 events.jsonl
      echo '{"channel":"irc","conversationId":"c","senderId":"a","receiverId":"b"}' | loopguard check
    """
    from loopguard.adapters import _lines as lines

    adapt = options.adapter(**native)
    out = sys.stdout.buffer
    failed = False
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the guard is closed
    with loopguard.Guard(db, config) as guard:
        for number, line in lines.read_objects(file):
            echo = "{"
            try:
                if isinstance(line, LoopguardError):
                    raise line
                if adapt is None:
                    echo = lines.echo_of(line)
                facts = (adapt or lines.facts_from)(line)
                answer = lines.verdict_fields(guard.check(facts) if facts else NOT_A_MESSAGE)
            except LoopguardError as error:
                answer, failed = lines.error_fields(error, number), True
            out.write((echo + answer).encode())
            out.flush()
    sys.exit(failed)
