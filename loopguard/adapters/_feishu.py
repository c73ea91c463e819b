from loopguard._model.errors import InputError
from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields


def feishu(payload: object, *, self_id: str, account_id: str | int = "default") -> PairFacts | None:
    """Facts from a decrypted schema 2.0 envelope, or its bare event. `self_id` is our `open_id`."""
    event = Fields(payload, "feishu payload: ")
    if event.get("encrypt") is not None:
        raise InputError("feishu payload: encrypt is set; decrypt the body first")
    if event.get("type") == "url_verification":
        return None
    if event.get("header") is not None or event.get("schema") is not None:
        if event.child("header").text("event_type") != "im.message.receive_v1":
            return None
        event = event.child("event")

    message, sender = event.child("message"), event.child("sender")
    kind = message.optional("message_type", str)
    if kind == "system":
        return None
    ids = sender.child("sender_id")
    text = None
    if kind == "post":
        text = message.optional("content", str)
    elif kind in (None, "text") and message.get("content"):
        text = message.embedded("content").optional("text", str)
    return PairFacts(
        channel="feishu",
        account_id=account_id,
        conversation_id=message.id("chat_id"),
        sender_id=ids.optional_id("open_id") or ids.optional_id("user_id") or ids.id("open_id"),
        receiver_id=as_id(self_id, "self_id"),
        sender_is_bot=sender.text("sender_type") in ("bot", "app"),
        event_id=message.id("message_id"),
        timestamp_ms=message.time("create_time"),
        text=text,
    )
