"""aiogram's `Dispatcher`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from aiogram.dispatcher.event.bases import UNHANDLED
from aiogram.methods import TelegramMethod

from loopguard._model.recent import Recent
from loopguard.integrations._protection import Protection, handling, in_answer_to
from loopguard.integrations._telegram_api import TelegramApi, may_post


def protect(dispatcher: Any, protection: Protection) -> None:
    api = TelegramApi(protection)
    watched_sessions: WeakSet[object] = WeakSet()
    returned: Recent[int, object] = Recent()  # calls that were reported when a handler returned them

    async def watch(make_request: Callable[..., Awaitable[Any]], bot: Any, call: Any) -> Any:
        if not may_post(call.__api_method__) or returned.pop(id(call), None) is call:
            return await make_request(bot, call)
        async with protection.aposting() as posted:
            result = await make_request(bot, call)
            posted.append(partial(api.read_post, call.__api_method__, vars(call), result, bot.id))
        return result

    async def screen(handler: Callable[..., Awaitable[Any]], update: object, data: dict[str, Any]) -> Any:
        bot = data["bot"]  # a dispatcher meets its bots only now
        if bot.session not in watched_sessions:
            watched_sessions.add(bot.session)
            bot.session.middleware(watch)
        if (handled := await api.screen(update, bot.id)) is None:
            return UNHANDLED
        with handling(handled):
            result = await handler(update, data)
            # A handler may return its answer for aiogram to send, perhaps in a webhook's response, unseen.
            if isinstance(result, TelegramMethod) and may_post(result.__api_method__) and handled.facts:
                returned.put(id(result), result)
                async with protection.aposting() as posted:
                    posted.append(partial(in_answer_to, handled.facts, text=getattr(result, "text", None)))
        return result

    # Ours has to come before any middleware that answers, and one can only be added at the end.
    middlewares = dispatcher.update.outer_middleware
    earlier = list(middlewares)
    for each in earlier:
        middlewares.unregister(each)
    for each in (screen, *earlier):
        middlewares.register(each)
