"""The `Client` and `commands.Bot` of discord.py, and of its forks nextcord and disnake.

These have no middleware. But `on_message`, listeners, cogs, commands and `wait_for` all get their events from
`dispatch`, and every post goes through `http.request` or a webhook.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard.integrations._protection import (
    UNKNOWN_SELF,
    Handled,
    Protection,
    handling,
    now_handled,
    read_or_log,
)

log = logging.getLogger("loopguard")
_our_webhooks: WeakKeyDictionary[Protection, set[str]] = (
    WeakKeyDictionary()
)  # the ids that each has posted through


def protect(client: Any, protection: Protection) -> None:
    request, webhooks = client.http.request, _our_webhooks.setdefault(protection, set())

    def read(message: object) -> PairFacts | None:
        us = client.user.id if client.user else UNKNOWN_SELF
        facts = adapters.discord(message, self_id=us, account_id=protection.account_id, edits=True)
        return replace(facts, sender_id=facts.receiver_id) if facts and facts.sender_id in webhooks else facts

    async def watched_request(route: Any, **options: Any) -> Any:
        if route.method not in ("POST", "PATCH"):
            return await request(route, **options)
        async with protection.aposting() as posted:
            result = await request(route, **options)
            if isinstance(result, dict) and "author" in result and not route.path.endswith("/crosspost"):
                posted.append(partial(read, result))
        return result

    # The connection took its own reference to `dispatch` when the client was made.
    client.dispatch = client._connection.dispatch = _OrderedDispatch(client.dispatch, protection, read)
    client.http.request = watched_request
    _watch_webhooks(type(client.http).__module__.partition(".")[0])


class _OrderedDispatch:
    """A message has to wait for its verdict, so the events after it wait too, and keep their order."""

    def __init__(
        self,
        dispatch: Callable[..., None],
        protection: Protection,
        read: Callable[[object], PairFacts | None],
    ) -> None:
        self._dispatch, self._protection, self._read = dispatch, protection, read
        self._waiting: deque[tuple[str, PairFacts | None, Callable[[], None]]] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._previous: tuple[str, Handled | None] = ("", None)  # the event, with its verdict

    def __call__(self, event: str, /, *arguments: Any, **keywords: Any) -> None:
        dispatch, facts = partial(self._dispatch, event, *arguments, **keywords), None
        # The facts are read now, since the library changes its message objects as edits come in.
        if event == "message":
            facts = read_or_log(partial(self._read, arguments[0]))
        elif event == "raw_message_edit":
            facts = read_or_log(partial(self._read, {"op": 0, "t": "MESSAGE_UPDATE", "d": arguments[0].data}))
        elif not self._waiting:
            with handling(now_handled() or Handled(self._protection, None)):
                dispatch()
            return
        self._waiting.append((event, facts, dispatch))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())

    async def _drain(self) -> None:
        while self._waiting:
            event, facts, dispatch = self._waiting[0]
            try:
                if handled := await self._screen(event, facts):
                    with handling(handled):
                        dispatch()
            except Exception:
                log.exception("A Discord event could not be dispatched.")
            finally:
                self._waiting.popleft()

    async def _screen(self, event: str, facts: PairFacts | None) -> Handled | None:
        previous_event, handled = self._previous
        if (previous_event, event) != ("raw_message_edit", "message_edit"):  # those two are one edit
            handled = await self._protection.ascreen(lambda: facts)
        self._previous = event, handled
        return handled


@cache
def _watch_webhooks(package: str) -> None:
    """A webhook is tied to no client, so this is done once for the library. Its posts come back as events."""
    adapter_classes = (
        import_module(f"{package}.webhook.async_").AsyncWebhookAdapter,
        import_module(f"{package}.webhook.sync").WebhookAdapter,
    )
    for each in adapter_classes:
        each.execute_webhook = _noting_webhook(each.execute_webhook)


def _noting_webhook(execute: Callable[..., Any]) -> Callable[..., Any]:
    def execute_webhook(adapter: object, webhook_id: int, *arguments: Any, **options: Any) -> Any:
        cause = now_handled()
        # Outside a handler, it can be told whose post this is only if there is a single protected bot.
        owners = [cause.protection] if cause else list(_our_webhooks)
        if len(owners) == 1 and owners[0] in _our_webhooks:
            _our_webhooks[owners[0]].add(str(webhook_id))
            owners[0].note_post(cause)
        return execute(adapter, webhook_id, *arguments, **options)

    return execute_webhook
