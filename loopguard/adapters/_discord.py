from typing import Any

from loopguard._model.facts import PairFacts, as_id
from loopguard.adapters._fields import Fields

_TURNS = (0, 19)  # ordinary messages and replies
_COMMAND_RESPONSES = (20, 23)  # turns only outside servers
_PLURALKIT = "466378653216014359"  # its webhooks post for people


def discord(payload: object, *, self_id: str | int, account_id: str | int = "default") -> PairFacts | None:
    """Facts from a gateway frame, a bare message, or a discord.py `Message`. `self_id` is our user id."""
    if type(payload) is not dict and hasattr(payload, "author"):
        payload = _as_wire(payload)
    message = Fields(payload, "discord payload: ")
    if message.optional("op", int) is not None:
        if message.get("op") != 0 or message.text("t") != "MESSAGE_CREATE":
            return None
        message = message.child("d")
    if message.get("edited_timestamp") is not None:
        return None
    author = message.child("author")
    kind = message.optional("type", int) or 0
    if kind not in _TURNS and (kind not in _COMMAND_RESPONSES or message.get("guild_id")):
        return None
    is_bot = bool(author.optional("bot", bool))
    if message.get("webhook_id"):
        is_bot = message.optional_id("application_id") != _PLURALKIT
    return PairFacts(
        channel="discord",
        account_id=account_id,
        conversation_id=message.id("channel_id"),
        sender_id=author.id("id"),
        receiver_id=as_id(self_id, "self_id"),
        sender_is_bot=is_bot,
        event_id=message.id("id"),
        timestamp_ms=message.iso_time("timestamp"),
        text=message.optional("content", str),
    )


def _as_wire(message: Any) -> dict[str, Any]:
    """discord.py keeps no raw payload. Whatever is absent here is then reported by its wire name."""

    def attribute(path: str) -> Any:
        value = message
        for name in path.split("."):
            value = getattr(value, name, None)
        return value

    created = attribute("created_at")
    return {
        "author": {"id": attribute("author.id"), "bot": attribute("author.bot")},
        "channel_id": attribute("channel.id"),
        "guild_id": attribute("guild.id"),
        "type": attribute("type.value"),
        "timestamp": created and str(created),
        "edited_timestamp": attribute("edited_at"),
        **{name: attribute(name) for name in ("id", "webhook_id", "application_id", "content")},
    }
