"""From what OpenClaw's hook says of a message to facts."""

import re
from typing import NamedTuple

from loopguard._model.facts import PairFacts
from loopguard.adapters._fields import Fields
from loopguard.adapters._googlechat import thread_of
from loopguard.adapters._telegram import STAND_INS

_PEOPLE = {"telegram": STAND_INS}  # flagged as bots, wrongly
_ROOM_IN_ORIGIN = re.compile(r"(?:channel|group|room):(.+?)(?::topic:.*)?$")
_ID_IN_LABEL = re.compile(r" (?:channel |user )?id:\S+.*")


class Inbound(NamedTuple):
    facts: PairFacts
    session: str | None
    route: str | None  # how OpenClaw spells the conversation as a target
    is_direct: bool


def inbound(ctx: Fields) -> Inbound | None:
    """None for a turn that nobody in a chat began: a scheduled job, another agent, the Control UI."""
    channel, sender = ctx.optional_id("OriginatingChannel"), ctx.optional_id("SenderId")
    route = ctx.optional_id("OriginatingTo")
    conversation = ctx.optional_id("ChatId") or ctx.optional_id("NativeChannelId") or route
    origin = ctx.child_or_empty("InputProvenance").get("kind")
    if (
        not (channel and sender and conversation)
        or channel == "webchat"
        or origin not in (None, "external_user")
    ):
        return None
    account, event_id = ctx.optional_id("AccountId") or "default", ctx.optional_id("MessageSid")
    thread = ctx.optional_id("MessageThreadId")
    if channel == "googlechat" and event_id:
        thread = thread_of(event_id, ctx.optional_id("ReplyToId"))
    label = ctx.first_text("ConversationLabel")
    facts = PairFacts(
        channel=channel,
        account_id=account,
        conversation_id=conversation,
        sender_id=sender,
        receiver_id=us(account),
        sender_is_bot=ctx.get("SenderIsBot") is True and sender not in _PEOPLE.get(channel, ()),
        event_id=event_id,
        timestamp_ms=ctx.time("Timestamp"),
        text=ctx.optional("RawBody", str),
        thread_id=None if thread == conversation else thread,  # on Discord a thread is a conversation
        sender_name=ctx.first_text("SenderName"),
        conversation_name=label and _ID_IN_LABEL.sub("", label[:200]),
    )
    return Inbound(facts, ctx.optional_id("SessionKey"), route, ctx.get("ChatType") == "direct")


def us(account: str) -> str:
    """The hooks do not give our own bot's id, so its account stands for it."""
    return f"account:{account}"


def chat_of_command(hook: Fields) -> tuple[str, bool]:
    """The conversation of a command that came with no message, and whether it is a direct chat.

    Its origin is spelt like `discord:channel:ID`, `telegram:group:ID:topic:7` or, if direct, `discord:ID`.
    """
    origin = hook.optional_id("from") or hook.optional_id("to") or "unknown"
    room = _ROOM_IN_ORIGIN.search(origin)
    return (room[1], False) if room else (origin.partition(":")[2] or origin, True)
