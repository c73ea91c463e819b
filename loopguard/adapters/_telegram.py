from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields

# Senders that stand in for an anonymous admin, a channel, and a linked channel's forward.
STAND_INS = ("1087968824", "136817688", "777000")

_NEW_MESSAGES = ("message", "channel_post", "business_message", "guest_message")
# What someone can say. A message with none of these is a service message: a join, a pin, a new title.
_CONTENT = (
    *(
        "text",
        "caption",
        "photo",
        "video",
        "video_note",
        "voice",
        "audio",
        "animation",
        "document",
        "sticker",
    ),
    *("story", "paid_media", "live_photo", "rich_message", "checklist", "contact", "dice", "game", "poll"),
    *("venue", "location", "invoice"),
)


def telegram(payload: object, *, self_id: str | int, account_id: str | int = "default") -> PairFacts | None:
    """Facts from an update or a bare message, as on the wire. `self_id` is our id from `getMe`."""
    message = Fields(payload, "telegram payload: ")
    if message.get("update_id") is not None:
        key = next((key for key in _NEW_MESSAGES if message.get(key) is not None), None)
        if key is None:
            return None
        message = message.child(key)
    chat, number = message.child("chat").id("id"), message.id("message_id")
    if message.get("edit_date") or not any(message.get(key) is not None for key in _CONTENT):
        return None

    if message.get("sender_chat") is not None:  # `from` is then a stand-in, wrongly flagged as a bot
        sender, is_bot = message.child("sender_chat").id("id"), False
    elif message.get("from") is None and message.child("chat").get("type") == "channel":
        sender, is_bot = chat, False
    else:
        author = message.child("from")
        sender, flag = author.id("id"), author.optional("is_bot", bool)
        if flag is None:
            raise author.wrong("is_bot", "true or false")
        is_bot = flag and sender not in STAND_INS
    return PairFacts(
        channel="telegram",
        account_id=account_id,
        conversation_id=chat,
        sender_id=sender,
        receiver_id=as_id(self_id, "self_id"),
        sender_is_bot=is_bot,
        event_id=None if number == "0" else f"{chat}:{number}",  # 0 is given to many messages
        timestamp_ms=message.time("date", 1000),
        text=message.optional("text", str) or message.optional("caption", str),
    )
