"""Classifying a message, and sending it on its way."""

from loopguard._flow import bots, ours, people
from loopguard._flow.recording import Outcome
from loopguard._model.facts import PairFacts
from loopguard._model.message import Key, Message, Sender, Wording, key_of
from loopguard._model.settings import Settings
from loopguard._model.state import Standing
from loopguard._rules import allowance, engine
from loopguard._rules.senders import classify
from loopguard._store import evidence, history, standings
from loopguard._store.ledger import Ledger


def decide(
    ledger: Ledger, facts: PairFacts, settings: Settings, sender: Sender, now: int, wording: Wording | None
) -> Outcome | None:
    """`sender` is what `classify` says without the database's marks.

    Returns None, with the message not recorded, if a rule needs its `wording` and that was not given. Most
    messages need none, and working it out is too slow to be done for all, or under the lock.
    """
    key = key_of(facts, now)
    stamp = now if facts.timestamp_ms is None else facts.timestamp_ms
    message = Message(facts, settings, sender, now, stamp, stamp if stamp < now else now, wording)
    if sender == "ours":
        return ours.decide(ledger, key, message)
    standing = standings.load(ledger, key)
    if standing.mark:
        message.sender = classify(facts, settings, standing.mark)
    if standing.suppressions or standing.holds:
        _keep_time(ledger, key, message, standing)
    if message.sender == "person":
        return people.decide(ledger, key, message, standing)
    return bots.decide(ledger, key, message, standing)


def _keep_time(ledger: Ledger, key: Key, message: Message, standing: Standing) -> None:
    restarted, over = engine.keep_time(message, standing)
    if restarted:
        history.save_restarted(ledger, restarted)
        if any(each.kind == "stop" for each in restarted):  # its allowances must refill while it lasts
            found = evidence.load_for_bot(ledger, key, message.time_ms)
            allowance.follow_clock(found, message.now_ms)
            evidence.save_allowances(ledger, key, found)
    if over:
        history.close(ledger, over)
