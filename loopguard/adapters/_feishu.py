import json
from contextlib import suppress
from importlib import import_module
from typing import Any

from loopguard._model.errors import InputError
from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, texts_in

_SHOWN = ("title", "text", "content", "summary", "topic", "options")


def feishu(payload: object, *, self_id: str, account_id: str | int = "default") -> PairFacts | None:
    """Facts from a decrypted schema 2.0 envelope, its bare event, or the response to our own post; as on the
    wire, or as lark-oapi's object. `self_id` is our `open_id`."""
    event, me = Fields(_as_wire(payload), "feishu payload: "), as_id(self_id, "self_id")
    if event.get("encrypt") is not None:
        raise InputError("feishu payload: encrypt is set; decrypt the body first")
    if event.get("type") == "url_verification":
        return None
    if event.get("code") is not None:  # it names us by our app's id, which is no open_id
        post = event.child_or_empty("data")
        if event.get("code") != 0 or post.get("message_id") is None or post.get("updated"):
            return None
        return _facts(post, post.child_or_empty("body"), me, True, me, account_id)
    if event.get("header") is not None or event.get("schema") is not None:
        if event.child("header").text("event_type") != "im.message.receive_v1":
            return None
        event = event.child("event")

    message, sender = event.child("message"), event.child("sender")
    if message.optional("message_type", str) == "system":
        return None
    ids = sender.child("sender_id")
    sender_id = ids.optional_id("open_id") or ids.optional_id("user_id") or ids.id("open_id")
    return _facts(message, message, sender_id, sender.text("sender_type") in ("bot", "app"), me, account_id)


def _facts(
    message: Fields, body: Fields, sender: str, is_bot: bool, me: str, account_id: str | int
) -> PairFacts:
    # A plain reply has a root too, but shows in the chat like any message. Only a topic has a thread_id.
    root = message.optional_id("root_id") if message.get("thread_id") else None
    parent = message.optional_id("parent_id")
    return PairFacts(
        channel="feishu",
        account_id=account_id,
        conversation_id=message.id("chat_id"),
        sender_id=sender,
        receiver_id=me,
        sender_is_bot=is_bot,
        event_id=message.id("message_id"),
        timestamp_ms=message.time("create_time"),
        text=_text(body.get("content")),
        thread_id=root,
        reply_to=None if parent == root else parent,
    )


def _text(content: object) -> str | None:
    """Each type of message has a shape of its own, as JSON text."""
    with suppress(ValueError, RecursionError):
        content = json.loads(content) if isinstance(content, str) else content
    return content if isinstance(content, str) else joined(*texts_in(content, _SHOWN))


def _as_wire(payload: Any) -> Any:
    if not type(payload).__module__.startswith("lark_oapi."):
        return payload
    return json.loads(import_module("lark_oapi").JSON.marshal(payload))
