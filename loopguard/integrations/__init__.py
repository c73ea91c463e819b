"""What `Guard.protect` does for each bot library. None of them is imported until its app is given."""

import re
from contextlib import suppress
from importlib import import_module, metadata
from typing import TYPE_CHECKING, NamedTuple

from loopguard._model.errors import InputError
from loopguard._model.facts import as_id
from loopguard.integrations._protection import Protection, add_cost

if TYPE_CHECKING:
    from loopguard._guard import Guard

__all__ = ["add_cost", "protect"]


class _Library(NamedTuple):
    module: str  # ours
    distribution: str
    oldest: tuple[int, int]  # release that `scripts/test --libraries` tries


_LIBRARIES = {  # by the class that an app is, or derives from
    "slack_bolt.app.app.App": _Library("_bolt", "slack_bolt", (1, 18)),
    "slack_bolt.app.async_app.AsyncApp": _Library("_bolt_async", "slack_bolt", (1, 18)),
    "discord.client.Client": _Library("_discord", "discord.py", (2, 3)),
    "nextcord.client.Client": _Library("_discord", "nextcord", (2, 6)),
    "disnake.client.Client": _Library("_discord", "disnake", (2, 9)),
    "telegram.ext._application.Application": _Library("_telegram", "python-telegram-bot", (20, 8)),
    "aiogram.dispatcher.dispatcher.Dispatcher": _Library("_aiogram", "aiogram", (3, 4)),
    "nio.client.async_client.AsyncClient": _Library("_nio", "matrix-nio", (0, 24)),
}


def protect(guard: "Guard", app: object, account_id: str | int) -> None:
    for each in type(app).__mro__:
        if library := _LIBRARIES.get(f"{each.__module__}.{each.__name__}"):
            _require_recent(library)
            protection = Protection(guard, as_id(account_id, "account_id"))
            import_module(f"{__name__}.{library.module}").protect(app, protection)
            return
    raise InputError(
        f"Cannot protect a {type(app).__name__}. Give slack_bolt's App or AsyncApp; the Client or Bot of "
        "discord.py, nextcord or disnake; python-telegram-bot's Application (after build()); aiogram's "
        "Dispatcher; or matrix-nio's AsyncClient."
    )


def _require_recent(library: _Library) -> None:
    with suppress(metadata.PackageNotFoundError):  # a copy or a fork that goes by another name
        version = metadata.version(library.distribution)
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < library.oldest:
            oldest = ".".join(map(str, library.oldest))
            raise InputError(
                f"protect needs {library.distribution} {oldest} or later, and this is {version}. Upgrade it."
            )
