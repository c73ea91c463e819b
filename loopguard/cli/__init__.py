"""The `loopguard` command. Each subcommand is a thin call into the library, which it imports when run."""

import logging
from typing import Any

import click

from loopguard import __version__
from loopguard._model.errors import LoopguardError
from loopguard.cli import check, config, db, openclaw, replay, steer


class _Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        logging.basicConfig(format="loopguard: %(message)s")
        try:
            return super().invoke(ctx)
        except LoopguardError as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Main, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="loopguard")
def main() -> None:
    """Stop chat bots from answering each other forever.

    \b
    Examples:
      loopguard openclaw install
      loopguard db inspect
    """


for command in (
    check.check,
    config.config,
    db.db,
    steer.hold,
    steer.release,
    steer.mark,
    replay.replay,
    openclaw.openclaw,
):
    main.add_command(command)
