"""From what OpenClaw's hooks report to facts."""

from typing import Any

from loopguard._config import Config
from loopguard._model.facts import PairFacts
from loopguard.adapters._fields import Fields
from loopguard.adapters._telegram import STAND_INS

_PEOPLE = {"telegram": STAND_INS}  # flagged as bots, wrongly
_REMEMBERED_ROUTES = 4096


def senders(config: Config) -> dict[str, Any]:
    """By channel, the senders that may be bots without the flag, and those that are people despite it."""
    bots: dict[str, set[str]] = {}
    for name, channel in (*config.native.items(), *config.overlay.items()):
        found = bots.setdefault("*" if name == "defaults" else name, set())
        for level in channel.walk():
            if level.block and "botIds" in level.block:
                found |= level.block["botIds"].value
            if "userId" in level.matrix:
                found.add(level.matrix["userId"])
    return {"bots": {name: sorted(ids) for name, ids in bots.items() if ids}, "people": _PEOPLE}


class Hooks:
    def __init__(self) -> None:
        # The hook for our replies spells the conversation differently, so each message leaves its route here.
        self._routes: dict[tuple[str, str, str], str] = {}

    def message(self, request: dict[str, Any]) -> PairFacts | None:
        """None for a turn that nobody in a chat began: a scheduled job, another agent, the Control UI."""
        ctx = Fields(request, "OpenClaw's hook: ")
        channel, sender = ctx.optional_id("OriginatingChannel"), ctx.optional_id("SenderId")
        conversation = next(
            filter(None, map(ctx.optional_id, ("ChatId", "NativeChannelId", "OriginatingTo"))), None
        )
        origin = ctx.child_or_empty("InputProvenance").get("kind")
        if (
            not (channel and sender and conversation)
            or channel == "webchat"
            or origin not in (None, "external_user")
        ):
            return None
        account = ctx.optional_id("AccountId") or "default"
        for route in filter(None, map(ctx.optional_id, ("OriginatingTo", "SessionKey"))):
            self._routes.pop((channel, account, route), None)
            self._routes[channel, account, route] = conversation
        while len(self._routes) > _REMEMBERED_ROUTES:
            del self._routes[next(iter(self._routes))]
        return PairFacts(
            channel=channel,
            account_id=account,
            conversation_id=conversation,
            sender_id=sender,
            receiver_id=_us(account),
            sender_is_bot=ctx.get("SenderIsBot") is True and sender not in _PEOPLE.get(channel, ()),
            event_id=ctx.optional_id("MessageSid"),
            timestamp_ms=ctx.time("Timestamp"),
            text=ctx.optional("RawBody", str),
        )

    def sent(self, request: dict[str, Any]) -> PairFacts | None:
        """Our own reply; None if it failed, or went where we have heard nobody."""
        event = Fields(request, "OpenClaw's hook: ")
        channel, account = event.id("channelId"), event.optional_id("accountId") or "default"
        for route in filter(None, map(event.optional_id, ("to", "sessionKey"))):
            if event.get("success") and (conversation := self._routes.get((channel, account, route))):
                us = _us(account)
                return PairFacts(
                    channel=channel,
                    account_id=account,
                    conversation_id=conversation,
                    sender_id=us,
                    receiver_id=us,
                )
        return None


def _us(account: str) -> str:
    """The hooks do not give our own bot's id, so its account stands for it."""
    return f"account:{account}"
