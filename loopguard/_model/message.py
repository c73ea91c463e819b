"""One message on its way through the rules."""

from typing import Literal, TypedDict

from msgspec import Struct

from loopguard._model.digest import TextDigest, digest_of
from loopguard._model.facts import PairFacts
from loopguard._model.settings import Settings
from loopguard._model.time import SECOND

SenderKind = Literal[
    "ours",  # our own bot
    "bot",
    "exempt",  # a feed that only a hold suppresses
    "unflagged",  # has no bot flag, so it is taken for a person, but it may be a bot all the same
    "person",  # the operator has said so
]
TOP_LEVEL = ""  # the `thread` of a message that is in none. No id is empty
_CLOCK_SLACK_MS = 30 * SECOND  # between the platform's clock and the one that timed our post


class Key(TypedDict):
    """The ids under which a message's state is kept, and the local time. SQL takes them as parameters.

    A *place* is one thread of a conversation, or its top level.
    """

    channel: str
    account: str
    conversation: str
    thread: str
    sender: str
    receiver: str
    bot_a: str  # the sender and the receiver in sorted order, which name the pair in either direction
    bot_b: str
    event_id: str | None
    now: int


class Message(Struct, gc=False):
    facts: PairFacts
    settings: Settings
    key: Key
    sender_kind: SenderKind
    now_ms: int  # the local clock
    stamp_ms: int  # its timestamp as given, else the local clock. The pair budget goes by this
    time_ms: int  # the same, but never ahead of the local clock. The runaway rules go by this
    _hash_key: bytes
    _digest: TextDigest | None = None

    @classmethod
    def of(
        cls, facts: PairFacts, settings: Settings, kind: SenderKind, now: int, hash_key: bytes
    ) -> "Message":
        stamp = now if facts.timestamp_ms is None else facts.timestamp_ms
        return cls(facts, settings, key_of(facts, now), kind, now, stamp, min(stamp, now), hash_key)

    @property
    def digest(self) -> TextDigest | None:
        """None if it has no text. Most messages never need one, so it is worked out on first use."""
        if self._digest is None and (text := self.facts.text) and not text.isspace():
            self._digest = digest_of(text, self._hash_key)
        return self._digest

    @property
    def fingerprint(self) -> int | None:
        return digest.fingerprint if (digest := self.digest) else None

    def follows(self, posted_ms: int | None, within_ms: int) -> bool:
        """Whether it was written soon after our post. A backlog was written before, so it follows nothing."""
        return posted_ms is not None and -_CLOCK_SLACK_MS <= self.time_ms - posted_ms <= within_ms


def key_of(facts: PairFacts, now: int) -> Key:
    sender, receiver, thread = facts.sender_id, facts.receiver_id, facts.thread_id
    in_order = sender <= receiver
    return {
        "channel": facts.channel,
        "account": facts.account_id,
        "conversation": facts.conversation_id,
        # A thread's first message stands at the top level, though some platforms give it the thread's id.
        "thread": TOP_LEVEL if thread is None or thread == facts.event_id else thread,
        "sender": sender,
        "receiver": receiver,
        "bot_a": sender if in_order else receiver,
        "bot_b": receiver if in_order else sender,
        "event_id": facts.event_id,
        "now": now,
    }
