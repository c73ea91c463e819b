from collections.abc import Collection

from loopguard._model.errors import InputError
from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields

_TURNS = (
    "m.room.message",
    "m.sticker",
    "m.location",
    "org.matrix.msc3488.location",
    "m.poll.start",
    "org.matrix.msc3381.poll.start",
)
_SYSTEM = ("m.key.verification", "m.server_notice")
_TEXTS = (None, "m.text", "m.notice", "m.emote")  # any other body is just a file's name


def matrix(
    payload: object,
    *,
    self_id: str,
    account_id: str | int = "default",
    bot_ids: Collection[str] = (),
    room_id: str | None = None,
) -> PairFacts | None:
    """Facts from a decrypted room event. `self_id` is our user id.

    Matrix has no bot flag: name the bots in `bot_ids`, or in the guard's config. Events from `/sync`
    lack their room, so pass `room_id` with those.
    """
    if isinstance(bot_ids, str):
        raise InputError("bot_ids must be a list of user ids, not one string")
    event = Fields(payload, "matrix event: ")
    kind = event.text("type")
    if "." not in kind:
        raise event.wrong("type", "a Matrix event type, like m.room.message")
    if kind not in _TURNS or event.get("state_key") is not None:
        return None
    unsigned = event.child_or_empty("unsigned")
    if unsigned.get("redacted_because") is not None or unsigned.child_or_empty("m.relations").get(
        "m.replace"
    ):
        return None
    # The sender writes the content, and must not be able to turn a verdict into an error.
    content = event.child("content")
    relation, msgtype, body = (content.get(key) for key in ("m.relates_to", "msgtype", "body"))
    if isinstance(relation, dict) and relation.get("rel_type") == "m.replace":
        return None
    if isinstance(msgtype, str) and msgtype.startswith(_SYSTEM):
        return None

    room = event.optional_id("room_id") or room_id
    if room is None:
        raise InputError(
            "matrix event: room_id is missing, as in all events from /sync; pass room_id (--room-id)"
        )
    sender = event.id("sender")
    return PairFacts(
        channel="matrix",
        account_id=account_id,
        conversation_id=room,
        sender_id=sender,
        receiver_id=as_id(self_id, "self_id"),
        sender_is_bot=sender == self_id or sender in bot_ids,
        event_id=event.id("event_id"),
        timestamp_ms=event.time("origin_server_ts"),
        text=body if isinstance(body, str) and msgtype in _TEXTS else None,
        bots_named=bool(bot_ids),
    )
