"""Which message a post of ours answers, and whether a message comes as an answer to us."""

from collections.abc import Iterable, Iterator

from loopguard._model.message import Message
from loopguard._model.state import Admitted, Voice
from loopguard._model.time import MINUTE, SECOND

_RECENT_MS = 15 * MINUTE  # a post that names no message answers none that arrived longer ago
_ONE_ANSWER_MS = MINUTE  # the longest that the posts of one answer are taken to go on for
_BETWEEN_PARTS_MS = SECOND
_CLOCK_SLACK_MS = 30 * SECOND  # between the platform's clock and the one that timed our reply


def answered_by(post: Message, thread: str, admitted: Iterable[Admitted], goes_on: bool) -> Admitted | None:
    """The message that the post names; else the latest recent one in its place; else in the conversation.

    `admitted` runs from the newest back. `goes_on` says that the post continues our last one.
    """
    if named := _named(post, admitted):
        return named
    now = post.now_ms
    # A message also belongs to the thread that it starts.
    latest = next(
        (each for each in _since(now - _RECENT_MS, admitted) if thread in (each.thread, each.event_id)), None
    )
    # One that was answered a while ago must not hide a loop whose bot has moved to another place.
    if latest is None or now - (latest.answered_ms or now) > _ONE_ANSWER_MS:
        latest = next(_since(now - _RECENT_MS, admitted), None)
    if latest is None or latest.turn is None or goes_on:
        return latest
    # A bot that posts again before we answer gets an answer to each message, and each has to count.
    for each in _since(now - _ONE_ANSWER_MS, admitted):
        if each.turn is None and (each.sender_id, each.thread) == (latest.sender_id, latest.thread):
            return each
    return latest


def answered_before(post: Message, admitted: Iterable[Admitted]) -> Admitted | None:
    """For a post that we have seen already: the message that it names, else the latest that had an answer."""
    answered = (each for each in _since(post.now_ms - _RECENT_MS, admitted) if each.answered_ms is not None)
    return _named(post, admitted) or next(answered, None)


def _named(post: Message, admitted: Iterable[Admitted]) -> Admitted | None:
    reply_to = post.facts.reply_to
    return None if reply_to is None else next((each for each in admitted if each.event_id == reply_to), None)


def _since(start_ms: int, admitted: Iterable[Admitted]) -> Iterator[Admitted]:
    for each in admitted:
        if each.arrived_ms < start_ms:
            return
        if each.sender != "exempt":
            yield each


def is_next_part(post: Message, voice: Voice) -> bool:
    """Whether it comes so hard on our last post that the two are one long answer, cut up."""
    return voice.posted_ms is not None and abs(post.time_ms - voice.posted_ms) <= _BETWEEN_PARTS_MS


def follows(message: Message, replied_ms: int | None, within_ms: int) -> bool:
    """Whether it was written soon after our reply. A backlog was written before, so it follows nothing."""
    return replied_ms is not None and -_CLOCK_SLACK_MS <= message.time_ms - replied_ms <= within_ms
