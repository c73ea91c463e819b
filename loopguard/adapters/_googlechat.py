import base64

from loopguard._model.errors import InputError
from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, texts_in

_CREATED = "google.workspace.chat.message.v1.created"
_SHOWN = ("title", "subtitle", "header", "text", "content", "topLabel", "bottomLabel", "label")


def googlechat(
    payload: object, *, self_id: str = "users/app", account_id: str | int = "default"
) -> PairFacts | None:
    """Facts from a classic or add-on event, a Workspace Event from Pub/Sub, or a bare message.

    `self_id` is our `users/...` name. Under the alias `users/app`, our own posts are not recognised.
    """
    event = _out_of_pubsub(Fields(payload, "googlechat event: "))
    body = event and _holder_of_message(event)
    if event is None or body is None:
        return None
    if event.get("chat") is not None:
        event = event.child("chat")
    message = body if _is_message(body) else body.child("message")
    name = message.id("name")
    space = body if body.get("space") is not None else message
    is_told_space = space.get("space") is not None or "/messages/" not in name
    sender = (
        event.child("user")
        if message.get("sender") is None and event.get("user")
        else message.child("sender")
    )
    cards = [message.get(key) for key in ("cardsV2", "cards", "accessoryWidgets")]
    return PairFacts(
        channel="googlechat",
        account_id=account_id,
        conversation_id=space.child("space").id("name") if is_told_space else name.partition("/messages/")[0],
        sender_id=sender.id("name"),
        receiver_id=as_id(self_id, "self_id"),
        sender_is_bot=(sender.optional("type", str) or "").upper() == "BOT",
        event_id=name,
        timestamp_ms=_time(event, "eventTime") or _time(message, "createTime"),
        text=joined(message.optional("text", str), *texts_in(cards, _SHOWN)),
        thread_id=thread_of(name, message.first_text("thread.name")),
        reply_to=message.first_text("quotedMessageMetadata.name"),
        sender_name=sender.first_text("displayName"),
        conversation_name=space.first_text("space.displayName"),
    )


def _out_of_pubsub(event: Fields) -> Fields | None:
    """The event inside a Pub/Sub message, pushed or pulled; any other event as it is."""
    wrapper = event.child("message") if event.first_text("message.data") else event
    data = wrapper.get("data")
    if not isinstance(data, str):
        return event
    kind = wrapper.child_or_empty("attributes").optional("ce-type", str)
    if kind is not None and kind.endswith("message.v1.batchCreated"):
        raise InputError("googlechat event: this is a batch; pass each of the messages in its data by itself")
    if kind not in (None, _CREATED):
        return None
    try:
        decoded = base64.urlsafe_b64decode(f"{data}==").decode()
    except ValueError:
        raise wrapper.wrong("data", "JSON in base64") from None
    return Fields({"data": decoded}, "googlechat event: ").embedded("data")


def _holder_of_message(event: Fields) -> Fields | None:
    """The object that holds the new message, or is it. None for an event of another kind."""
    if event.get("chat") is not None and event.get("commonEventObject") is not None:
        chat = event.child("chat")
        return None if chat.get("messagePayload") is None else chat.child("messagePayload")
    key = "eventType" if event.get("type") is None and event.get("eventType") else "type"
    if event.get(key) is None and (_is_message(event) or event.first_text("message.name")):
        return event
    # The kind comes first: a card click carries our own message.
    if not event.text(key).isupper():
        raise event.wrong(key, "a Google Chat event type, like MESSAGE")
    return event if event.get(key) == "MESSAGE" else None


def _is_message(fields: Fields) -> bool:
    return "/messages/" in (fields.first_text("name") or "")


def _time(fields: Fields, key: str) -> int | None:
    if not isinstance(fields.get(key), dict):
        return fields.iso_time(key)
    parts = fields.child(key)
    seconds = parts.time("seconds", 1000)
    if seconds is None:
        raise parts.wrong("seconds", "a number")
    return seconds + (parts.optional("nanos", int) or 0) // 1_000_000


def thread_of(message_name: str, thread_name: str | None) -> str | None:
    """Every message names a thread, `spaces/S/threads/T`. The first in it is `spaces/S/messages/T.T`."""
    space, _, thread = (thread_name or "").rpartition("/threads/")
    first = f"{space}/messages/{thread}"
    return None if not space or message_name in (first, f"{first}.{thread}") else f"{first}.{thread}"
