"""Selecting some of the bot traffic."""

from dataclasses import astuple, dataclass
from typing import TypedDict

from loopguard._model.errors import InputError
from loopguard._model.facts import as_channel, as_id, printable


class Filters(TypedDict, total=False):
    """The keywords that select pairs. One that is left out matches everything."""

    channel: str | None
    account: str | int | None
    conversation: str | int | None
    bot: str | int | None


@dataclass(frozen=True, slots=True)
class Scope:
    """Some bot traffic. None stands for any; `bot` is either side of a pair."""

    channel: str | None = None
    account: str | None = None
    conversation: str | None = None
    bot: str | None = None

    @classmethod
    def of(cls, filters: Filters) -> "Scope":
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise InputError(f"{min(unknown)!r} is not a filter: use channel, account, conversation or bot.")
        if filters.get("channel") is not None:
            as_channel(filters["channel"])
        return cls(**{name: None if value is None else as_id(value, name) for name, value in filters.items()})

    def filters(self) -> Filters:
        """The keywords that select this."""
        return Filters(
            channel=self.channel, account=self.account, conversation=self.conversation, bot=self.bot
        )

    def covers(self, other: "Scope") -> bool:
        return all(mine in (None, theirs) for mine, theirs in zip(astuple(self), astuple(other), strict=True))

    def includes(self, channel: str, account: str, conversation: str, bots: tuple[str, ...]) -> bool:
        return (
            self.channel in (None, channel)
            and self.account in (None, account)
            and self.conversation in (None, conversation)
            and self.bot in (None, *bots)
        )

    def __str__(self) -> str:
        parts = [f"{name} {value}" for name, value in self.filters().items() if value]
        return printable(", ".join(parts)) or "all bot traffic"
