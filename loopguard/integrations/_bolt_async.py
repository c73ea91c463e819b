"""slack_bolt's `AsyncApp`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from loopguard.integrations._bolt import Twins, acknowledgement, posted, reader, use_first
from loopguard.integrations._protection import Admitted, Protection, handling, now_handling


def protect(app: Any, protection: Protection) -> None:
    twins, dispatch = Twins(), app.async_dispatch

    async def loopguard(body: dict[str, Any], context: Any, next_: Callable[[], Awaitable[Any]]) -> Any:
        is_twin, message = twins.recall(body)
        if not is_twin:
            message = twins.remember(body, await protection.ascreen(reader(body, context, protection)))
        if message is None:
            return acknowledgement()
        now_handling(message)
        _watch(context.client, protection, message)
        return await next_()

    async def dispatch_and_forget(req: Any) -> Any:
        with handling(None):
            return await dispatch(req)

    use_first(app, loopguard)
    _watch(app.client, protection, None)
    app.async_dispatch = dispatch_and_forget


def _watch(client: Any, protection: Protection, message: Admitted | None) -> None:
    api_call = client.api_call

    async def watched(api_method: str, **options: Any) -> Any:
        response = await api_call(api_method, **options)
        await protection.areport(partial(posted, api_method, response, protection), message)
        return response

    client.api_call = watched
