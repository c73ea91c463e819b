"""What the rules remember between messages.

The store keeps these values by field name or position, so renaming or reordering a field changes the
database format and needs a migration.
"""

from typing import Literal

from msgspec import Struct, field

from loopguard._model.decisions import Reason
from loopguard._model.message import Sender
from loopguard._model.reports import HistoryKind, MarkKind
from loopguard._model.settings import Mode, Settings
from loopguard._model.time import SECOND

Regime = Literal[Mode, "unguarded"]  # the runaway mode; or not even the budget applies


class Pair(Struct, omit_defaults=True, gc=False):
    """The pair budget's events, and the settings at the pair's last message, which reports have no other way
    to know."""

    budget: int
    window_ms: int
    times: list[int]  # ascending
    ids: list[str | None]  # one for each time
    regime: Regime = "enforce"
    max_turns: int = 100

    def adopt(self, settings: Settings) -> None:
        self.budget, self.window_ms = settings.max_events_per_window, settings.window_seconds * SECOND
        self.regime, self.max_turns = settings.runaway_mode, settings.max_turns


class Suppression(Struct, array_like=True, gc=False):
    """A cooldown (`trip`), a stop or a hold. It is stored as its row of the history, and nowhere else."""

    kind: HistoryKind
    reason: Reason | None
    start_ms: int
    until_ms: int | None
    clock_ms: int  # the local clock when it began, to notice that clock stepping back
    blocks: bool = True  # if not, it only counts the single messages that a rule refuses meanwhile
    id: int | None = None  # None until it is saved

    def in_force(self, t: int, regime: Regime) -> bool:
        if self.until_ms is not None and t >= self.until_ms:
            return False
        if self.kind == "trip":
            return t >= self.start_ms and regime != "unguarded"
        if self.kind == "stop":  # also before its start, so that an old timestamp does not slip under it
            return regime == "enforce"
        return self.kind != "would_stop" or regime == "watch"

    def follow_clock(self, now: int) -> bool:
        """Start again from `now` if the local clock has stepped back to before this began."""
        if now >= self.start_ms or now >= self.clock_ms:
            return False
        if self.until_ms is not None:
            self.until_ms += now - self.start_ms
        self.start_ms = self.clock_ms = now
        return True


class Standing(Struct, gc=False):
    """How a sender stands before its message is looked at."""

    mark: MarkKind | None
    unanswered: int | None  # bots' messages admitted by the account; None once it has reported a reply
    pair_id: int | None  # None for a pair that is not stored
    pair: Pair
    suppressions: list[Suppression]  # the pair's, in the message's place
    holds: list[Suppression]


class Allowance(Struct, array_like=True, gc=False):
    """A token bucket, counted by what is gone from it."""

    used: float = 0
    at_ms: int = 0  # the event time at which `used` was right
    refill_ms: float = 1  # the time for one turn to come back, by the settings at the last turn

    def used_at(self, t: int) -> float:
        return self.used if t <= self.at_ms else max(self.used - (t - self.at_ms) / self.refill_ms, 0)

    def take(self, t: int) -> None:
        self.used, self.at_ms = self.used_at(t) + 1, max(t, self.at_ms)

    def give_back(self, forgiven: int, other_turns: list[int]) -> None:
        """Be as if only the turns at these times had been taken.

        Some of the forgiven ones may have been refilled long ago, so subtracting them would give too much.
        """
        rebuilt = Allowance(refill_ms=self.refill_ms)
        for t in other_turns:
            rebuilt.take(t)
        # Turns over a day old are no longer listed, but a debt that they left still stands.
        self.used = min(self.used, max(rebuilt.used_at(self.at_ms), self.used - forgiven))


class Exchange(Struct, array_like=True, gc=False):
    """One bot and one of ours in one place, since a person last spoke there."""

    allowance: Allowance = field(default_factory=Allowance)
    turns: int = 0
    cost: float = 0
    replied_ms: int | None = None
    last_stop_for_repeats: tuple[int, int] | None = None  # its start and its end


class Place(Struct, array_like=True, gc=False):
    """All bots and all our accounts in one place, since a person last spoke there."""

    allowance: Allowance = field(default_factory=Allowance)
    turns: int = 0
    person_ms: int | None = None


class Post(Struct, array_like=True, gc=False):
    """One of our own messages."""

    event_id: str | None
    fingerprint: int | None  # only of a text that is distinctive
    cost: float


class Voice(Struct, array_like=True, gc=False):
    """What one of our bots last said in a conversation."""

    posts: list[Post] = []
    posted_ms: int | None = None
    echoed: bool = False  # whether the latest post has come back
    echoes: int = 0  # how many have, running


class Person(Struct, array_like=True, gc=False):
    """A sender taken for a person, and one of our bots, in a conversation."""

    replied_ms: int | None = None  # when we answered, if they have not spoken since
    quick_follows: int = 0


class Memory(Struct, array_like=True, gc=False):
    """What both sides of an exchange have said since it last paused, as hashes."""

    said: list[int] = []  # fingerprints of the latest messages
    figures: list[int] = []  # hashes of the digits in the latest three messages that had any
    figure_runs: list[int] = []  # hashes of such threes
    newer_pairs: bytes = b""  # two Bloom filters of word pairs; when the newer fills, the older is dropped
    older_pairs: bytes = b""
    last_words: int | None = None  # distinct words in the latest message
    usual_words: float = 0  # a running mean of the shorter of each two messages
    peak_words: float = 0
    we_spoke_last: bool = False
    idle_score: int = 0
    repeated_turns: int = 0
    bot_repeated: bool = False  # whether the bot has only repeated itself since our last answer


class TurnId(Struct, array_like=True, gc=False):
    time_ms: int
    serial: int  # among its account's turns at that time


class Day(Struct, array_like=True, gc=False):
    """One account's last 24 hours."""

    turns: int = 0  # neither forgiven nor released
    all_turns: int = 0  # forgiven ones too
    cost: float = 0
    oldest_ms: int | None = None
    newest: TurnId | None = None


class Admitted(Struct, array_like=True, gc=False):
    """A message that we may answer."""

    sender_id: str
    sender: Sender
    thread: str
    event_id: str | None
    time_ms: int
    arrived_ms: int  # by the local clock
    carries_on: bool  # it came soon after our last reply to that bot
    answered_ms: int | None = None  # by the local clock
    turn: TurnId | None = None  # that answering a bot made


class Evidence(Struct, gc=False):
    """What the runaway rules know about a bot in a place."""

    exchange: Exchange
    place: Place
    conversation: Allowance
    bot: Allowance
    voice: Voice
    day: Day
    times_answered: int  # the event id at hand
    memory: Memory | None = None  # only for a message that carries an exchange on, and for our answers


class PersonEvidence(Struct, gc=False):
    """What they know about a person in a place."""

    person: Person
    place: Place
    voice: Voice
    heard_before: bool  # the event id at hand, by any account of ours
