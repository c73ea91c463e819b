"""Whether OpenClaw would hear a command that is typed in reply to a notice."""

from typing import Any

from loopguard._config.tree import dig
from loopguard._model.facts import printable
from loopguard.openclaw.folder import TestResult
from loopguard.openclaw.owner import Target


def why_unheard(document: Any, target: Target, result: TestResult) -> str | None:
    channel = target.channel
    if dig(document, ("commands", "text")) is False:
        return "commands.text is false, so OpenClaw takes no typed commands."
    if target.user is None:  # a room, where the owner's commands work as in any other
        return (
            None
            if dig(document, ("commands", "ownerAllowFrom"))
            else "no owner is set in commands.ownerAllowFrom."
        )
    if result.is_owner is False:
        remedy = f"Write {channel}:{target.user} in commands.ownerAllowFrom."
        return printable(f"OpenClaw does not take that user for its owner. {remedy}")
    policy = _setting(document, channel, "dmPolicy", "policy") or "pairing"
    if policy == "disabled" or _setting(document, channel, None, "enabled") is False:
        return f"direct messages are disabled on {printable(channel)}. Commands still work in a room."
    allowed = [
        *(_setting(document, channel, "allowFrom", "allowFrom") or ()),
        *result.paired * (policy == "pairing"),
    ]
    if any(str(each) == "*" or _bare(each, channel) == _bare(target.user, channel) for each in allowed):
        return None
    return printable(
        f"{target.user} may not write to the bot directly. Add that id to channels.{channel}.allowFrom."
    )


def _setting(document: Any, channel: str, key: str | None, key_under_dm: str) -> Any:
    """The value for the channel's default account. Some channels keep these keys in an object named `dm`."""
    settings = dig(document, ("channels", channel))
    account = dig(settings, ("accounts", dig(settings, ("defaultAccount",)) or "default"))
    for level in (account, settings):
        for value in (key and dig(level, (key,)), dig(level, ("dm", key_under_dm))):
            if value is not None:
                return value
    return None


def _bare(user: object, channel: str) -> str:
    return (
        str(user)
        .strip()
        .lower()
        .removeprefix(f"{channel}:")
        .removeprefix("tg:")
        .removeprefix("user:")
        .lstrip("+")
    )
