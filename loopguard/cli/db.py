"""`loopguard db`"""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

import loopguard
from loopguard._model.time import now_ms
from loopguard.cli import options
from loopguard.cli.output import print_json

if TYPE_CHECKING:
    from rich.console import RenderableType


@click.group()
def db() -> None:
    """Look into the database, and look after it.

    Example: loopguard db inspect --watch
    """


@db.command()
@options.filters
@click.option("--watch", is_flag=True, help="Refresh every second, until Ctrl-C.")
@options.limit
@options.db
@options.as_json
def inspect(db: str, watch: bool, limit: int, as_json: bool, **filters: Any) -> None:
    """Show pairs: budget and allowance used, state and time left.

    Suppressed pairs come first. Never writes, and never holds up a running guard.

    Example: loopguard db inspect --channel slack --watch
    """
    database = loopguard.Database(db)

    def view(rows: int) -> "RenderableType":
        return views.inspection(database.inspect(**filters), database.holds(**filters), now_ms(), rows)

    if not as_json:
        from loopguard.cli import views

        screen = views.console()
    with suppress(KeyboardInterrupt):
        if watch and not as_json and screen.is_terminal:
            from rich.live import Live

            with Live(console=screen, auto_refresh=False) as live:
                while True:
                    fits = max((screen.height - 5) // 3, 1)
                    live.update(view(min(limit or fits, fits)), refresh=True)
                    time.sleep(1)
        while True:
            if as_json:
                print_json({"pairs": database.inspect(**filters), "holds": database.holds(**filters)})
            else:
                screen.print(view(limit))
            if not watch:
                return
            print(flush=True)
            time.sleep(1)


@db.command()
@click.option("--since", type=options.duration, metavar="DURATION", help="Only this far back, like 2h or 1d.")
@options.filters
@options.limit
@options.db
@options.as_json
def history(db: str, since: timedelta | None, limit: int, as_json: bool, **filters: Any) -> None:
    """Show trips, stops, holds, releases and notices, newest first.

    Example: loopguard db history --since 1d
    """
    entries = loopguard.Database(db).history(since, **filters)
    if as_json:
        print_json({"history": entries})
    else:
        from loopguard.cli import views

        views.console().print(views.history(entries, limit))


@db.command()
@options.filters
@options.limit
@options.db
@options.as_json
def usage(db: str, limit: int, as_json: bool, **filters: Any) -> None:
    """Show the last day's turns and their cost, by bot and conversation.

    A turn is a bot's message that we answered.

    Example: loopguard db usage --channel slack
    """
    rows = loopguard.Database(db).usage(**filters)
    if as_json:
        print_json({"usage": rows})
    else:
        from loopguard.cli import views

        views.console().print(views.usage(rows, limit))


@db.command()
@options.db
def upgrade(db: str) -> None:
    """Create the database, or migrate it. Guards do this by themselves.

    Example: loopguard db upgrade --db loopguard.db
    """
    with loopguard.Database(db) as database:
        before, after = database.upgrade()
    done = "was created at" if before is None else "is already at" if before == after else "was upgraded to"
    click.echo(f"{database.path} {done} schema {after}.")


@db.command()
@click.argument("dest", type=click.Path())
@options.db
def backup(dest: str, db: str) -> None:
    """Copy the database to DEST, safely while it is in use.

    Only its owner can read the copy. Never overwrites.

    Example: loopguard db backup loopguard-copy.db
    """
    loopguard.Database(db).backup(dest)
    click.echo(f"Backed up to {dest}.")


@db.command()
@options.db
@options.as_json
def prune(db: str, as_json: bool) -> None:
    """Delete dead state now, and give the space back.

    Example: loopguard db prune
    """
    with loopguard.Database(db) as database:
        pruned = database.prune()
    if as_json:
        print_json(pruned)
    else:
        sizes = f"{pruned.bytes_before / 1000:,.0f} kB to {pruned.bytes_after / 1000:,.0f} kB"
        click.echo(f"Dead rows deleted: {pruned.rows:,}. The files went from {sizes}.")


@db.command()
@options.db
@options.as_json
def verify(db: str, as_json: bool) -> None:
    """Check the database's integrity. Exits with 1 if it is not sound.

    Example: loopguard db verify
    """
    database = loopguard.Database(db)
    problems = database.verify()
    if as_json:
        print_json({"ok": not problems, "problems": problems})
    else:
        click.echo("\n".join(problems) or f"{database.path} is sound.")
    sys.exit(bool(problems))
