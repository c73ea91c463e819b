"""Repeats: an exchange in which neither side says anything new.

One side alone proves nothing: a driver says "go on", and an oracle answers yes or no. So whatever is new,
from either side, sets the counts back. Exact repeats end an exchange soon. A message is *idle* if it is a
repeat, or far shorter than both sides used to write. That can be mistaken, so idleness is told early and
stopped late.
"""

from array import array
from zlib import crc32

from loopguard._model.digest import TextDigest
from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence, Exchange, Suppression
from loopguard._model.time import DAY, SECOND

IDLE_TURNS_TO_WARN, IDLE_TURNS_TO_STOP = 4, 20
_POINTS_A_TURN = 2  # of the idle score: one for each side
_SET_BACK = 4  # points, for a message that is not idle
_SHRUNK = 0.4  # of the distinct words that both sides used to write
_SHORT_QUESTION = 32  # distinct words
_WEIGHT_OF_LATEST = 0.25  # in the running mean of distinct words
_MESSAGES_KEPT = 24
_FIGURES_IN_A_RUN = 3

_STOPPED = "after {answers}, neither side says anything new"
_WARNED = "After {answers} to {who}, neither side is saying anything new"


def continues(message: Message, exchange: Exchange) -> bool:
    """Only such messages count. After a pause, the same line and answer are a routine, not a loop."""
    return message.follows(exchange.replied_ms, message.settings.quiet_seconds * SECOND)


def check(message: Message, evidence: Evidence) -> Finding | None:
    exchange, settings = evidence.exchange, message.settings
    if exchange is None or message.facts.edited:
        return None
    limit = settings.max_repetitive_turns
    idle_limit = _POINTS_A_TURN * max(IDLE_TURNS_TO_STOP, limit)
    if exchange.repeated_turns < limit and exchange.idle_score < idle_limit:
        return None
    stop_ms, start, until = settings.stop_seconds * SECOND, exchange.stop_start_ms, exchange.stop_until_ms
    if start is not None and until is not None and message.time_ms - until < DAY:  # a repeat offender
        stop_ms = max(stop_ms, min(2 * (until - start), DAY))
    bucket = evidence.allowances["bot_in_place"]
    return Finding(
        "stop",
        "runaway_repeats",
        "bot_in_place",
        "stop",
        _STOPPED,
        bucket.turns,
        bucket.cost,
        stop_ms=stop_ms,
    )


def warn(message: Message, evidence: Evidence) -> Finding | None:
    if evidence.exchange and evidence.exchange.idle_score >= _POINTS_A_TURN * IDLE_TURNS_TO_WARN:
        bucket = evidence.allowances["bot_in_place"]
        return Finding(
            "warning", "runaway_repeats", "bot_in_place", "tell", _WARNED, bucket.turns, bucket.cost
        )
    return None


def note_stop(exchange: Exchange, stop: Suppression) -> None:
    exchange.stop_start_ms, exchange.stop_until_ms = stop.start_ms, stop.until_ms
    exchange.replied_ms = None  # what comes after the stop starts a new count


def after_a_pause(exchange: Exchange) -> Exchange:
    """What was said before is forgotten. The last stop is not, since the next one is to be longer."""
    return Exchange(
        stop_start_ms=exchange.stop_start_ms, stop_until_ms=exchange.stop_until_ms, id=exchange.id
    )


def add_bots_text(exchange: Exchange, text: TextDigest | None) -> None:
    is_first_since_our_answer = exchange.we_spoke_last
    is_repeat = _add_text(exchange, text, is_ours=False)
    exchange.bot_repeated = is_repeat and (is_first_since_our_answer or exchange.bot_repeated)


def add_our_text(exchange: Exchange, text: TextDigest | None) -> None:
    begins_answer = not exchange.we_spoke_last
    if _add_text(exchange, text, is_ours=True) and begins_answer and exchange.bot_repeated:
        exchange.repeated_turns += 1


def _add_text(exchange: Exchange, text: TextDigest | None, is_ours: bool) -> bool:
    """Update the counts, and return whether this is an exact repeat. Having no text is never one."""
    is_repeat = is_idle = False
    if text is not None:
        is_repeat, has_shrunk = _add_hashes(exchange, text), _add_length(exchange, text)
        # Templated work differs only in its figures, and a short question is work however short it is.
        is_short_question = text.is_question and text.distinct_words <= _SHORT_QUESTION
        is_idle = is_repeat or (has_shrunk and text.figures is None and not is_short_question)
    if not is_repeat:
        exchange.repeated_turns = 0
    if not is_idle:
        exchange.idle_score = max(exchange.idle_score - _SET_BACK, 0)
    elif is_ours != exchange.we_spoke_last:  # a message in several parts scores once
        exchange.idle_score += 1
    exchange.we_spoke_last = is_ours
    return is_repeat


def _add_hashes(exchange: Exchange, text: TextDigest) -> bool:
    """Returns whether the text was said before."""
    exchange.fingerprints, was_said = _remember(exchange.fingerprints, text.fingerprint)
    if text.figures is None:
        return was_said
    # A chess move or a price comes up again in good work too; the same three in the same order do not.
    run = [*array("I", exchange.figures), text.figures][-_FIGURES_IN_A_RUN:]
    exchange.figures = array("I", run).tobytes()
    exchange.figure_runs, run_was_said = _remember(exchange.figure_runs, crc32(repr(run).encode()))
    return was_said and run_was_said


def _remember(packed: bytes, value: int) -> tuple[bytes, bool]:
    """The list of hashes with `value` as its newest, and whether that was in it already."""
    hashes = array("I", packed)
    if was_there := value in hashes:
        hashes.remove(value)
    hashes.append(value)
    return hashes[-_MESSAGES_KEPT:].tobytes(), was_there


def _add_length(exchange: Exchange, text: TextDigest) -> bool:
    """Returns whether the text is far shorter than both sides used to write."""
    has_shrunk = text.distinct_words <= _SHRUNK * exchange.peak_words
    if exchange.last_words is not None:
        shorter = min(exchange.last_words, text.distinct_words)
        exchange.usual_words += _WEIGHT_OF_LATEST * (shorter - exchange.usual_words)
        exchange.peak_words = max(exchange.peak_words, exchange.usual_words)
    exchange.last_words = text.distinct_words
    return has_shrunk
