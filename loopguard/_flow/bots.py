"""A bot's message, or an exempt feed's."""

from loopguard._flow import recording
from loopguard._flow.recording import Outcome
from loopguard._model.findings import Verdict
from loopguard._model.message import Key, Message
from loopguard._model.state import Evidence, Standing
from loopguard._model.time import DAY
from loopguard._rules import blind, engine, repeats
from loopguard._store import evidence, standings, turns
from loopguard._store.ledger import Ledger


def decide(ledger: Ledger, key: Key, message: Message, standing: Standing) -> Outcome | None:
    settings = message.settings
    if verdict := engine.screen(message, standing):
        return _screened(ledger, key, message, standing, verdict)

    found = None
    if settings.runaway_mode != "off" and not blind.is_blind(standing):
        lacks_wording = message.lacks_wording()
        found = evidence.load_for_bot(ledger, key, message.time_ms, with_memory=not lacks_wording)
        if lacks_wording and engine.needs_text(message, found):
            return None
        if found.memory and not repeats.carries_on(message, found.exchange):
            found.memory = None
    echoes = found and found.voice.echoes

    standing.pair.adopt(settings)
    verdict = engine.judge_bot(message, standing, found)

    if verdict.spent or verdict.findings:
        standings.save_pair(ledger, key, standing, verdict.under)
        recording.save_names(ledger, message)
    if found:
        _save_evidence(ledger, key, message, found, verdict)
        if standing.unanswered is not None and not verdict.decision.suppressed:
            turns.note_heard(ledger, key)
        if found.voice.echoes != echoes:
            evidence.VOICE.save(ledger, key, found.voice, message.now_ms + DAY)
    return recording.finish(ledger, key, message, verdict)


def _screened(ledger: Ledger, key: Key, message: Message, standing: Standing, verdict: Verdict) -> Outcome:
    if not verdict.decision.suppressed:
        recording.admit_unguarded(ledger, key, message, standing)
    elif verdict.decision.reason != "held" and standing.pair.regime != message.settings.runaway_mode:
        standing.pair.adopt(message.settings)  # it was exempt for a while, and reports still think so
        standings.save_pair(ledger, key, standing, verdict.under)
    return recording.finish(ledger, key, message, verdict)


def _save_evidence(ledger: Ledger, key: Key, message: Message, found: Evidence, verdict: Verdict) -> None:
    if verdict.findings and verdict.under:  # a stop begins: keep what it noted, and any step of the clock
        evidence.save_allowances(ledger, key, found)
    if verdict.decision.suppressed:
        return
    recording.admit(ledger, key, message, carries_on=found.memory is not None)
    if found.memory is not None:
        evidence.save_memory(ledger, key, found.memory)
