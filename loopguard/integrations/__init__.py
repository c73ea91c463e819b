"""What `Guard.protect` does for each bot library. None of them is imported until its app is given."""

from importlib import import_module
from typing import TYPE_CHECKING

from loopguard._model.errors import InputError
from loopguard._model.facts import as_id
from loopguard.integrations._protection import Protection

if TYPE_CHECKING:
    from loopguard._guard import Guard

_MODULES = {  # by the class that an app is, or derives from
    "slack_bolt.app.app.App": "_bolt",
    "slack_bolt.app.async_app.AsyncApp": "_bolt_async",
    "discord.client.Client": "_discord",
    "telegram.ext._application.Application": "_telegram",
    "aiogram.dispatcher.dispatcher.Dispatcher": "_aiogram",
    "nio.client.async_client.AsyncClient": "_nio",
}


def protect(guard: "Guard", app: object, account_id: str | int) -> None:
    for each in type(app).__mro__:
        if module := _MODULES.get(f"{each.__module__}.{each.__name__}"):
            protection = Protection(guard, as_id(account_id, "account_id"))
            import_module(f"{__name__}.{module}").protect(app, protection)
            return
    raise InputError(
        f"Cannot protect a {type(app).__name__}. Give slack_bolt's App or AsyncApp, discord.py's Client "
        "or Bot, python-telegram-bot's Application (after build()), aiogram's Dispatcher or matrix-nio's "
        "AsyncClient."
    )
