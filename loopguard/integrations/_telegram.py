"""python-telegram-bot's `Application`."""

import json
import sys
from functools import partial
from typing import Any

from telegram import Update
from telegram.ext import ApplicationHandlerStop, TypeHandler

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard.integrations._protection import Protection, now_handling

_POSTS = ("send", "editMessage", "forwardMessage")


def protect(app: Any, protection: Protection) -> None:
    async def screen(update: object, context: Any) -> None:
        now_handling(None)
        if isinstance(update, Update):  # an app may put objects of its own in the queue
            read = partial(adapters.telegram, update, self_id=app.bot.id, account_id=protection.account_id)
            if (message := await protection.ascreen(read)) is None:
                raise ApplicationHandlerStop
            now_handling(message)

    async def finish(update: object, context: Any) -> None:
        now_handling(None)

    # A group of its own at each end, since only one handler in a group gets an update.
    app.add_handler(TypeHandler(object, screen, block=True), group=-sys.maxsize)
    app.add_handler(TypeHandler(object, finish, block=True), group=sys.maxsize)
    _watch(app.bot.request, protection)


def _watch(request: Any, protection: Protection) -> None:
    """Overriding `do_request` is the library's way to see requests. Done in place, no setting is lost."""
    base = type(request)

    async def do_request(self: object, url: str, *arguments: Any, **options: Any) -> tuple[int, bytes]:
        status, body = await base.do_request(self, url, *arguments, **options)
        if status == 200 and url.rpartition("/")[2].startswith(_POSTS):
            await protection.areport(partial(_posted, body, protection))
        return status, body

    request.__class__ = type(base.__name__, (base,), {"__slots__": (), "do_request": do_request})


def _posted(body: bytes, protection: Protection) -> PairFacts | None:
    try:
        result = json.loads(body)["result"]
    except (ValueError, LookupError, TypeError):
        return None  # the library will say what is wrong with it
    sent = result[0] if isinstance(result, list) and result else result  # an album is several messages
    if not isinstance(sent, dict):
        return None
    response = {"ok": True, "result": sent | {"edit_date": None}}
    return adapters.telegram(response, self_id="us", account_id=protection.account_id)
