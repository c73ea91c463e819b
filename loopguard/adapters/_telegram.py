from typing import Any

from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, texts_in

_TELEGRAM_ITSELF = "777000"
# Senders that stand in for an anonymous admin, a channel, and a linked channel's forward.
STAND_INS = ("1087968824", "136817688", _TELEGRAM_ITSELF)

_NEW_MESSAGES = ("message", "channel_post", "business_message", "guest_message")
_EDITS = ("edited_message", "edited_channel_post", "edited_business_message")
_WITH_WORDS = ("rich_message", "poll", "checklist", "game", "venue", "invoice", "sticker", "reply_markup")
_SHOWN = ("text", "caption", "question", "title", "description", "address", "emoji", "summary", "expression")
# What someone can say. A message with none of these is a service message: a join, a pin, a new title.
_CONTENT = (
    *("text", "caption", "photo", "video", "video_note", "voice", "audio", "animation", "document"),
    *("story", "paid_media", "live_photo", "contact", "dice", "location", *_WITH_WORDS[:-1]),
)


def telegram(
    payload: object, *, self_id: str | int, account_id: str | int = "default", edits: bool = False
) -> PairFacts | None:
    """Facts from an update, a bare message or the response to our own post; as on the wire, or as
    python-telegram-bot's or aiogram's object. `self_id` is our id from `getMe`."""
    message, me = Fields(_as_wire(payload), "telegram payload: "), as_id(self_id, "self_id")
    is_response = message.get("ok") is not None and message.get("update_id") is None
    if is_response:
        if not isinstance(message.get("result"), dict):
            return None
        message = message.child("result")
    elif message.get("update_id") is not None:
        key = next((key for key in _NEW_MESSAGES + _EDITS * edits if message.get(key) is not None), None)
        if key is None:
            return None
        message = message.child(key)
    chat, number = message.child("chat").id("id"), message.id("message_id")
    is_edit = bool(message.get("edit_date"))
    if (is_edit and not edits) or not any(message.get(key) is not None for key in _CONTENT):
        return None
    sender, is_bot = (me, True) if is_response else _sender(message, chat)
    if sender == _TELEGRAM_ITSELF:
        return None

    # Outside a forum, message_thread_id is a chain of replies, which shows in the chat like any message.
    topic = message.optional_id("message_thread_id") if message.get("is_topic_message") else None
    answered = message.child_or_empty("reply_to_message").optional_id("message_id")
    return PairFacts(
        channel="telegram",
        account_id=account_id,
        conversation_id=chat,
        sender_id=sender,
        receiver_id=me,
        sender_is_bot=is_bot,
        event_id=None if number == "0" else f"{chat}:{number}",  # 0 is given to many messages
        timestamp_ms=message.time("edit_date" if is_edit else "date", 1000),
        edited=is_edit,
        text=joined(
            message.optional("text", str) or message.optional("caption", str),
            *(text for part in _WITH_WORDS for text in texts_in(message.get(part), _SHOWN)),
        ),
        thread_id=topic and f"{chat}:{topic}",
        reply_to=None
        if answered in (None, topic)
        else f"{chat}:{answered}",  # all of a topic "reply" to its start
        sender_name=message.first_text(
            "sender_business_bot.first_name", "sender_chat.title", "from.first_name"
        ),
        conversation_name=message.first_text("chat.title", "chat.first_name"),
    )


def _sender(message: Fields, chat: str) -> tuple[str, bool]:
    """Its id, and whether it is a bot."""
    if message.get("sender_business_bot") is not None:  # `from` is then the person that the bot speaks for
        return message.child("sender_business_bot").id("id"), True
    # `is_from_offline` marks both a person's scheduled message and a Business account's away or greeting
    # message. Those two are sent only in private chats, so anywhere else it is the person's own.
    may_be_away_message = (
        message.get("is_from_offline") is True and message.child("chat").get("type") == "private"
    )
    is_automatic = message.get("is_automatic_forward") is True or may_be_away_message
    has_author = message.get("from") is not None
    if message.get("sender_chat") is not None:
        # Only in a channel may `from` be the real author. Elsewhere it is a stand-in, flagged as a bot.
        is_real = has_author and message.child("chat").get("type") == "channel"
        if not is_real or message.child("from").id("id") in STAND_INS:
            return message.child("sender_chat").id("id"), is_automatic
    elif not has_author and message.child("chat").get("type") == "channel":
        return chat, False
    author = message.child("from")
    sender, flag = author.id("id"), author.optional("is_bot", bool)
    if flag is None:
        raise author.wrong("is_bot", "true or false")
    return sender, is_automatic or (flag and sender not in STAND_INS)


def _as_wire(payload: Any) -> Any:
    if hasattr(payload, "to_dict"):
        return payload.to_dict()
    if hasattr(payload, "model_dump"):
        return payload.model_dump(by_alias=True, exclude_unset=True)
    return payload
