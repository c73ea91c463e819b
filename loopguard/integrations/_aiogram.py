"""aiogram's `Dispatcher`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any
from weakref import WeakSet

from aiogram.dispatcher.event.bases import UNHANDLED
from aiogram.methods import TelegramMethod
from aiogram.types import Message

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard.integrations._protection import Protection, handling


def protect(dispatcher: Any, protection: Protection) -> None:
    watched_sessions: WeakSet[object] = WeakSet()

    def read(payload: object, bot: Any) -> PairFacts | None:
        return adapters.telegram(payload, self_id=bot.id, account_id=protection.account_id)

    async def watch(make_request: Callable[..., Awaitable[Any]], bot: Any, method: object) -> Any:
        result = await make_request(bot, method)
        sent = result[0] if isinstance(result, list) and result else result  # an album is several messages
        if isinstance(sent, Message):
            await protection.areport(partial(read, sent.model_copy(update={"edit_date": None}), bot))
        return result

    async def screen(handler: Callable[..., Awaitable[Any]], update: object, data: dict[str, Any]) -> Any:
        bot = data["bot"]  # a dispatcher meets its bots only now
        if bot.session not in watched_sessions:
            watched_sessions.add(bot.session)
            bot.session.middleware(watch)
        if (message := await protection.ascreen(partial(read, update, bot))) is None:
            return UNHANDLED
        with handling(message):
            result = await handler(update, data)
            if isinstance(result, TelegramMethod) and message.facts and hasattr(result, "text"):
                # A handler may return its answer for aiogram to send, perhaps in a webhook's response.
                await protection.areport(partial(_unsent, message.facts, result.text))
        return result

    dispatcher.update.outer_middleware(screen)


def _unsent(asked: PairFacts, text: str | None) -> PairFacts:
    us = asked.receiver_id
    return PairFacts(
        channel=asked.channel,
        account_id=asked.account_id,
        conversation_id=asked.conversation_id,
        sender_id=us,
        receiver_id=us,
        text=text,
    )
