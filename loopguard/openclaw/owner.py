"""Who the owner is, and where notices go."""

from typing import Any, NamedTuple

from loopguard._config.tree import OVERLAY, dig
from loopguard._model.facts import printable

_AS_A_USER = ("discord", "feishu", "matrix", "mattermost", "slack")  # there a bare id could be a room's
_OTHER_KEYS_OF_CHANNELS = ("defaults", "modelByChannel")


class Target(NamedTuple):
    channel: str
    to: str  # as OpenClaw's outbound adapter for that channel takes it

    def __str__(self) -> str:
        return printable(f"{self.channel}:{self.to}")


class Owner(NamedTuple):
    ids: list[tuple[str | None, str]]  # each after its channel, if the config gives one
    targets: list[Target]  # none if nobody is to be told
    is_silenced: bool

    def includes(self, channel: str, sender: str) -> bool:
        return any(where in (None, channel) and who.lower() == sender.lower() for where, who in self.ids)

    def describe(self) -> str:
        if self.targets:
            others = " (or, for a loop on another channel, the owner there)" * (len(self.targets) > 1)
            return f"Notices go to {self.targets[0]}{others}."
        if self.is_silenced:
            return "Nobody will be told of a loop: the plugin's notify setting is off."
        return 'Nobody will be told of a loop: set commands.ownerAllowFrom, such as ["telegram:123456789"].'


def channels_in(document: Any) -> list[str]:
    channels = dig(document, ("channels",))
    return (
        [name for name in channels if name not in _OTHER_KEYS_OF_CHANNELS]
        if isinstance(channels, dict)
        else []
    )


def owner_in(document: Any) -> Owner:
    entries, channels = dig(document, ("commands", "ownerAllowFrom")), channels_in(document)
    ids = [_split(str(each).strip()) for each in entries] if isinstance(entries, list) else []
    ids = [(channel, who.removeprefix("user:")) for channel, who in ids if who not in ("", "*")]
    notify = dig(document, (*OVERLAY[:-1], "notify"))
    if notify in (False, "off"):
        return Owner(ids, [], is_silenced=True)
    only_channel = channels[0] if len(channels) == 1 else None
    wanted = [_split(notify)] if isinstance(notify, str) else ids
    targets = [_target(name, who) for channel, who in wanted if (name := channel or only_channel)]
    return Owner(ids, sorted(targets, key=lambda each: each.channel not in channels), is_silenced=False)


def _split(entry: str) -> tuple[str | None, str]:
    channel, colon, who = entry.partition(":")
    is_named = colon and channel.replace("-", "").isalpha()  # a Matrix id has a colon too
    return (channel.lower(), who) if is_named else (None, entry)


def _target(channel: str, who: str) -> Target:
    has_kind = _split(who)[0] is not None
    return Target(channel, f"user:{who}" if channel in _AS_A_USER and not has_kind else who)
