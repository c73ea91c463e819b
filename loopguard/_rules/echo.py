"""Echo: our own post coming back under someone else's id, as from a bridge, even as a person's."""

from loopguard._model.findings import Finding
from loopguard._model.message import Message
from loopguard._model.state import Evidence, RecentPosts
from loopguard._model.time import MINUTE, SECOND

WITHIN_MS = 3 * SECOND
IN_A_ROW = 3
_STREAK_LASTS_MS = 10 * MINUTE  # a person who quotes us now and then, and says nothing else, is no echo

_SAME_POST = "it was our own post, come back with the same id and text"
_SAME_TEXT = "our own words came back from it {times} running"


def check(message: Message, evidence: Evidence) -> Finding | None:
    if _is_our_post(message, evidence.posts):
        return Finding("stop", "echo", "conversation", "refuse", _SAME_POST, 1)
    if evidence.streaks.echoes >= IN_A_ROW and _has_our_text(message, evidence.posts):
        return Finding("stop", "echo", "conversation", "refuse", _SAME_TEXT, evidence.streaks.echoes)
    return None


def is_echo(message: Message, posts: RecentPosts) -> bool:
    return _has_our_text(message, posts) or _is_our_post(message, posts)


def count(message: Message, evidence: Evidence) -> bool:
    """Bring the sender's count of echoes up to date, and return whether it changed."""
    posts, streaks = evidence.posts, evidence.streaks
    if _has_our_text(message, posts):
        streaks.echoes = streaks.echoes + 1 if message.follows(streaks.echoed_ms, _STREAK_LASTS_MS) else 1
        streaks.echoed_ms, streaks.echoed_post_id = message.time_ms, posts.latest[0].id
        return True
    # A bridge also sends back the parts of an answer that are too short to be known for ours. So the streak
    # ends only when something else is the first thing that this sender says after a post.
    if streaks.echoes and not (posts.latest and posts.latest[0].id == streaks.echoed_post_id):
        streaks.echoes = 0
        return True
    return False


def _is_our_post(message: Message, posts: RecentPosts) -> bool:
    post = posts.with_same_id
    if post is None or post.fingerprint is None or message.sender_kind == "person":
        return False
    return post.fingerprint == message.fingerprint


def _has_our_text(message: Message, posts: RecentPosts) -> bool:
    if not posts.latest or message.sender_kind == "person":
        return False
    if not message.follows(posts.latest[0].time_ms, WITHIN_MS):
        return False
    fingerprint, sender = message.fingerprint, message.facts.sender_id
    matching = [post for post in posts.latest if post.is_distinctive and post.fingerprint == fingerprint]
    # If we had that text from this sender in the first place, the sender is repeating itself, not us.
    return bool(matching) and all(post.repeats_sender != sender for post in matching)
