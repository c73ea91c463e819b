"""matrix-nio's `AsyncClient`.

One callback cannot keep an event from the next, so each is wrapped: those there are, and those added later.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

from nio import Event, RoomSendResponse

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard.integrations._protection import Handled, Protection, handling

_protected: WeakSet[object] = WeakSet()


def protect(client: Any, protection: Protection) -> None:
    if client in _protected:  # simplematrixbotlib offers only a hook that runs once for each room
        return
    _protected.add(client)
    add_callback, room_send = client.add_event_callback, client.room_send
    verdicts: dict[int, Handled | None] = {}  # by the identity of the one event that is being handed round

    def read(event: dict[str, Any], room_id: str) -> PairFacts | None:
        us = client.user_id or client.user
        return adapters.matrix(
            event, self_id=us, account_id=protection.account_id, room_id=room_id, edits=True
        )

    def read_with_names(room: Any, event: Any) -> PairFacts | None:
        facts = read(event.source, room.room_id)
        return facts and replace(facts, sender_name=room.user_name(event.sender), conversation_name=room.name)

    async def screen(room: Any, event: Any) -> None:
        verdicts.clear()
        if isinstance(event, Event):  # not an invitation, or what nio could not parse
            verdicts[id(event)] = await protection.ascreen(partial(read_with_names, room, event))

    def gated(callback: Callable[..., Any]) -> Callable[..., Any]:
        async def call(room: Any, event: Any) -> None:
            if (message := verdicts.get(id(event), Handled(protection, None))) is not None:
                with handling(message):
                    if inspect.isawaitable(result := callback(room, event)):
                        await result

        return call

    async def watched_send(
        room_id: str, message_type: str, content: dict[str, Any], *more: Any, **options: Any
    ) -> Any:
        async with protection.aposting() as posted:
            response = await room_send(room_id, message_type, content, *more, **options)
            if isinstance(response, RoomSendResponse):
                sent = {"type": message_type, "event_id": response.event_id, "content": content}
                posted.append(partial(read, sent | {"sender": client.user_id or client.user}, room_id))
        return response

    earlier = list(client.event_callbacks)
    client.event_callbacks.clear()
    add_callback(screen, None)
    client.add_event_callback = lambda callback, filter=None: add_callback(gated(callback), filter)
    for each in earlier:
        client.add_event_callback(each.func, each.filter)
    client.room_send = watched_send
