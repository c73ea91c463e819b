"""A message from a sender who is taken for a person."""

from loopguard._flow import recording
from loopguard._flow.recording import Outcome
from loopguard._model.decisions import PERSON
from loopguard._model.message import Key, Message
from loopguard._model.state import Standing
from loopguard._model.time import DAY
from loopguard._rules import engine
from loopguard._store import evidence, forgiving
from loopguard._store.ledger import Ledger


def decide(ledger: Ledger, key: Key, message: Message, standing: Standing) -> Outcome | None:
    if not message.settings.counts_turns:
        recording.admit_unguarded(ledger, key, message, standing)
        return Outcome(PERSON)
    found = evidence.load_for_person(ledger, key)
    if message.lacks_wording() and engine.needs_text(message, found):
        return None
    echoes = found.voice.echoes

    verdict = engine.judge_person(message, standing, found)

    evidence.PERSON.save(ledger, key, found.person, message.now_ms + DAY)
    if found.voice.echoes != echoes:
        evidence.VOICE.save(ledger, key, found.voice, message.now_ms + DAY)
    if not verdict.decision.suppressed:
        recording.admit_unguarded(ledger, key, message, standing)
        if engine.forgives(message, found):
            forgiving.for_a_word(ledger, key, found.place, message.time_ms)
    recording.save_names(ledger, message)
    outcome = recording.finish(ledger, key, message, verdict)
    outcome.wary = engine.is_wary_of(message, found)
    return outcome
