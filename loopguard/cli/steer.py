"""`loopguard hold` and `loopguard release`"""

from datetime import timedelta
from typing import Any

import click

import loopguard
from loopguard.cli import options
from loopguard.cli.output import print_json

_all = click.option("--all", is_flag=True, help="Act on all bot traffic.")


def _require(selection: dict[str, Any]) -> None:
    if selection["all"] == any(value is not None for name, value in selection.items() if name != "all"):
        raise click.UsageError(
            "Select with --channel, --account, --conversation or --bot, or else say --all."
        )


@click.command()
@click.option("--for", "duration", type=options.duration, metavar="DURATION", help="End by itself, like 2h.")
@options.filters
@_all
@options.db
@options.as_json
def hold(duration: timedelta | None, db: str, as_json: bool, **selection: Any) -> None:
    """Stop bot traffic until released. People are never held.

    Covers bots not seen before, and takes effect at once in running guards.

    Example: loopguard hold --conversation C0123ABCD --for 2h
    """
    from loopguard.cli.views import describe_hold

    _require(selection)
    with loopguard.Database(db) as database:
        held = database.hold(duration, **selection)
    if as_json:
        print_json(held)
    else:
        click.echo(describe_hold(held, held.since_ms))


@click.command()
@options.filters
@_all
@options.db
@options.as_json
def release(db: str, as_json: bool, **selection: Any) -> None:
    """Lift cooldowns, stops and holds, and refill the budget.

    Takes effect at once in running guards.

    Example: loopguard release --bot B0123
    """
    from loopguard.cli.views import count

    _require(selection)
    with loopguard.Database(db) as database:
        done = database.release(**selection)
    if as_json:
        print_json(done)
        return
    if done.pairs:
        click.echo(f"Refilled {count(done.pairs, 'pair')}; lifted {count(done.suppressions, 'suppression')}.")
    elif not done.holds:
        click.echo("Nothing to release: no pair or hold lies within that selection.")
    for each in done.holds:
        click.echo(f"Ended the hold on {each.scope}.")
    for each in done.still_held:
        click.echo(f"A hold on {each.scope} still applies. Release that same selection to end it.")
