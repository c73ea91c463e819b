"""`loopguard hold`, `release` and `mark`"""

from datetime import timedelta
from typing import Any

import click

import loopguard
from loopguard._prose.reports import describe_hold, describe_mark, describe_release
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
    _require(selection)
    with loopguard.Database(db) as database:
        held = database.hold(duration, **selection)
    if as_json:
        print_json(held)
    else:
        click.echo(describe_hold(held, held.since_ms))
    for warning in held.warnings:
        click.echo(warning, err=True)


@click.command()
@options.filters
@_all
@options.db
@options.as_json
def release(db: str, as_json: bool, **selection: Any) -> None:
    """Lift cooldowns, stops and holds, and refill the budget and the allowance.

    Takes effect at once in running guards.

    Example: loopguard release --bot B0123
    """
    _require(selection)
    with loopguard.Database(db) as database:
        done = database.release(**selection)
    if as_json:
        print_json(done)
    else:
        click.echo("\n".join(describe_release(done)))


@click.command()
@click.argument("sender", required=False)
@click.argument("kind", type=click.Choice(["bot", "exempt", "person", "clear"]), required=False)
@click.option("--channel", metavar="NAME", help="The sender's channel, like slack.")
@options.db
@options.as_json
def mark(sender: str | None, kind: Any, channel: str | None, db: str, as_json: bool) -> None:
    """Say that SENDER is a bot, an exempt feed or a person, or clear that. With no SENDER, list the marks.

    Does what botIds, exemptIds and personIds do, with no config edit. Takes effect at once in running guards.

    Example: loopguard mark U0123 bot --channel slack
    """
    with loopguard.Database(db) as database:
        if sender is not None:
            if kind is None or channel is None:
                raise click.UsageError(
                    "Say bot, exempt, person or clear after the sender, and give its --channel."
                )
            database.mark(sender, kind, channel=channel)
        marks = database.marks(channel)
    if as_json:
        print_json({"marks": marks})
    elif sender is not None and channel is not None:
        click.echo(describe_mark(channel, sender, kind))
    else:
        click.echo(
            "\n".join(describe_mark(each.channel, each.sender_id, each.kind) for each in marks) or "No marks."
        )
