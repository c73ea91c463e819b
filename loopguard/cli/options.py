"""Options that several commands share."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import loopguard
from loopguard._config import paths
from loopguard._model.errors import InputError
from loopguard._model.facts import PLATFORMS, PairFacts, as_id, printable
from loopguard._model.time import parse_duration

if TYPE_CHECKING:
    from loopguard.adapters._lines import Adapter

F = TypeVar("F", bound=Callable[..., Any])


def _all_of(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def duration(text: str) -> timedelta:
    return timedelta(milliseconds=parse_duration(text))


def _use_profile(context: click.Context, option: click.Parameter, name: str | None) -> None:
    if name is not None:
        paths.use_profile(name)


def _find_database() -> Path:
    path = paths.database_file()
    if path != paths.openclaws_database() and not os.environ.get("LOOPGUARD_DB", "").strip():
        click.echo(f"Using {printable(str(path))}", err=True)
    return path


# Eager, so that the defaults of --db and --config are looked for in that profile.
profile = click.option(
    "--profile",
    metavar="NAME",
    is_eager=True,
    expose_value=False,
    callback=_use_profile,
    help="OpenClaw's profile, as in `openclaw --profile`.",
)
db = _all_of(
    click.option(
        "--db",
        type=click.Path(dir_okay=False, readable=False),
        default=_find_database,
        help="The database. Default: LOOPGUARD_DB, else OpenClaw's, else ./loopguard.db if that exists.",
    ),
    profile,
)
config_file = click.option(
    "--config",
    type=click.Path(dir_okay=False),
    default=lambda: path if os.path.exists(path := paths.config_file()) else None,
    help="A JSON5 config. Default: OpenClaw's, if there is one.",
)
config = _all_of(config_file, profile)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
limit = click.option(
    "--limit",
    type=click.IntRange(0),
    default=50,
    help="Rows in the table; 0 for all. Default: 50. JSON has all.",
)
filters = _all_of(
    click.option("--channel", metavar="NAME", help="Only this channel, like slack."),
    click.option("--account", metavar="ID", help="Only this account."),
    click.option("--conversation", metavar="ID", help="Only this conversation."),
    click.option("--bot", metavar="ID", help="Only pairs that this bot is in."),
)
native = _all_of(
    click.option(
        "--from", "platform", type=click.Choice(PLATFORMS), help="Lines are this platform's payloads."
    ),
    click.option("--self-id", metavar="ID", help="Our own bot's id there. Needed with --from."),
    click.option("--account", "account_id", metavar="ID", help="The account that received them."),
    click.option(
        "--bot-id", "bot_ids", metavar="ID", multiple=True, help="A sender that is a bot. Repeatable."
    ),
    click.option("--room-id", metavar="ID", help="The room, for Matrix events that lack one."),
    click.option("--edits", is_flag=True, help="Judge edits too. Give this if your bot answers them."),
)


def adapter(
    platform: str | None, bot_ids: tuple[str, ...], edits: bool, **given: str | None
) -> "Adapter | None":
    """The function that the `native` options ask for; None if the lines are facts."""
    try:
        keywords: dict[str, Any] = {
            name: as_id(value, name) for name, value in given.items() if value is not None
        }
    except InputError as error:
        raise click.UsageError(str(error)) from None
    if platform is None:
        if keywords or bot_ids or edits:
            raise click.UsageError("--self-id, --account, --bot-id, --room-id and --edits go with --from.")
        return None
    if "self_id" not in keywords:
        raise click.UsageError("--from needs --self-id, the id of the bot that receives the messages.")
    if edits:
        if platform in ("feishu", "googlechat"):
            raise click.UsageError(f"--edits does not go with --from {platform}, whose edits are not read.")
        keywords["edits"] = True
    if platform == "matrix":
        return partial(loopguard.adapters.matrix, bot_ids=frozenset(bot_ids), **keywords)
    if "room_id" in keywords:
        raise click.UsageError("--room-id goes with --from matrix.")
    adapt: Adapter = partial(getattr(loopguard.adapters, platform), **keywords)

    def with_named_bots(payload: Any) -> PairFacts | None:
        facts = adapt(payload)
        return replace(facts, sender_is_bot=True) if facts and facts.sender_id in bot_ids else facts

    return with_named_bots if bot_ids else adapt
