"""A post of our own."""

from loopguard._flow import recording
from loopguard._flow.recording import Outcome
from loopguard._model.decisions import OWN_MESSAGE
from loopguard._model.findings import Verdict
from loopguard._model.message import Key, Message, key_of_other
from loopguard._model.state import Admitted
from loopguard._model.time import DAY
from loopguard._rules import echo, engine
from loopguard._rules.turns import answered_before, answered_by, is_next_part
from loopguard._store import evidence, inbox, turns
from loopguard._store.ledger import Ledger


def decide(ledger: Ledger, key: Key, post: Message) -> Outcome | None:
    if post.lacks_wording():
        return None
    voice = evidence.VOICE.load(ledger, key)
    if not voice.posts:
        turns.note_replied(ledger, key)
    goes_on = is_next_part(post, voice)
    earlier = echo.remember(post, voice)
    evidence.VOICE.save(ledger, key, voice, post.now_ms + DAY)

    admitted = inbox.Search(ledger, key)
    if earlier is None:
        answered = answered_by(post, key["thread"], admitted, goes_on)
    else:  # an edit, or a post reported twice: it answers nothing new, but may bring its final text and cost
        answered = answered_before(post, admitted)
    if answered is None or answered.sender == "exempt":
        return Outcome(OWN_MESSAGE)
    theirs = key_of_other(key, answered.sender_id, answered.thread, answered.event_id)
    if answered.sender == "bot":
        cost = max((post.facts.cost or 0) - (earlier.cost if earlier else 0), 0)
        verdict = _answer_bot(ledger, theirs, post, answered, cost)
    else:
        verdict = _answer_person(ledger, theirs, post, answered)
    if answered.answered_ms is None:
        answered.answered_ms = post.now_ms
        admitted.save(answered)
    return recording.finish(ledger, theirs, post, verdict)


def _answer_bot(ledger: Ledger, key: Key, post: Message, answered: Admitted, cost: float) -> Verdict:
    t = min(answered.time_ms, post.now_ms)
    found = evidence.load_for_bot(ledger, key, t, with_memory=True)

    verdict = engine.judge_answer(post, answered, found, t, cost)

    if answered.turn is None:
        answered.turn = turns.add(ledger, key, found.day, t, cost, post.settings.own_allowance)
    elif cost:
        turns.add_cost(ledger, key, answered.turn, cost)
    evidence.save_allowances(ledger, key, found)
    if found.memory is not None:
        evidence.save_memory(ledger, key, found.memory)
    return verdict


def _answer_person(ledger: Ledger, key: Key, post: Message, answered: Admitted) -> Verdict:
    person = evidence.PERSON.load(ledger, key)
    # More of an answer that they have already followed gives them nothing new to follow.
    if answered.answered_ms is None or person.replied_ms is not None:
        person.replied_ms = post.time_ms
        evidence.PERSON.save(ledger, key, person, post.now_ms + DAY)
    return Verdict(OWN_MESSAGE)
