"""`loopguard openclaw`"""

import sys
from typing import TYPE_CHECKING

import click

from loopguard._model.facts import printable
from loopguard._model.time import format_duration, format_time, now_ms
from loopguard.cli import options
from loopguard.cli.output import print_json

if TYPE_CHECKING:
    from loopguard.openclaw import Change

_MOST = 20  # lines of one kind; `db inspect` and --json have all
_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


@click.group()
def openclaw() -> None:
    """Run the guard inside an OpenClaw gateway.

    Example: loopguard openclaw install
    """


@openclaw.command()
@_yes
@click.option(
    "--enforce", is_flag=True, help="Stop slow loops. That is the default, unless you chose to watch."
)
@click.option("--watch", is_flag=True, help="Only tell of slow loops. The pair budget still applies.")
@click.option("--db", type=click.Path(dir_okay=False), help="The database, if not the usual one.")
@options.profile
def install(yes: bool, enforce: bool, watch: bool, db: str | None) -> None:
    """Install the plugin, or refresh it after an upgrade or an edit.

    Shows what will change and asks first. Honours OPENCLAW_STATE_DIR and OPENCLAW_CONFIG_PATH.

    Example: loopguard openclaw install --profile work
    """
    from loopguard.openclaw import plan_install

    if enforce and watch:
        raise click.UsageError("Give --enforce or --watch, not both.")
    change = plan_install(enforce=enforce, watch=watch, db=db)
    _confirm(change, yes)
    change.apply(click.echo)
    click.echo(
        "Installed. Check it with `loopguard openclaw status`; if that gets no answer, restart the gateway."
    )
    click.echo(change.owner_problem or "To see that notices reach you, run `loopguard openclaw test`.")


@openclaw.command()
@_yes
@options.profile
def uninstall(yes: bool) -> None:
    """Remove the plugin, and give your current limits back to OpenClaw. Keeps the database.

    Example: loopguard openclaw uninstall
    """
    from loopguard.openclaw import plan_uninstall

    if change := plan_uninstall():
        _confirm(change, yes)
        change.apply(click.echo)
        click.echo("Uninstalled.")
    else:
        click.echo("loopguard is not installed in this OpenClaw.")


@openclaw.command()
@options.as_json
@options.profile
def status(as_json: bool) -> None:
    """Prove that the guard is live. Exits with 1 if it is not.

    Example: loopguard openclaw status
    """
    from loopguard import openclaw

    found = openclaw.status()
    if as_json:
        print_json(found)
    else:
        last = found.last_decision_ms
        rows = [
            *([("Owner", found.owner_problem)] if found.owner_problem else []),
            ("Guard", "live" if found.live else "NOT HEALTHY" if found.child_pid else "NOT LIVE"),
            ("Plugin", "loaded" if found.plugin_loaded else "no sign of it"),
            ("Child", f"running, pid {found.child_pid}" if found.child_pid else "no sign of it"),
            (
                "Database",
                f"{'healthy' if found.database_healthy else 'not usable'}, {found.database or 'none'}",
            ),
            (
                "Last decision",
                f"{format_time(last)}, {format_duration(now_ms() - last)} ago" if last else "none",
            ),
            *([("Mode", found.mode)] if found.mode else []),
            *([("Owner", found.told)] if found.told and not found.owner_problem else []),
            *(("Replies", f"{printable(channel)}: {seen}") for channel, seen in found.replies.items()),
            *(
                ("Suppressed", each)
                for each in found.suppressed[:_MOST] or ["nothing"] * found.database_healthy
            ),
            *(("Undelivered", each) for each in found.undelivered[-_MOST:]),
            *(("Problem", each) for each in found.problems),
            *(("Warning", each) for each in found.warnings),
        ]
        click.echo("\n".join(f"{name + ':':15}{text}" for name, text in rows))
    sys.exit(not found.live)


@openclaw.command()
@options.as_json
@options.profile
def test(as_json: bool) -> None:
    """Send a notice through the running gateway. Exits with 1 unless it arrives and a reply would be heard.

    Example: loopguard openclaw test
    """
    from loopguard.openclaw import send_test_notice

    results = send_test_notice()
    if as_json:
        print_json({"targets": results})
    for each in () if as_json else results:
        click.echo(f"The notice to {each.target} " + (f"failed: {each.error}" if each.error else "arrived."))
        problem = each.reply_problem
        click.echo("A command in reply would " + (f"not be heard: {problem}" if problem else "be heard."))
    sys.exit(any(each.error or each.reply_problem for each in results))


def _confirm(change: "Change", yes: bool) -> None:
    click.echo("\n".join(change.lines))
    click.echo("OpenClaw drops comments when it rewrites its config. A backup is made first.")
    if not yes:
        click.confirm("Go ahead?", abort=True)
