"""What the rules remember between messages. A field that is stored has the name of its column."""

from typing import Literal

from msgspec import Struct

from loopguard._model.decisions import Reason
from loopguard._model.message import Key, SenderKind
from loopguard._model.reports import HistoryKind, MarkKind
from loopguard._model.settings import Mode

# What applies to a pair: the pair budget, with the runaway rules in one of their modes; or nothing at all,
# because the guard is disabled or the sender is not a bot.
PairMode = Literal[Mode, "unguarded"]
AllowanceKind = Literal[
    "bot_in_place",  # one bot and one of ours, in one place
    "place",  # all bots and all our accounts, in one place
    "conversation",  # the same, in all the places of a conversation
    "bot",  # one bot, across an account's conversations
    "unflagged",  # one sender with no bot flag, in a conversation
]
TurnStatus = Literal[
    "counted",
    "forgiven",  # by a person's message. It still counts towards the cost cap and the daily warning
    "released",  # by the operator
    "expired",  # it is over a day old
]
Delivery = Literal[
    "pending",  # on its way to `on_notice`
    "queued",  # waiting to be sent to OpenClaw's owner
    "delivered",
    "dropped",  # no longer true by the time that it could be sent, or too old
    "grouped",  # one of too many in a short time, waiting to go into a summary
    "summarised",
]


class Row(Struct, gc=False):
    """State that is loaded from one row, changed by a rule, and saved again."""

    id: int | None = None  # None until it is stored
    keep_until_ms: int = 0


class Pair(Struct, gc=False):
    """The settings at a pair's last message. Reports have no config, so this is how they know them."""

    budget: int  # 0 where there is no pair budget
    window_ms: int
    mode: PairMode
    max_turns: int
    is_unflagged: bool = False  # the sender has no bot flag, and is listed because a notice told of it


class Suppression(Struct, gc=False):
    """A cooldown (whose kind is `trip`), a stop or a hold. It is stored as an open row of the history.

    The history's other rows, such as a warning or a release, are written from the same fields.
    """

    kind: HistoryKind
    reason: Reason | None
    start_ms: int
    until_ms: int | None
    # Whether it suppresses later messages too. If not, it only counts those that a rule suppresses.
    blocks: bool = True
    id: int | None = None  # None until it is stored

    def in_force(self, t: int, mode: PairMode) -> bool:
        if self.until_ms is not None and t >= self.until_ms:
            return False
        if self.kind == "trip":
            return t >= self.start_ms and mode != "unguarded"
        if self.kind == "stop":  # also before its start, so that an old timestamp does not slip under it
            return mode == "enforce"
        return self.kind != "would_stop" or mode == "watch"


class PairState(Struct, gc=False):
    """What is loaded for every incoming message. It is enough for a hold, a stop and the pair budget."""

    mark: MarkKind | None
    unreported: int | None  # bots' messages admitted by an account that has never reported a reply; else None
    hold: Suppression | None  # the longest of those in force
    suppressions: list[Suppression]  # the pair's cooldowns, and its stops in the message's place
    pair_id: int | None  # None for a pair that is not stored
    pair: Pair | None
    keep_until_ms: int
    events_in_window: int
    is_duplicate: bool  # one of the pair's events has this message's id, and this is not an edit of it

    @property
    def reports_replies(self) -> bool:
        return self.unreported is None


class TokenBucket(Row, gc=False):
    """One allowance, counted by what is gone from it."""

    used: float = 0
    at_ms: int = 0  # the event time at which `used` was right
    refill_ms: float = 1  # the time for one turn to come back, by the settings at the last turn
    turns: int = 0  # a plain count, which time does not lower
    cost: float = 0  # of those turns; kept only for one bot in one place
    # When it was last made full at a stroke: a place's by a person's message, an unflagged sender's on
    # running empty.
    reset_ms: int | None = None

    def used_at(self, t: int) -> float:
        return self.used if t <= self.at_ms else max(self.used - (t - self.at_ms) / self.refill_ms, 0)

    def is_empty(self, size: int, t: int) -> bool:
        """Whether less than a whole turn is left."""
        most = size - 1 + 1e-9  # refills are fractions, so allow for rounding
        return self.used > most and self.used_at(t) > most

    def take(self, t: int, refill_ms: float, most: float | None = None) -> None:
        """Take one turn, going into debt if need be. With `most`, no more than that is ever gone."""
        used = self.used_at(t) + 1
        self.used = used if most is None or used < most else most
        self.at_ms, self.refill_ms = max(t, self.at_ms), refill_ms
        self.turns += 1

    def give_back(self, count: int, other_turns: list[int]) -> None:
        """Undo `count` turns, leaving the bucket as if only those at the times `other_turns` had been taken.

        Some of the undone turns may have been refilled long ago, so subtracting them would give too much.
        """
        rebuilt = TokenBucket()
        for t in other_turns:
            rebuilt.take(t, self.refill_ms)
        # Turns over a day old are no longer listed, but a debt that they left still stands.
        self.used = min(self.used, max(rebuilt.used_at(self.at_ms), self.used - count))
        self.turns = max(self.turns - count, 0)


