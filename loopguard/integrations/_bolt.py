"""slack_bolt's `App`, and what it shares with `AsyncApp`."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from typing import Any

from slack_bolt import BoltResponse

from loopguard import adapters
from loopguard._model.facts import PairFacts
from loopguard._model.recent import Recent
from loopguard.integrations._protection import UNKNOWN_SELF, Handled, Protection, Read, set_handled

_EDITS = ("chat.update", "chat.appendStream", "chat.stopStream")
POSTING_METHODS = ("chat.postMessage", "chat.meMessage", "chat.startStream", *_EDITS)


def protect(app: Any, protection: Protection) -> None:
    twins = Twins()

    def loopguard(body: dict[str, Any], context: Any, next_: Callable[[], Any]) -> Any:
        is_twin, event = twins.recall(body)
        if not is_twin:
            event = twins.remember(body, protection.screen(reader(body, context, protection)))
        if event is None:
            return acknowledgement()
        set_handled(event)
        if context.client is not app.client:  # Bolt makes a client for each request, and `say` uses it
            _watch(context.client, protection, event)
        return next_()

    use_first(app, loopguard)
    _watch(app.client, protection, None)
    runner = app.listener_runner
    runner.listener_executor = _InCallersContext(runner.listener_executor)
    runner.lazy_listener_runner.executor = runner.listener_executor
    # A server's thread outlives the request, and must not keep its message.
    dispatch = app.dispatch
    app.dispatch = lambda req: copy_context().run(dispatch, req)


class _InCallersContext(Executor):
    """Lets a listener's thread know its message. Bolt does that by itself only from release 1.31.2."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return self._executor.submit(copy_context().run, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait, cancel_futures=cancel_futures)


def _watch(client: Any, protection: Protection, cause: Handled | None) -> None:
    api_call = client.api_call

    def watched(api_method: str, **options: Any) -> Any:
        if api_method not in POSTING_METHODS:
            return api_call(api_method, **options)
        with protection.posting(cause) as posted:
            response = api_call(api_method, **options)
            posted.append(partial(read_response, api_method, response, protection))
        return response

    client.api_call = watched


def use_first(app: Any, middleware: Callable[..., Any]) -> None:
    """Right after authorization: before Bolt drops our own posts, and before any middleware answers."""
    app.use(middleware)
    # Bolt has no public way to say where.
    chain = getattr(app, "_async_middleware_list", None) or app._middleware_list
    authorized = max(at for at, each in enumerate(chain) if type(each).__name__.endswith("Authorization"))
    chain.insert(authorized + 1, chain.pop())


def acknowledgement() -> BoltResponse:
    return BoltResponse(status=200, body="")


def reader(body: dict[str, Any], context: Any, protection: Protection) -> Read:
    if body.get("type") != "event_callback":  # a command, a click or a form: a person's doing
        return lambda: None
    us = {"self_id": context.bot_id or context.bot_user_id or "app", "self_user_id": context.bot_user_id}
    return partial(adapters.slack, body, account_id=protection.account_id, edits=True, **us)


def read_response(api_method: str, response: Any, protection: Protection) -> PairFacts | None:
    post = adapters.slack(response, self_id=UNKNOWN_SELF, account_id=protection.account_id)
    # The response to an edit bears the time of the original post.
    return replace(post, edited=True, timestamp_ms=None) if post and api_method in _EDITS else post


class Twins:
    """Slack sends a mention twice, as a `message` and as an `app_mention`. Both must get the one verdict."""

    def __init__(self) -> None:
        self._first: Recent[tuple[object, ...], Handled | None] = Recent()
        self._mutex = threading.Lock()

    def recall(self, body: dict[str, Any]) -> tuple[bool, Handled | None]:
        event = body.get("event") or {}
        twin = {"message": "app_mention", "app_mention": "message"}.get(event.get("type", ""))
        if twin is None or "edited" in event:  # a mention that has been edited comes again, by itself
            return False, None
        key = (twin, event.get("channel"), event.get("ts"))
        with self._mutex:
            return (True, self._first.pop(key)) if key in self._first else (False, None)

    def remember(self, body: dict[str, Any], handled: Handled | None) -> Handled | None:
        event = body.get("event") or {}
        if event.get("type") in ("message", "app_mention"):
            with self._mutex:
                self._first.put((event["type"], event.get("channel"), event.get("ts")), handled)
        return handled
