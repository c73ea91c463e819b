"""When a person's message forgives the turns that bots have taken in its place."""

from loopguard._model.message import Message
from loopguard._model.state import Evidence
from loopguard._model.time import SECOND
from loopguard._rules import echo

_STALE_MS = 30 * SECOND  # a person who wrote this long before the latest turn had not seen that turn


def forgives(message: Message, evidence: Evidence, has_forgiven_before: bool) -> bool:
    """Only fresh evidence that a person is watching will do.

    A redelivery is none, nor is our own text coming back. Nor is an edit, which platforms also make by
    themselves, as when they add a link's preview.
    """
    if has_forgiven_before or message.facts.edited or echo.is_echo(message, evidence.posts):
        return False
    place, t = evidence.allowances["place"], message.time_ms
    return t >= place.at_ms - _STALE_MS and t >= (place.reset_ms or 0)
