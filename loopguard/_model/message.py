"""One message on its way through the rules."""

from typing import Literal, TypedDict

from msgspec import Struct

from loopguard._model.facts import PairFacts
from loopguard._model.settings import Settings

Sender = Literal["ours", "person", "exempt", "bot"]
TOP_LEVEL = ""  # the `thread` of a message that is in none. No id is empty


class Key(TypedDict):
    """The ids under which a message's state is kept. The store's statements take these as parameters."""

    channel: str
    account: str
    conversation: str
    thread: str
    sender: str
    receiver: str
    bot_a: str  # the sender and the receiver, in order
    bot_b: str
    event_id: str | None
    now: int


class Wording(Struct, gc=False):
    """A text, reduced to hashes that tell whether it, or most of it, was said before."""

    fingerprint: int  # of its words
    figures: int | None  # a hash of its digits, if it has any
    word_pairs: int  # a set of bits: one for each two neighbouring words. Empty if it has figures
    distinct_words: int
    is_question: bool
    is_distinctive: bool  # too long for two speakers to say by chance


class Message(Struct, gc=False):
    facts: PairFacts
    settings: Settings
    sender: Sender
    now_ms: int  # the local clock
    stamp_ms: int  # its timestamp as given, else the local clock. The pair budget goes by this
    time_ms: int  # the same, but never ahead of the local clock. The runaway rules go by this
    wording: Wording | None  # None until a rule needs it, and for a message with no text

    def lacks_wording(self) -> bool:
        text = self.facts.text
        return self.wording is None and bool(text) and not (text or "").isspace()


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


def key_of_other(key: Key, sender: str, thread: str, event_id: str | None) -> Key:
    """The key of another message to the same receiver in the same conversation."""
    other = key.copy()
    other["sender"], other["thread"], other["event_id"] = sender, thread, event_id
    other["bot_a"], other["bot_b"] = sorted((sender, key["receiver"]))
    return other
