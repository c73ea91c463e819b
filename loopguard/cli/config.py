"""`loopguard config`"""

import json

import click

import loopguard
from loopguard._model.errors import ConfigError
from loopguard._model.facts import printable
from loopguard.cli import options
from loopguard.cli.output import print_json


@click.group()
def config() -> None:
    """Validate settings, and see where they come from.

    Example: loopguard config explain --channel slack
    """


@config.command()
@options.config
@options.as_json
def check(config: str | None, as_json: bool) -> None:
    """Validate every botLoopProtection block.

    Example: loopguard config check --config openclaw.json
    """
    try:
        loaded = loopguard.Config(config)
    except ConfigError as error:
        if as_json:
            print_json({"valid": False, "error": str(error)})
        raise
    if as_json:
        print_json({"valid": True, "files": list(map(str, loaded.files)), "warnings": loaded.warnings})
    elif config is None:
        click.echo("No config file was found, so the built-in settings apply.")
    else:
        warned = f", with {len(loaded.warnings)} warning(s)" if loaded.warnings else ""
        click.echo(f"{printable(str(loaded.files[0]))} is valid{warned}.")


@config.command()
@click.option("--channel", metavar="NAME", required=True, help="The channel, like slack.")
@click.option("--account", metavar="ID", default="default", show_default=True, help="The account.")
@click.option("--conversation", metavar="ID", help="The conversation. Default: one with no entry of its own.")
@options.config
@options.as_json
def explain(channel: str, account: str, conversation: str | None, config: str | None, as_json: bool) -> None:
    """Print each effective value, and the key it came from.

    Example: loopguard config explain --channel slack --conversation C0123ABCD
    """
    loaded = loopguard.Config(config)
    values = loaded.explain(channel, account, conversation)
    if as_json:
        print_json({key: value._asdict() for key, value in values.items()})
        return
    for key, (value, source, file) in values.items():
        where = f" in {file}" if file and len(loaded.files) > 1 else ""
        shown = json.dumps(value, default=sorted, ensure_ascii=False)
        click.echo(printable(f"{key:26} {shown:9} {source or 'built-in'}{where}"))
