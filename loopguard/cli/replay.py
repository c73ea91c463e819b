"""`loopguard replay`"""

import os
import sys
from typing import Any, BinaryIO

import click

import loopguard
from loopguard._model.errors import InputError
from loopguard.adapters import _lines as lines
from loopguard.cli import options
from loopguard.cli.output import print_json

_LONG_FILE = 2**20  # bytes


@click.command()
@click.argument("file", type=click.File("rb"))
@options.native
@options.config
@options.limit
@options.as_json
def replay(file: BinaryIO, config: str | None, limit: int, as_json: bool, **native: Any) -> None:
    """Show what these settings would have done to recorded traffic.

    FILE holds the same lines that `check` reads, with timestamps, oldest first; - is standard input.
    No real database is touched.

    Example: loopguard replay traffic.jsonl --config stricter.json5
    """
    from loopguard.cli import views

    adapt = options.adapter(**native) or lines.facts_from
    size = os.path.getsize(file.name) if os.path.isfile(getattr(file, "name", "")) else 0
    hidden = size < _LONG_FILE or not sys.stderr.isatty()
    with loopguard.Replay(config) as run:
        with click.progressbar(length=size, label="Replaying", file=sys.stderr, hidden=hidden) as bar:
            for number, line in lines.read_objects(file):
                try:
                    if isinstance(line, InputError):
                        raise line
                    run.add(adapt(line))
                except InputError as error:
                    raise InputError(f"line {number}: {error}") from None
                if not hidden and number % 2048 == 0:
                    bar.update(file.tell() - bar.pos)
            bar.update(size - bar.pos)
        if as_json:
            print_json({"totals": run.totals, "notices": run.notices, "pairs": run.pairs()})
        else:
            views.console().print(views.replay(run.totals, run.pairs(), run.notices, limit))
