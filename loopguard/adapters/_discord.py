from typing import Any

from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields
from loopguard.adapters._visible import joined, texts_in

_ORDINARY, _REPLY = 0, 19
_COMMAND_RESPONSES = (20, 23)  # new messages only outside servers
_PLURALKIT = "466378653216014359"  # its webhooks post for people
_SHOWN = {
    "embeds": ("title", "description", "name", "value", "text"),
    "components": ("content", "label", "description", "placeholder"),
    "poll": ("text",),
    "attachments": ("description",),
    "message_snapshots": ("content", "title", "description"),  # what was forwarded
}


def discord(
    payload: object, *, self_id: str | int, account_id: str | int = "default", edits: bool = False
) -> PairFacts | None:
    """Facts from a gateway frame, a bare message, or a discord.py `Message`. `self_id` is our user id."""
    if type(payload) is not dict and hasattr(payload, "author"):
        payload = _as_wire(payload)
    message, me = Fields(payload, "discord payload: "), as_id(self_id, "self_id")
    is_update = False
    if message.optional("op", int) is not None:
        event = message.text("t") if message.get("op") == 0 else None
        if event not in ("MESSAGE_CREATE", "MESSAGE_UPDATE"):
            return None
        message, is_update = message.child("d"), event == "MESSAGE_UPDATE"
    is_edit = is_update or message.get("edited_timestamp") is not None
    # An update that only adds a link's preview may not say whose message it is.
    if is_edit and not (edits and message.get("author")):
        return None
    author, kind = message.child("author"), message.optional("type", int) or _ORDINARY
    is_new = kind in (_ORDINARY, _REPLY) or (kind in _COMMAND_RESPONSES and not message.get("guild_id"))
    if not is_new or author.get("system") is True:
        return None

    sender, is_bot = author.id("id"), bool(author.optional("bot", bool))
    if message.get("webhook_id"):
        application = message.optional_id("application_id")
        sender, is_bot = me if application == me else sender, application != _PLURALKIT
    return PairFacts(
        channel="discord",
        account_id=account_id,
        conversation_id=message.id("channel_id"),
        sender_id=sender,
        receiver_id=me,
        sender_is_bot=is_bot,
        event_id=message.id("id"),
        timestamp_ms=message.iso_time("edited_timestamp" if is_edit else "timestamp"),
        edited=is_edit,
        text=joined(
            message.optional("content", str),
            *(text for part, keys in _SHOWN.items() for text in texts_in(message.get(part), keys)),
        ),
        reply_to=message.child_or_empty("message_reference").optional_id("message_id")
        if kind == _REPLY
        else None,
        sender_name=message.first_text("member.nick", "author.global_name", "author.username"),
        conversation_name=message.first_text("channel.name"),
    )


def _as_wire(message: Any) -> dict[str, Any]:
    """discord.py keeps no raw payload. Whatever is absent here is then reported by its wire name."""

    def attribute(path: str) -> Any:
        value = message
        for name in path.split("."):
            value = getattr(value, name, None)
        return value

    def dicts(owner: Any, name: str) -> list[Any]:
        return [each.to_dict() for each in getattr(owner, name, None) or ()]

    created, edited, poll = attribute("created_at"), attribute("edited_at"), attribute("poll")
    return {
        "author": {name: attribute(f"author.{name}") for name in ("id", "bot", "system")}
        | {"username": attribute("author.display_name")},
        "channel_id": attribute("channel.id"),
        "channel": {"name": attribute("channel.name")},
        "guild_id": attribute("guild.id"),
        "type": attribute("type.value"),
        "timestamp": created and str(created),
        "edited_timestamp": edited and str(edited),
        "message_reference": {"message_id": attribute("reference.message_id")},
        "poll": poll and {"text": [poll.question, *(answer.text for answer in poll.answers)]},
        "message_snapshots": [
            {"content": each.content, "embeds": dicts(each, "embeds")}
            for each in attribute("message_snapshots") or ()
        ],
        **{name: dicts(message, name) for name in ("embeds", "components", "attachments")},
        **{name: attribute(name) for name in ("id", "webhook_id", "application_id", "content")},
    }
