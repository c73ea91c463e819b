"""discord.py's `Client` and `commands.Bot`.

The library has no middleware. But `on_message`, listeners, cogs, commands and `wait_for` all get their
messages from `dispatch`, and every post goes through `http.request`.
"""

import asyncio
from functools import partial
from typing import Any

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard.integrations._protection import Protection, handling


def protect(client: Any, protection: Protection) -> None:
    dispatch, request = client.dispatch, client.http.request
    screenings: set[asyncio.Task[None]] = set()  # the event loop itself keeps no task alive

    def read(message: object) -> PairFacts | None:
        us = client.user.id if client.user else "us"
        return adapters.discord(message, self_id=us, account_id=protection.account_id)

    async def screen(message: object) -> None:
        if admitted := await protection.ascreen(partial(read, message)):
            with handling(admitted):
                dispatch("message", message)

    def screened_dispatch(event: str, /, *arguments: Any, **keywords: Any) -> None:
        if event != "message":
            dispatch(event, *arguments, **keywords)
            return
        screenings.add(task := asyncio.create_task(screen(*arguments)))
        task.add_done_callback(screenings.discard)

    async def watched_request(route: Any, **options: Any) -> Any:
        result = await request(route, **options)
        if route.method in ("POST", "PATCH") and isinstance(result, dict) and "author" in result:
            await protection.areport(partial(read, result | {"edited_timestamp": None}))
        return result

    # The connection took its own reference to `dispatch` when the client was made.
    client.dispatch = client._connection.dispatch = screened_dispatch
    client.http.request = watched_request
