import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from loopguard._model.errors import InputError
from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, texts_in

_NEW_MESSAGES = (
    "m.room.message",
    "m.sticker",
    "m.location",
    "org.matrix.msc3488.location",
    "m.poll.start",
    "org.matrix.msc3381.poll.start",
)
_SYSTEM = ("m.key.verification", "m.server_notice")
_TEXTS = (None, "m.text", "m.notice", "m.emote")  # any other body is a file's name, or else a caption
_SHOWN = ("body", "org.matrix.msc1767.text", "m.text")  # in a poll
_QUOTE_OF_ANSWERED = re.compile(r"\A(?:>.*\n)+\n")  # what older clients put before a reply


def matrix(
    payload: object,
    *,
    self_id: str,
    account_id: str | int = "default",
    bot_ids: Collection[str] = (),
    room_id: str | None = None,
    edits: bool = False,
) -> PairFacts | None:
    """Facts from a decrypted room event, or the response to our own post; as on the wire, or as matrix-nio's
    object. `self_id` is our user id.

    Matrix has no bot flag, beyond `m.notice`: name the bots in `bot_ids`, or in the guard's config.
    Events from `/sync` lack their room, so pass `room_id` with those.
    """
    if isinstance(bot_ids, str):
        raise InputError("bot_ids must be a list of user ids, not one string")
    event, me = Fields(_as_wire(payload), "matrix event: "), as_id(self_id, "self_id")
    if (
        event.get("type") is None
        and event.get("sender") is None
        and str(event.get("event_id")).startswith("$")
    ):
        room, sent = _room(event, room_id), event.id("event_id")
        return PairFacts(
            channel="matrix",
            account_id=account_id,
            conversation_id=room,
            sender_id=me,
            receiver_id=me,
            event_id=sent,
        )
    kind = event.text("type")
    if "." not in kind:
        raise event.wrong("type", "a Matrix event type, like m.room.message")
    if kind not in _NEW_MESSAGES or event.get("state_key") is not None:
        return None
    if event.child_or_empty("unsigned").get("redacted_because") is not None:
        return None
    # The sender writes the content, and must not be able to turn a verdict into an error.
    content = event.child("content")
    msgtype, relation = content.first_text("msgtype"), content.get("m.relates_to")
    relation = relation if isinstance(relation, dict) else {}
    is_edit = relation.get("rel_type") == "m.replace"
    if (is_edit and not edits) or (msgtype or "").startswith(_SYSTEM):
        return None
    if is_edit and isinstance(content.get("m.new_content"), dict):
        content = content.child("m.new_content")
        msgtype = content.first_text("msgtype") or msgtype

    sender = event.id("sender")
    answered = None if relation.get("is_falling_back") is True else relation.get("m.in_reply_to")
    return PairFacts(
        channel="matrix",
        account_id=account_id,
        conversation_id=_room(event, room_id),
        sender_id=sender,
        receiver_id=me,
        sender_is_bot=sender == me or sender in bot_ids or msgtype == "m.notice",
        event_id=(is_edit and _event_named(relation)) or event.id("event_id"),
        edited=is_edit,
        timestamp_ms=event.time("origin_server_ts"),
        text=_text(content, msgtype, is_reply="m.in_reply_to" in relation),
        bots_named=bool(bot_ids),
        thread_id=_event_named(relation) if relation.get("rel_type") == "m.thread" else None,
        reply_to=_event_named(answered),
    )


def _room(event: Fields, given: str | None) -> str:
    if (room := event.optional_id("room_id") or given) is None:
        raise InputError(
            "matrix event: room_id is missing, as in all events from /sync; pass room_id (--room-id)"
        )
    return room


def _event_named(relation: object) -> str | None:
    with suppress(InputError):
        return Fields(relation, "").id("event_id")
    return None


def _text(content: Fields, msgtype: str | None, is_reply: bool) -> str | None:
    body = content.first_text("body")
    if body is None:
        return joined(
            *texts_in([content.get("m.poll"), content.get("org.matrix.msc3381.poll.start")], _SHOWN)
        )
    if msgtype not in _TEXTS and content.first_text("filename") in (None, body):
        return None
    return _QUOTE_OF_ANSWERED.sub("", body) if is_reply else body


def _as_wire(payload: Any) -> Any:
    if hasattr(payload, "source"):
        return payload.source
    if hasattr(payload, "event_id"):
        return {"event_id": payload.event_id, "room_id": getattr(payload, "room_id", None)}
    return payload
