"""Repeats: an exchange in which neither side says anything new.

One side alone proves nothing: a driver says "go on", and an oracle answers yes or no. So whatever is new,
from either side, sets the counts back. Exact repeats end an exchange soon. Mere idleness, which is judged
from word pairs and length and so can be mistaken, is told early and stopped late.
"""

from zlib import crc32

from loopguard._model.findings import Finding
from loopguard._model.message import Message, Wording
from loopguard._model.state import Evidence, Exchange, Memory, Suppression
from loopguard._model.time import DAY, SECOND
from loopguard._rules.text import FILTER_BITS
from loopguard._rules.turns import follows

IDLE_TURNS_TO_WARN, IDLE_TURNS_TO_STOP = 4, 20  # a turn is two points of the idle score
_SET_BACK = 4  # points, for a message that is not idle
_NEW_PAIRS = 0.03  # the most that an idle message has, as a share of its word pairs
_SHRUNK = 0.4  # of the distinct words that both sides used to write
_SHORT_QUESTION = 32  # distinct words
_WEIGHT_OF_LATEST = 0.25  # in the running mean of distinct words
_MESSAGES_KEPT = 24
_FULL = FILTER_BITS // 4


def carries_on(message: Message, exchange: Exchange) -> bool:
    """Only such messages count. After a pause, the same line and answer are a routine, not a loop."""
    return follows(message, exchange.replied_ms, message.settings.quiet_seconds * SECOND)


def check(message: Message, evidence: Evidence) -> Finding | None:
    memory, exchange, settings = evidence.memory, evidence.exchange, message.settings
    if memory is None:
        return None
    limit = settings.max_repetitive_turns
    if memory.repeated_turns < limit and memory.idle_score < 2 * max(IDLE_TURNS_TO_STOP, limit):
        return None
    stop_ms = settings.stop_seconds * SECOND
    if exchange.last_stop_for_repeats:
        start, end = exchange.last_stop_for_repeats
        if message.time_ms - end < DAY:  # a repeat offender
            stop_ms = max(stop_ms, min(2 * (end - start), DAY))
    turns, cost = exchange.turns, exchange.cost
    return Finding("stop", "runaway_repeats", "bot_in_place", "stop", turns, cost, stop_ms=stop_ms)


def warn(message: Message, evidence: Evidence) -> Finding | None:
    if evidence.memory and evidence.memory.idle_score >= 2 * IDLE_TURNS_TO_WARN:
        exchange = evidence.exchange
        return Finding("warning", "runaway_repeats", "bot_in_place", "tell", exchange.turns, exchange.cost)
    return None


def note_stop(exchange: Exchange, stop: Suppression) -> None:
    assert stop.until_ms is not None
    exchange.last_stop_for_repeats = (stop.start_ms, stop.until_ms)
    exchange.replied_ms = None  # what comes after the stop starts a new count


def hear_bot(memory: Memory, said: Wording | None) -> None:
    first_since_our_answer = memory.we_spoke_last
    repeated = _take_in(memory, said, ours=False)
    memory.bot_repeated = repeated and (first_since_our_answer or memory.bot_repeated)


def hear_ours(memory: Memory, said: Wording | None) -> None:
    begins_answer = not memory.we_spoke_last
    if _take_in(memory, said, ours=True) and begins_answer and memory.bot_repeated:
        memory.repeated_turns += 1


def _take_in(memory: Memory, said: Wording | None, ours: bool) -> bool:
    """Update the counts, and return whether this is an exact repeat. Having no text is never one."""
    repeated = idle = False
    if said is not None:
        repeated = _note_repeat(memory, said)
        few_new_pairs = said.word_pairs != 0 and _note_pairs(memory, said)
        shrunk = _note_length(memory, said)
        # Templated work differs only in its figures, and a short question may be all old words.
        must_be_exact = said.figures is not None or (
            said.is_question and said.distinct_words <= _SHORT_QUESTION
        )
        idle = repeated or (not must_be_exact and (few_new_pairs or shrunk))
    if not repeated:
        memory.repeated_turns = 0
    if not idle:
        memory.idle_score = max(memory.idle_score - _SET_BACK, 0)
    elif ours != memory.we_spoke_last:  # a message in parts is one point
        memory.idle_score += 1
    memory.we_spoke_last = ours
    return repeated


def _note_repeat(memory: Memory, said: Wording) -> bool:
    repeated = _note(memory.said, said.fingerprint)
    if said.figures is None:
        return repeated
    # A chess move or a price comes up again in good work too; the same three in the same order do not.
    memory.figures = [*memory.figures[-2:], said.figures]
    return _note(memory.figure_runs, crc32(repr(memory.figures).encode())) and repeated


def _note(latest: list[int], value: int) -> bool:
    """Make `value` the newest in the list, and return whether it was there."""
    known = value in latest
    if known:
        latest.remove(value)
    latest.append(value)
    del latest[:-_MESSAGES_KEPT]
    return known


def _note_pairs(memory: Memory, said: Wording) -> bool:
    newer = int.from_bytes(memory.newer_pairs)
    known = newer | int.from_bytes(memory.older_pairs)
    # A new pair goes unseen if its bit happens to be set, so the allowed share shrinks as the filters fill.
    seen_if_new = 1 - known.bit_count() / FILTER_BITS
    few = (said.word_pairs & ~known).bit_count() < _NEW_PAIRS * said.word_pairs.bit_count() * seen_if_new
    if newer.bit_count() >= _FULL:
        memory.older_pairs, newer = memory.newer_pairs, 0
    memory.newer_pairs = (newer | said.word_pairs).to_bytes(FILTER_BITS // 8)
    return few


def _note_length(memory: Memory, said: Wording) -> bool:
    shrunk = said.distinct_words <= _SHRUNK * memory.peak_words
    if memory.last_words is not None:
        shorter = min(memory.last_words, said.distinct_words)
        memory.usual_words += _WEIGHT_OF_LATEST * (shorter - memory.usual_words)
        memory.peak_words = max(memory.peak_words, memory.usual_words)
    memory.last_words = said.distinct_words
    return shrunk
