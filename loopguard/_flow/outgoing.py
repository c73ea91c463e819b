"""A post of our own, an edit of one, or the report of a model run that posted nothing."""

from collections.abc import Callable, Iterable

from loopguard._model.decisions import OWN_MESSAGE
from loopguard._model.message import Key, Message
from loopguard._model.settings import Settings
from loopguard._model.state import AdmittedMessage, Evidence, Post, RecentPosts, Streaks
from loopguard._rules import allowance, engine, matching, repeats, suspect
from loopguard._rules.engine import Verdict
from loopguard._store import allowances, exchanges, messages, posts, totals
from loopguard._store.write_connection import WriteConnection

SettingsLookup = Callable[[str, str, str], Settings]  # from a channel, an account and a conversation


def handle(db: WriteConnection, post: Message, settings_for: SettingsLookup) -> Verdict:
    facts, verdict, lookup = post.facts, Verdict(post, OWN_MESSAGE), _StoredLookup(db, post.key)
    reported_before = posts.by_event(db, post.key) if facts.posted else None
    if reported_before and not matching.is_same_post(post, reported_before, lookup):
        reported_before = None
    answered = matching.answered_by(post, reported_before, lookup)
    # A post that is reported again gives its whole cost again, so only what is more than before is new.
    cost = max((facts.cost or 0) - (reported_before.cost if reported_before else 0), 0)
    if facts.posted and not matching.is_cost_alone(post):
        _save_post(db, post, reported_before, answered)
    if answered is None:
        totals.note_report(db, post.key)
        return verdict

    # The turn counts where the message came, and by the settings there, wherever we answered it.
    verdict.about = key = answered.key(post.key)
    if answered.conversation != facts.conversation_id:
        post.settings = settings_for(facts.channel, facts.account_id, answered.conversation)
    is_first_answer = facts.posted and answered.answered_ms is None
    if is_first_answer:
        answered.answered_ms = post.now_ms
    if facts.cost is not None:
        answered.cost = (answered.cost or 0) + cost
    new_turn_ms = answered.time_ms if answered.makes_new_turn() else None
    totals.note_report(db, key, new_turn_ms, has_cost=facts.cost is not None)
    if new_turn_ms is not None:
        totals.save_unanswered(db, key, 0)  # first, since this makes the row that silent runs are counted in
    messages.save_answer(db, key, answered, post.settings.own_allowance)

    if answered.sender_kind == "bot":
        _charge_bot(db, verdict, answered, cost, is_first_answer)
    elif answered.sender_kind == "unflagged" and facts.posted:
        _charge_unflagged(db, key, post, answered, is_first_answer)
    return verdict


def _save_post(
    db: WriteConnection, post: Message, before: Post | None, answered: AdmittedMessage | None
) -> None:
    facts, digest = post.facts, post.digest
    row = before or Post(post.key["thread"], facts.event_id, facts.reply_to, 0, None, False, None, 0, None, 0)
    row.time_ms, row.cost = post.time_ms, max(row.cost, facts.cost or 0)
    if answered:
        row.answers_id = answered.id
    if digest:
        row.fingerprint, row.is_distinctive = digest.fingerprint, digest.is_distinctive
        row.repeats_sender = (
            answered.sender if answered and answered.fingerprint == digest.fingerprint else None
        )
    posts.save(db, post.key, row)


def _charge_bot(
    db: WriteConnection, verdict: Verdict, answered: AdmittedMessage, cost: float, is_first_answer: bool
) -> None:
    post, key, t = verdict.message, verdict.about, answered.time_ms
    buckets = allowances.load(db, key, allowances.OF_A_BOT)
    evidence = Evidence(buckets, totals.load(db, key, t), RecentPosts([], None), Streaks(), None)
    if is_first_answer:
        charged = allowance.charge(post.settings, buckets, t)
        buckets["bot_in_place"].cost += answered.cost or 0  # with any cost that was reported before the post
        allowances.save(db, key, buckets, charged)
    elif cost and answered.answered_ms is not None and buckets.is_stored("bot_in_place"):
        buckets["bot_in_place"].cost += cost
        allowances.save(db, key, buckets, ["bot_in_place"])
    if post.facts.posted:
        _add_to_exchange(db, key, post, answered, evidence, is_first_answer)
    for rule in engine.WARNINGS:
        verdict.add_notice(rule(post, evidence))


def _add_to_exchange(
    db: WriteConnection,
    key: Key,
    post: Message,
    answered: AdmittedMessage,
    evidence: Evidence,
    is_first: bool,
) -> None:
    exchange = exchanges.load(db, key)
    if is_first and not answered.continues_exchange:
        exchange = repeats.after_a_pause(exchange)
    exchange.replied_ms = post.time_ms
    # An answer with no text is never a repeat, but a report of the cost alone says nothing either way.
    if post.digest or (is_first and post.facts.cost is None):
        repeats.add_our_text(exchange, post.digest)
    exchanges.save(db, key, exchange)
    evidence.exchange = exchange


def _charge_unflagged(
    db: WriteConnection, key: Key, post: Message, answered: AdmittedMessage, is_first_answer: bool
) -> None:
    if is_first_answer:
        buckets = allowances.load(db, key, ("unflagged",))
        suspect.charge(post.settings, buckets["unflagged"], answered.time_ms)
        allowances.save(db, key, buckets, ["unflagged"])
    streaks = exchanges.load_streaks(db, key)
    # A sender that has already written since this answer began must not score a second quick follow for the
    # answer's later parts. So those only move the time of an answer that is still waiting to be followed.
    if is_first_answer or streaks.replied_ms is not None:
        streaks.replied_ms = post.time_ms
        exchanges.save_streaks(db, key, streaks)


class _StoredLookup:
    """What `matching` asks of the database."""

    def __init__(self, db: WriteConnection, key: Key) -> None:
        self._db, self._key = db, key

    def message(self, message_id: int) -> AdmittedMessage | None:
        return messages.by_id(self._db, message_id, self._key["now"])

    def named(self, event_id: str) -> AdmittedMessage | None:
        return messages.by_event(self._db, self._key, event_id)

    def latest_messages(
        self, conversation: str, *, since_ms: int = 0, after_id: int = 0
    ) -> Iterable[AdmittedMessage]:
        return messages.LatestMessages(self._db, self._key, conversation, since_ms, after_id)

    def last_post(self, conversation: str, thread: str | None = None) -> Post | None:
        key = self._key.copy()
        key["conversation"] = conversation
        if thread is None:
            return next(iter(posts.latest(self._db, key, 1)), None)
        key["thread"] = thread
        return posts.last_in_place(self._db, key)
