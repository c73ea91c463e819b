"""Which message a post of ours answers, and whether a message comes as an answer to us."""

from loopguard._model.message import Message
from loopguard._model.state import Admitted, Voice
from loopguard._model.time import MINUTE, SECOND

RECENT_MS = 15 * MINUTE  # a post that names no message answers none that arrived longer ago
ONE_ANSWER_MS = MINUTE  # the longest that one answer is taken to go on for
_BETWEEN_PARTS_MS = SECOND
_CLOCK_SLACK_MS = 30 * SECOND  # between the platform's clock and the one that timed our reply


def is_settled(message: Admitted, now: int) -> bool:
    """A settled message in a post's own place must not hide a loop whose bot has moved to another."""
    return message.answered_ms is not None and now - message.answered_ms > ONE_ANSWER_MS


def is_next_part(post: Message, voice: Voice) -> bool:
    """Whether it comes so hard on our last post that the two are one long answer, cut up."""
    return voice.posted_ms is not None and abs(post.time_ms - voice.posted_ms) <= _BETWEEN_PARTS_MS


def follows(message: Message, replied_ms: int | None, within_ms: int) -> bool:
    """Whether it was written soon after our reply. A backlog was written before, so it follows nothing."""
    return replied_ms is not None and -_CLOCK_SLACK_MS <= message.time_ms - replied_ms <= within_ms
