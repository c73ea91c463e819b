"""What a guard is told about a message."""

from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from unicodedata import is_normalized, normalize

from loopguard._model.errors import InputError
from loopguard._model.time import LATEST

MAX_ID_LENGTH = 1024
MAX_NAME_LENGTH = 64
MAX_COST = 10**9
PLATFORMS = ("discord", "feishu", "googlechat", "matrix", "mattermost", "slack", "telegram")
# As milliseconds these are a month of 1970; as seconds, the years 2017 to 2103.
_SURELY_SECONDS = range(1_500_000_000, 4_200_000_000)


def as_id(value: object, name: str) -> str:
    """An id as text. Integers mean their decimal text; anything else is refused."""
    if isinstance(value, str):
        if 0 < len(value) <= MAX_ID_LENGTH:
            if value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value):
                return value
            raise InputError(f"{name} is not valid Unicode (files must be UTF-8)")
    elif isinstance(value, int) and not isinstance(value, bool) and value.bit_length() <= MAX_ID_LENGTH:
        return str(int(value))
    raise InputError(f"{name} must be an integer or text of 1 to {MAX_ID_LENGTH} characters")


def as_optional_id(value: object, name: str) -> str | None:
    """Many platforms and hosts write an empty string where there is no thread, or no id."""
    return None if value is None or value == "" else as_id(value, name)


def as_channel(value: object) -> str:
    """Any name will do, except a misspelling of a known one, which would miss that channel's settings."""
    name = as_id(value, "channel")
    if name not in PLATFORMS and (meant := normalize("NFKC", name).strip(" \t.").lower()) in PLATFORMS:
        raise InputError(f"channel must be written {meant!r}")
    if not is_normalized("NFC", name):  # or one name would have two budgets
        raise InputError("channel must be written with composed accents (Unicode NFC)")
    return name


def as_time(value: object, name: str) -> int:
    if isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value <= LATEST:
        if (ms := int(value)) in _SURELY_SECONDS:
            raise InputError(f"{name} looks like seconds; it must be in milliseconds")
        return ms
    raise InputError(f"{name} must be a time from 1970 to the year 9999, as a number")


def as_cost(value: object) -> float:
    if isinstance(value, (int, float, Decimal)) and not isinstance(value, bool):
        with suppress(ArithmeticError):  # a Decimal that is not a number cannot be compared
            if 0 <= value <= MAX_COST:
                return float(value)
    raise InputError("cost must be a number from 0 to a billion")


def as_name(value: object, name: str) -> str | None:
    """Other people's text, made short and storable. A blank name is no name."""
    if not isinstance(value, str):
        raise InputError(f"{name} must be a string")
    return value[:MAX_NAME_LENGTH].encode(errors="replace").decode().strip() or None


def printable(text: str) -> str:
    """Other people's text with control characters spelt out, so that it cannot drive a terminal or a log."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


@dataclass(frozen=True, slots=True, init=False)
class PairFacts:
    """One message. `text` is never stored or logged.

    `bots_named` says that the caller has a list of bots for a channel with no bot flag. It only
    silences the warning that no Matrix bot is known.
    """

    channel: str
    conversation_id: str
    sender_id: str
    receiver_id: str
    account_id: str
    sender_is_bot: bool
    event_id: str | None
    timestamp_ms: int | None
    text: str | None = field(repr=False)
    bots_named: bool = field(repr=False, compare=False)
    reply_to: str | None
    """On our own message: the event id that it answers."""
    cost: float | None
    """On our own message: what making it cost."""
    thread_id: str | None
    sender_name: str | None
    conversation_name: str | None
    edited: bool
    """It is a change to the message that `event_id` names, not a new message."""
    posted: bool
    """On our own message: False reports a model run that posted nothing."""

    def __init__(
        self,
        *,
        channel: str,
        conversation_id: str | int,
        sender_id: str | int,
        receiver_id: str | int,
        account_id: str | int = "default",
        sender_is_bot: bool = True,
        event_id: str | int | None = None,
        timestamp_ms: float | None = None,
        text: str | None = None,
        bots_named: bool = False,
        reply_to: str | int | None = None,
        cost: float | Decimal | None = None,
        thread_id: str | int | None = None,
        sender_name: str | None = None,
        conversation_name: str | None = None,
        edited: bool = False,
        posted: bool = True,
    ) -> None:
        for name, flag in (("sender_is_bot", sender_is_bot), ("edited", edited), ("posted", posted)):
            if not isinstance(flag, bool):
                raise InputError(f"{name} must be true or false")
        if text is not None and not isinstance(text, str):
            raise InputError("text must be a string")
        put = object.__setattr__
        put(self, "channel", channel if channel in PLATFORMS else as_channel(channel))
        put(self, "conversation_id", as_id(conversation_id, "conversation_id"))
        put(self, "sender_id", as_id(sender_id, "sender_id"))
        put(self, "receiver_id", as_id(receiver_id, "receiver_id"))
        put(self, "account_id", as_id(account_id, "account_id"))
        put(self, "sender_is_bot", sender_is_bot)
        put(self, "event_id", as_optional_id(event_id, "event_id"))
        put(self, "timestamp_ms", None if timestamp_ms is None else as_time(timestamp_ms, "timestamp_ms"))
        put(self, "text", text)
        put(self, "bots_named", bots_named)
        put(self, "reply_to", as_optional_id(reply_to, "reply_to"))
        put(self, "cost", None if cost is None else as_cost(cost))
        put(self, "thread_id", as_optional_id(thread_id, "thread_id"))
        put(self, "sender_name", None if sender_name is None else as_name(sender_name, "sender_name"))
        room = None if conversation_name is None else as_name(conversation_name, "conversation_name")
        put(self, "conversation_name", room)
        put(self, "edited", edited)
        put(self, "posted", posted)
        if not posted and self.sender_id != self.receiver_id:
            raise InputError(
                "posted can be false only on our own message, whose sender_id is its receiver_id"
            )
