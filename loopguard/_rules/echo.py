"""Echo: our own words coming straight back under another id, as from a bridge, even as a person's."""

from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence, PersonEvidence, Post, Voice
from loopguard._model.time import SECOND
from loopguard._rules.turns import follows

WITHIN_MS = 3 * SECOND
RUNNING = 3
_POSTS_KEPT = 6  # an answer may come in parts, and each part may be echoed


def could_be(message: Message, voice: Voice) -> bool:
    return follows(message, voice.posted_ms, WITHIN_MS)


def is_echo(message: Message, voice: Voice) -> bool:
    said = message.wording
    return (
        said is not None
        and could_be(message, voice)
        and any(post.fingerprint == said.fingerprint for post in voice.posts)
    )


def check(message: Message, evidence: Evidence | PersonEvidence) -> Finding | None:
    voice = evidence.voice
    if voice.echoes >= RUNNING and is_echo(message, voice):
        return Finding("stop", "echo", "conversation", "refuse", voice.echoes)
    return None


def hear(message: Message, voice: Voice) -> None:
    """Count an echo. The run is broken when something else is the first to follow our post."""
    if is_echo(message, voice):
        voice.echoes, voice.echoed = voice.echoes + 1, True
    elif not voice.echoed:
        voice.echoes = 0


def remember(post: Message, voice: Voice) -> Post | None:
    """Note what we said. Returns what was noted of this same post before, if it is an edit or told twice."""
    event_id, said = post.facts.event_id, post.wording
    before = next((each for each in voice.posts if event_id and each.event_id == event_id), None)
    if said is None and event_id is None:
        return None  # only a cost, or a post that nothing could echo
    fingerprint = said.fingerprint if said and said.is_distinctive else None
    cost = max(post.facts.cost or 0, before.cost if before else 0)
    others = [each for each in voice.posts if each is not before]
    voice.posts = [*others[1 - _POSTS_KEPT :], Post(event_id, fingerprint, cost)]
    voice.posted_ms, voice.echoed = post.time_ms, False
    return before
