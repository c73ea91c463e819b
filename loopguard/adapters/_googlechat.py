from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields


def googlechat(
    payload: object, *, self_id: str = "users/app", account_id: str | int = "default"
) -> PairFacts | None:
    """Facts from a classic or a Workspace add-on event.

    `self_id` is our `users/...` name. Under the alias `users/app`, our own posts are not recognised.
    """
    event = Fields(payload, "googlechat event: ")
    if event.get("chat") is not None and event.get("commonEventObject") is not None:
        event = event.child("chat")
        if event.get("messagePayload") is None:
            return None
        body = event.child("messagePayload")
    else:
        # The kind comes first: a card click carries our own message.
        key = "eventType" if event.get("type") is None and event.get("eventType") else "type"
        if not event.text(key).isupper():
            raise event.wrong(key, "a Google Chat event type, like MESSAGE")
        if event.get(key) != "MESSAGE":
            return None
        body = event

    message = body.child("message")
    space = (message if body.get("space") is None and message.get("space") else body).child("space")
    sender = event.child("user") if message.get("sender") is None else message.child("sender")
    return PairFacts(
        channel="googlechat",
        account_id=account_id,
        conversation_id=space.id("name"),
        sender_id=sender.id("name"),
        receiver_id=as_id(self_id, "self_id"),
        sender_is_bot=(sender.optional("type", str) or "").upper() == "BOT",
        event_id=message.id("name"),
        timestamp_ms=_time(event),
        text=message.optional("text", str),
    )


def _time(event: Fields) -> int | None:
    if not isinstance(event.get("eventTime"), dict):
        return event.iso_time("eventTime")
    parts = event.child("eventTime")
    seconds = parts.time("seconds", 1000)
    if seconds is None:
        raise parts.wrong("seconds", "a number")
    return seconds + (parts.optional("nanos", int) or 0) // 1_000_000
