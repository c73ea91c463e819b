"""Where notices go. Who may give commands is for OpenClaw to decide, not for us."""

import re
from typing import Any, NamedTuple

from loopguard._config.tree import SETTINGS, dig
from loopguard._model.facts import printable

_AS_A_USER = ("discord", "feishu", "matrix", "mattermost", "slack")  # there a bare id could be a room's
_OTHER_KEYS_OF_CHANNELS = ("defaults", "modelByChannel")
_ALIASES = {"tg": "telegram", "gchat": "googlechat", "google-chat": "googlechat", "lark": "feishu"}
_HOW_TO_SET = "openclaw config set commands.ownerAllowFrom '[\"{channel}:YOUR_USER_ID\"]'"


class Target(NamedTuple):
    channel: str
    to: str  # as OpenClaw's outbound adapter for that channel takes it
    user: str | None  # the owner's id there; None for a target that the `notify` setting names

    def as_post(self, text: str, account: str | None = None) -> dict[str, Any]:
        return {"channel": self.channel, "accountId": account, "to": self.to, "text": text}

    def __str__(self) -> str:
        return printable(f"{self.channel}:{self.to}")


class Owner(NamedTuple):
    targets: list[Target]
    is_silenced: bool = False
    problem: str | None = None  # why nobody can be told, and how to mend that

    def describe(self) -> str:
        if self.targets:
            others = " (or, for a loop on another channel, the owner there)" * (len(self.targets) > 1)
            return f"Notices go to {self.targets[0]}{others}."
        return self.problem or "Nobody will be told of a loop: the plugin's notify setting is off."


def channels_in(document: Any) -> list[str]:
    channels = dig(document, ("channels",))
    names = (
        [name for name in channels if name not in _OTHER_KEYS_OF_CHANNELS]
        if isinstance(channels, dict)
        else []
    )
    return [name for name in names if dig(channels, (name, "enabled")) is not False]


def owner_in(document: Any) -> Owner:
    notify, channels = dig(document, (*SETTINGS, "notify")), channels_in(document)
    if notify in (False, "off"):
        return Owner([], is_silenced=True)
    owners = dig(document, ("commands", "ownerAllowFrom"))
    entries = [notify] if isinstance(notify, str) else owners if isinstance(owners, list) else []
    only_channel = channels[0] if len(channels) == 1 else None
    named = [_split(str(each)) for each in entries if str(each).strip() not in ("", "*")]
    targets = [
        _target(name, who, is_owner=not isinstance(notify, str))
        for channel, who in named
        if (name := channel or only_channel) in channels
    ]
    if targets:
        return Owner(targets)
    how = _HOW_TO_SET.format(channel=printable(channels[0]) if channels else "telegram")
    if not named:
        return Owner([], problem=f"Nobody will be told of a loop, because no owner is set. To set one: {how}")
    if isinstance(notify, str):
        how = f"openclaw config unset {'.'.join(SETTINGS)}.notify"
    why = f"{printable(', '.join(map(str, entries)))} names no channel that this gateway runs"
    return Owner([], problem=f"Nobody will be told of a loop, because {why}. To mend that: {how}")


def _split(entry: str) -> tuple[str | None, str]:
    """The channel, if the entry names one, and the rest."""
    prefix, colon, who = entry.strip().partition(":")
    channel = prefix.lower()
    if not (colon and channel.replace("-", "").isalpha()) or channel == "user":  # a Matrix id has a colon too
        return None, entry.strip()
    return _ALIASES.get(channel, channel), who.strip()


def _target(channel: str, who: str, is_owner: bool) -> Target:
    if not is_owner and _split(who)[0] is not None:  # such as channel:C1
        return Target(channel, who, None)
    user = re.sub(r"^<@!?(.+)>$", r"\1", who.removeprefix("user:"))
    if channel == "googlechat" and "/" not in user:
        user = f"users/{user}"
    elif channel == "whatsapp" and user.isdigit():
        user = f"+{user}"
    return Target(channel, f"user:{user}" if channel in _AS_A_USER else user, user if is_owner else None)
