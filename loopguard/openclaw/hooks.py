"""From what OpenClaw's hook says of a message to facts."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from loopguard._config import Config
from loopguard._model.facts import PairFacts
from loopguard.adapters._fields import Fields
from loopguard.adapters._googlechat import thread_of
from loopguard.adapters._telegram import STAND_INS

_PEOPLE = {"telegram": STAND_INS}  # flagged as bots, wrongly
_ID_IN_LABEL = re.compile(r" (?:channel |user )?id:\S+.*")


class Inbound(NamedTuple):
    facts: PairFacts
    session: str | None
    route: str | None  # how OpenClaw spells the conversation as a target
    is_direct: bool


def inbound(request: dict[str, Any]) -> Inbound | None:
    """None for a turn that nobody in a chat began: a scheduled job, another agent, the Control UI."""
    ctx = Fields(request, "OpenClaw's hook: ")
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


def senders(config: Config, others: Iterable[tuple[str, str]] = ()) -> dict[str, Any]:
    """By channel, the senders that may be suppressed though they have no flag, and the people who have one.

    `others` adds to the first, as pairs of a channel and a sender.
    """
    bots: dict[str, set[str]] = {}
    for name, channel in (*config.native.items(), *config.overlay.items()):
        found = bots.setdefault("*" if name == "defaults" else name, set())
        for level in channel.walk():
            for key in ("botIds", "exemptIds"):  # a hold covers exempt feeds too
                if level.block and key in level.block:
                    found |= level.block[key].value
            if "userId" in level.matrix:
                found.add(level.matrix["userId"])
    for name, sender in others:
        bots.setdefault(name, set()).add(sender)
    return {"bots": {name: sorted(ids) for name, ids in bots.items() if ids}, "people": _PEOPLE}
