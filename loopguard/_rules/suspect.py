"""Suspects: senders with no bot flag who answer us as tirelessly as only a bot does.

Many platforms flag no bots at all, so such a sender may be either. It gets an allowance that no person
was seen to use up. When that is empty, suppressing one message ends a closed loop, since the other bot only
speaks when spoken to, and costs a real person one retry.
"""

from loopguard._model.findings import Effect, Finding
from loopguard._model.message import Message
from loopguard._model.settings import Settings
from loopguard._model.state import Evidence, Streaks, TokenBucket
from loopguard._model.time import DAY, SECOND

ALLOWANCE = 500  # answers
QUICK_FOLLOWS = 50
QUICK_MS = 30 * SECOND

_TAKEN_FOR_A_PERSON = "The sender {who} is taken for a person, but "
_FOLLOWS = _TAKEN_FOR_A_PERSON + "has followed {turns} of our replies within seconds"
_ANSWERED = _TAKEN_FOR_A_PERSON + "we have answered it {times} or more with little pause"
_EMPTY_AGAIN = _TAKEN_FOR_A_PERSON + "has again used up its {turns} answers, which now come back only slowly"


def refuse_when_empty(message: Message, evidence: Evidence) -> Finding | None:
    """Also makes the allowance full again, the first time in a day that it is empty."""
    bucket, t = evidence.allowances["unflagged"], message.time_ms
    if message.settings.suspects == "tell" or not bucket.is_empty(ALLOWANCE, t):
        return None
    t = max(t, bucket.at_ms)
    is_first_time = bucket.reset_ms is None or t - bucket.reset_ms >= DAY
    bucket.reset_ms = t
    if is_first_time:
        bucket.used = 0
        return _finding("refuse", _ANSWERED, ALLOWANCE, stage="empty")
    return _finding("refuse", _EMPTY_AGAIN, ALLOWANCE, stage="empty again")


def check_quick_follows(message: Message, evidence: Evidence) -> Finding | None:
    count = evidence.streaks.quick_follows
    if count < QUICK_FOLLOWS:
        return None
    if message.settings.suspects != "enforce":
        return _finding("tell", _FOLLOWS, count)
    evidence.streaks.quick_follows = 0  # so that a real person's retry gets through
    return _finding("refuse", _FOLLOWS, count)


def warn(bucket: TokenBucket) -> Finding | None:
    if 2 * bucket.used >= ALLOWANCE:
        return _finding("tell", _ANSWERED, int(bucket.used), stage="half")
    return None


def charge(settings: Settings, bucket: TokenBucket, t: int) -> None:
    is_enforced = settings.runaway_mode == "enforce" and settings.suspects != "tell"
    bucket.take(t, settings.quiet_seconds * SECOND, most=None if is_enforced else ALLOWANCE)


def count_follow(message: Message, streaks: Streaks) -> None:
    """Only the sender's first message after each answer of ours is a follow, whether quick or not."""
    if streaks.replied_ms is not None:
        is_quick = message.follows(streaks.replied_ms, QUICK_MS)
        streaks.quick_follows = streaks.quick_follows + 1 if is_quick else 0
        streaks.replied_ms = None


def _finding(effect: Effect, words: str, count: int, stage: str | None = None) -> Finding:
    return Finding("suspect", "suspect", "bot_in_conversation", effect, words, count, stage=stage)
