"""python-telegram-bot's `Application`."""

import json
from contextlib import suppress
from functools import partial
from typing import Any

from telegram import Update

from loopguard.integrations._protection import Handled, Protection, handling
from loopguard.integrations._telegram_api import TelegramApi, may_post


def protect(app: Any, protection: Protection) -> None:
    api, application, request = TelegramApi(protection), type(app), type(app.bot.request)

    # Not a handler of our own: each update that any handler takes has its user and chat put in persistence.
    async def process_update(self: object, update: object) -> None:
        is_telegrams = isinstance(update, Update)  # an app may put objects of its own in the queue
        if handled := await api.screen(update, app.bot.id) if is_telegrams else Handled(protection, None):
            with handling(handled):
                await application.process_update(self, update)

    async def do_request(self: object, url: str, *arguments: Any, **options: Any) -> Any:
        method = url.rpartition("/")[2]
        if not may_post(method):
            return await request.do_request(self, url, *arguments, **options)
        async with protection.aposting() as posted:
            status, body = await request.do_request(self, url, *arguments, **options)
            parameters = getattr(options.get("request_data"), "parameters", {})
            with suppress(ValueError, LookupError, TypeError):  # the library will say what went wrong
                posted.append(
                    partial(api.read_post, method, parameters, json.loads(body)["result"], app.bot.id)
                )
        return status, body

    _override(app, process_update)
    _override(app.bot.request, do_request)


def _override(instance: object, method: Any) -> None:
    """Subclassing is the library's way to change these two. Done in place, it keeps the user's settings."""
    base = type(instance)
    instance.__class__ = type(base.__name__, (base,), {"__slots__": (), method.__name__: method})
