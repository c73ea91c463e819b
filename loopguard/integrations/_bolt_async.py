"""slack_bolt's `AsyncApp`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from loopguard.integrations._bolt import (
    POSTING_METHODS,
    Twins,
    acknowledgement,
    read_response,
    reader,
    use_first,
)
from loopguard.integrations._protection import Handled, Protection, handling, set_handled


def protect(app: Any, protection: Protection) -> None:
    twins, dispatch = Twins(), app.async_dispatch

    async def loopguard(body: dict[str, Any], context: Any, next_: Callable[[], Awaitable[Any]]) -> Any:
        is_twin, event = twins.recall(body)
        if not is_twin:
            event = twins.remember(body, await protection.ascreen(reader(body, context, protection)))
        if event is None:
            return acknowledgement()
        set_handled(event)
        if context.client is not app.client:
            _watch(context.client, protection, event)
        return await next_()

    async def dispatch_and_forget(req: Any) -> Any:
        with handling(None):
            return await dispatch(req)

    use_first(app, loopguard)
    _watch(app.client, protection, None)
    app.async_dispatch = dispatch_and_forget


def _watch(client: Any, protection: Protection, cause: Handled | None) -> None:
    api_call = client.api_call

    async def watched(api_method: str, **options: Any) -> Any:
        if api_method not in POSTING_METHODS:
            return await api_call(api_method, **options)
        async with protection.aposting(cause) as posted:
            response = await api_call(api_method, **options)
            posted.append(partial(read_response, api_method, response, protection))
        return response

    client.api_call = watched
