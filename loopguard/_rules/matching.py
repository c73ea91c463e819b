"""Which message a post of ours answers. It is decided here and nowhere else: `reply_to` is only a hint.

An answer that is matched to nothing is not counted, and a loop made of those would run for ever. So when in
doubt, a post is taken to answer a message that has had no answer yet.
"""

from collections.abc import Iterable
from typing import Protocol

from loopguard._model.message import Message
from loopguard._model.state import AdmittedMessage, Post
from loopguard._model.time import MINUTE, SECOND

_RECENT_MS = 15 * MINUTE  # a post that names no message answers none that came longer ago
_ONE_ANSWER_MS = MINUTE  # the longest that the posts of one answer are taken to go on for
_BETWEEN_PARTS_MS = SECOND


class MessageLookup(Protocol):
    """The admitted messages and the posts of the bot that made the post."""

    def message(self, message_id: int) -> AdmittedMessage | None: ...

    def named(self, event_id: str) -> AdmittedMessage | None:
        """The latest with this id in the post's own conversation; failing that, in the account's others."""

    def latest_messages(
        self, conversation: str, *, since_ms: int = 0, after_id: int = 0
    ) -> Iterable[AdmittedMessage]:
        """Newest first, leaving out those of exempt feeds."""

    def last_post(self, conversation: str, thread: str | None = None) -> Post | None: ...


def is_same_post(post: Message, with_same_id: Post, lookup: MessageLookup) -> bool:
    """Whether this is an edit or a second report of an earlier post, and not just a reuse of its id.

    A host that numbers its own posts may start again from 1 when it restarts, or give them all one id.
    """
    facts = post.facts
    if facts.edited:
        return True
    named = None if facts.reply_to is None else lookup.named(facts.reply_to)
    is_recent = post.time_ms - with_same_id.time_ms <= _RECENT_MS
    if named is None:
        return is_recent
    return named.answered_ms is not None or (is_recent and facts.reply_to == with_same_id.reply_to)


def answered_by(post: Message, reported_before: Post | None, lookup: MessageLookup) -> AdmittedMessage | None:
    """`reported_before` is this same post, if this is an edit of it or a second report of it."""
    facts = post.facts
    if reported_before and reported_before.answers_id is not None:
        return lookup.message(reported_before.answers_id)
    named = None if facts.reply_to is None else lookup.named(facts.reply_to)
    if reported_before or facts.edited:
        return named or _latest_with_answer(post, lookup)
    if named is None:
        return _guess(post, lookup)
    if named.answered_ms is None:
        return named
    may_be_new_answer = facts.posted and not is_cost_alone(post)
    newer = _newer_unanswered(post, named, lookup) if may_be_new_answer else None
    return newer or _answered_by_last_post(post, named, lookup)


def is_cost_alone(post: Message) -> bool:
    """Whether this reports only what an answer cost, which some hosts learn apart from the post itself."""
    return post.facts.cost is not None and post.facts.event_id is None and post.digest is None


def _newer_unanswered(post: Message, named: AdmittedMessage, lookup: MessageLookup) -> AdmittedMessage | None:
    """The post names a message that has been answered. Many hosts name the first of a session for ever."""
    own_place = post.key["conversation"], post.key["thread"]
    for conversation, thread in dict.fromkeys([own_place, (named.conversation, named.thread)]):
        last_post = lookup.last_post(conversation, thread)
        after_id = last_post.after_message_id if last_post else 0
        if conversation == named.conversation:
            after_id = max(after_id, named.id)
        for each in lookup.latest_messages(conversation, after_id=after_id):
            # A person may begin a session that a bot carries on. Otherwise another sender is a bystander.
            may_be_meant = each.sender == named.sender or named.sender_kind in ("unflagged", "person")
            is_there = each.is_in(thread) or each.thread == named.event_id
            if each.answered_ms is None and may_be_meant and is_there:
                return each
    return None


def _answered_by_last_post(post: Message, named: AdmittedMessage, lookup: MessageLookup) -> AdmittedMessage:
    """For more of the last answer. Our last post may have named this message too, and gone to another."""
    last_post = lookup.last_post(post.key["conversation"], post.key["thread"])
    if last_post and last_post.reply_to == post.facts.reply_to and last_post.answers_id is not None:
        return lookup.message(last_post.answers_id) or named
    return named


def _guess(post: Message, lookup: MessageLookup) -> AdmittedMessage | None:
    """For a post that names no known message: the latest in its place, else in its conversation."""
    now, thread = post.now_ms, post.key["thread"]
    if is_cost_alone(post) and (answered := _latest_with_answer(post, lookup)) and answered.cost is None:
        return answered
    recent = lookup.latest_messages(post.key["conversation"], since_ms=now - _RECENT_MS)
    latest = next((each for each in recent if each.is_in(thread)), None)
    # One that was answered a while ago must not hide a loop whose bot has moved to another place.
    if latest is None or now - (latest.answered_ms or now) > _ONE_ANSWER_MS:
        latest = next(iter(recent), None)
    if latest and latest.answered_ms is None:
        return latest
    previous = _answered_before(post, latest, lookup)
    # Answers that overlap look like parts too. The pair budget limits how many of a bot's can hide that way,
    # but nothing does for a sender with no flag, whose allowance is large enough for each line to count.
    if previous is None or (previous.sender_kind != "unflagged" and _is_next_part(post, lookup)):
        return previous
    # A bot that posts again before we answer gets an answer to each message, and each has to count. So do
    # the late answers of a host with a backlog, or the allowance would refill and let the backlog grow again.
    is_new_answer = now - (previous.answered_ms or now) > _ONE_ANSWER_MS and not is_cost_alone(post)
    return _waiting_beside(previous, lookup, 0 if is_new_answer else now - _ONE_ANSWER_MS) or previous


def _answered_before(
    post: Message, latest: AdmittedMessage | None, lookup: MessageLookup
) -> AdmittedMessage | None:
    """What our last post in this place answered, unless that was long ago or another has written since."""
    last_post = lookup.last_post(post.key["conversation"], post.key["thread"])
    if last_post is None or last_post.answers_id is None or post.time_ms - last_post.time_ms > _RECENT_MS:
        return latest
    previous = lookup.message(last_post.answers_id)
    if previous is None or (latest and (latest.sender, latest.thread) != (previous.sender, previous.thread)):
        return latest
    return previous


def _waiting_beside(message: AdmittedMessage, lookup: MessageLookup, since_ms: int) -> AdmittedMessage | None:
    """The latest unanswered message that the same sender wrote in the same place."""
    for each in lookup.latest_messages(message.conversation, since_ms=since_ms):
        is_waiting = each.answered_ms is None and not each.is_edit
        if is_waiting and (each.sender, each.thread) == (message.sender, message.thread):
            return each
    return None


def _latest_with_answer(post: Message, lookup: MessageLookup) -> AdmittedMessage | None:
    recent = lookup.latest_messages(post.key["conversation"], since_ms=post.now_ms - _RECENT_MS)
    return next((each for each in recent if each.answered_ms is not None), None)


def _is_next_part(post: Message, lookup: MessageLookup) -> bool:
    """Whether it comes so soon after our last post that the two are one long answer, cut into parts."""
    last = lookup.last_post(post.key["conversation"])
    if last is None or (last.event_id is None and last.fingerprint is None):
        return False  # a host that gives neither ids nor texts reports each answer once, as a whole
    return abs(post.time_ms - last.time_ms) <= _BETWEEN_PARTS_MS
