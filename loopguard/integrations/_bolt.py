"""slack_bolt's `App`, and what it shares with `AsyncApp`."""

import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from slack_bolt import BoltResponse

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard.integrations._protection import Admitted, Protection, Read, now_handling

_POSTS = (
    *("chat.postMessage", "chat.meMessage", "chat.update"),
    *("chat.startStream", "chat.appendStream", "chat.stopStream"),
)


def protect(app: Any, protection: Protection) -> None:
    twins = Twins()

    def loopguard(body: dict[str, Any], context: Any, next_: Callable[[], Any]) -> Any:
        is_twin, message = twins.recall(body)
        if not is_twin:
            message = twins.remember(body, protection.screen(reader(body, context, protection)))
        if message is None:
            return acknowledgement()
        now_handling(message)
        _watch(context.client, protection, message)  # Bolt makes a client for each request, and `say` uses it
        return next_()

    use_first(app, loopguard)
    _watch(app.client, protection, None)
    # A server's thread outlives the request, and must not keep its message.
    dispatch = app.dispatch
    app.dispatch = lambda req: copy_context().run(dispatch, req)


def _watch(client: Any, protection: Protection, message: Admitted | None) -> None:
    api_call = client.api_call

    def watched(api_method: str, **options: Any) -> Any:
        response = api_call(api_method, **options)
        protection.report(partial(posted, api_method, response, protection), message)
        return response

    client.api_call = watched


def use_first(app: Any, middleware: Callable[..., Any]) -> None:
    """After Bolt's own checks, but before the app's middleware, which may answer, as `Assistant` does."""
    app.use(middleware)
    # Bolt has no public way to say where.
    chain = getattr(app, "_async_middleware_list", None) or app._middleware_list
    authorized = max(at for at, each in enumerate(chain) if type(each).__name__.endswith("Authorization"))
    added = next(at for at, each in enumerate(chain) if at > authorized and not _is_bolts(each))
    chain.insert(added, chain.pop())


def _is_bolts(middleware: object) -> bool:
    module = type(middleware).__module__
    return (
        module.startswith("slack_bolt.middleware.") and "custom" not in module and "assistant" not in module
    )


def acknowledgement() -> BoltResponse:
    return BoltResponse(status=200, body="")


def reader(body: dict[str, Any], context: Any, protection: Protection) -> Read:
    if body.get("type") != "event_callback":  # a command, a click or a form: a person's doing
        return lambda: None
    us = {"self_id": context.bot_id or context.bot_user_id or "app", "self_user_id": context.bot_user_id}
    return partial(adapters.slack, body, account_id=protection.account_id, **us)


def posted(api_method: str, response: Any, protection: Protection) -> PairFacts | None:
    """Our real id is filled in from the message that this answers."""
    return (
        adapters.slack(response, self_id="us", account_id=protection.account_id)
        if api_method in _POSTS
        else None
    )


class Twins:
    """Slack sends a mention twice, as a `message` and as an `app_mention`. Both must get the one verdict."""

    def __init__(self) -> None:
        self._first: Recent[tuple[object, ...], Admitted | None] = Recent()
        self._mutex = threading.Lock()

    def recall(self, body: dict[str, Any]) -> tuple[bool, Admitted | None]:
        event = body.get("event") or {}
        twin = {"message": "app_mention", "app_mention": "message"}.get(event.get("type", ""))
        key = (twin, event.get("channel"), event.get("ts"))
        with self._mutex:
            return (True, self._first.pop(key)) if key in self._first else (False, None)

    def remember(self, body: dict[str, Any], message: Admitted | None) -> Admitted | None:
        event = body.get("event") or {}
        if event.get("type") in ("message", "app_mention"):
            with self._mutex:
                self._first.put((event["type"], event.get("channel"), event.get("ts")), message)
        return message