class Allowances(dict[AllowanceKind, TokenBucket]):
    """The buckets that cover a message. One that is not stored is full, and is made when first asked for."""

    def is_stored(self, kind: AllowanceKind) -> bool:
        return kind in self and self[kind].id is not None

    def __missing__(self, kind: AllowanceKind) -> TokenBucket:
        self[kind] = bucket = TokenBucket()
        return bucket


class Exchange(Row, gc=False):
    """What one bot and one of ours have said in a place since they last paused, for the rule on repeats."""

    replied_ms: int | None = None  # our latest answer
    stop_start_ms: int | None = None  # the latest stop for repeating
    stop_until_ms: int | None = None
    # Three lists of 32-bit hashes, oldest first.
    fingerprints: bytes = b""  # of the latest messages
    figures: bytes = b""  # of the digits in the latest three messages that had any
    figure_runs: bytes = b""  # of each such run of three
    last_words: int | None = None  # distinct words in the latest message
    usual_words: float = 0  # a running mean of that, taking the shorter of each two messages
    peak_words: float = 0  # the highest that the mean has been
    we_spoke_last: bool = False
    idle_score: int = 0
    repeated_turns: int = 0
    bot_repeated: bool = False  # whether the bot has only repeated itself since our last answer


class Streaks(Row, gc=False):
    """How one sender has been following our posts in a conversation, for the rules on echoes and suspects."""

    echoes: int = 0  # in a row
    echoed_ms: int | None = None  # its latest echo
    echoed_post_id: int | None = None  # our latest post at that time
    quick_follows: int = 0  # in a row
    replied_ms: int | None = None  # when we answered it, if it has not written since


class Post(Struct, gc=False):
    """One of our own messages."""

    thread: str
    event_id: str | None
    reply_to: str | None
    time_ms: int
    fingerprint: int | None
    is_distinctive: bool
    repeats_sender: str | None  # the sender whose own text this post only said again
    cost: float
    answers_id: int | None  # the admitted message that it was taken to answer
    after_message_id: int  # the newest admitted message at the time, so any with a higher id came later
    id: int | None = None


class RecentPosts(Struct, gc=False):
    """Our posts in a conversation that an incoming message could be an echo of."""

    latest: list[Post]  # newest first
    with_same_id: Post | None


class Deliveries(Struct, gc=False):
    """The earlier times that this same event was admitted."""

    message_id: int  # the latest of them
    is_waiting: bool  # no answer or run has been reported for that one
    count: int  # in a row, each within an hour of the last
    delivered_ms: int  # by the local clock
    fingerprint: int | None
    answers: int


class AdmittedMessage(Struct, gc=False):
    """A message that we may answer, or have answered."""

    id: int
    conversation: str
    thread: str
    sender: str
    sender_kind: SenderKind
    event_id: str | None
    time_ms: int
    delivered_ms: int  # by the local clock
    is_edit: bool
    continues_exchange: bool  # it came soon after our last answer to that bot
    fingerprint: int | None  # None if no rule read its text, or if it was an echo of ours
    answered_ms: int | None  # by the local clock
    cost: float | None
    turn_ms: int | None  # for a bot's message that was answered, or caused a run that posted nothing

    def makes_new_turn(self) -> bool:
        """Whether an answer or a run for it has yet to be entered in the daily totals."""
        return self.sender_kind == "bot" and self.turn_ms is None

    def is_in(self, thread: str | None) -> bool:
        """A message belongs both to the place where it stands and to any thread that is started under it."""
        return thread is not None and thread in (self.thread, self.event_id)

    def key(self, post: Key) -> Key:
        """The key that this message had when it came, given that of our post in answer to it."""
        key = post.copy()
        key["conversation"], key["thread"] = self.conversation, self.thread
        key["sender"], key["event_id"] = self.sender, self.event_id
        key["bot_a"], key["bot_b"] = sorted((self.sender, post["receiver"]))
        return key


class RunningTotals(Struct, gc=False):
    """Running counts for an account, and for one bot on it. The first four cover the last 24 hours."""

    turns: int = 0  # not those that were forgiven, or taken in a room with an allowance of its own
    all_turns: int = 0  # forgiven ones too
    cost: float = 0
    silent_runs: int = 0  # that this bot caused
    unanswered: int = 0  # this bot's messages since an answer or a run was last reported for one
    turns_without_cost: int = 0  # in a row
    latest_turn_ms: int = 0


class Evidence(Struct, gc=False):
    """What the runaway rules judge a message by."""

    allowances: Allowances
    totals: RunningTotals  # all zero for a sender who is taken for a person
    posts: RecentPosts
    streaks: Streaks
    exchange: Exchange | None  # None unless the message continues one
