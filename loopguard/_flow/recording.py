"""What is saved whoever sent the message: that it was admitted, names, history and notices."""

from dataclasses import replace

from msgspec import Struct
from msgspec.json import encode

from loopguard._model import wording
from loopguard._model.decisions import Decision, Notice
from loopguard._model.findings import Finding, Subject, Verdict
from loopguard._model.message import Key, Message
from loopguard._model.scope import Scope
from loopguard._model.settings import Settings
from loopguard._model.state import Admitted, Standing, Suppression
from loopguard._store import history, inbox, names, standings, turns
from loopguard._store.ledger import Ledger

# The ids that tell one subject from another. Our accounts in one conversation share a notice.
_IDS: dict[Subject, tuple[str, ...]] = {
    "bot_in_place": ("channel", "conversation", "thread", "sender"),
    "bot_in_conversation": ("channel", "conversation", "sender"),
    "conversation": ("channel", "conversation"),
    "bot": ("channel", "account", "sender"),
    "account": ("channel", "account"),
}


class Outcome(Struct, gc=False):
    decision: Decision
    notices: tuple[Notice, ...] = ()
    watched: bool = False  # a runaway rule would have suppressed it
    wary: bool = False  # taken for a person, but the sender's next message may be suppressed


def admit(ledger: Ledger, key: Key, message: Message, carries_on: bool = False) -> None:
    when = message.time_ms, message.now_ms
    inbox.add(
        ledger,
        key,
        Admitted(key["sender"], message.sender, key["thread"], key["event_id"], *when, carries_on),
    )


def admit_unguarded(ledger: Ledger, key: Key, message: Message, standing: Standing) -> None:
    """Record a message that no budget applies to."""
    if standing.pair_id is not None and standing.pair.regime != "unguarded":
        standing.pair.regime = "unguarded"  # or reports would go on showing the pair as suppressed
        standings.save_pair(ledger, key, standing)
    if message.settings.counts_turns:  # so that our answer to it is not taken for an answer to a bot
        admit(ledger, key, message)


def finish(ledger: Ledger, key: Key, message: Message, verdict: Verdict) -> Outcome:
    for suppression in verdict.under:
        if suppression.id is not None:
            history.count(ledger, suppression, message.now_ms)
    notices = _record_findings(ledger, key, message, verdict) if verdict.findings else ()
    decision = replace(verdict.decision, notice=notices[0]) if notices else verdict.decision
    return Outcome(decision, notices, verdict.watched)


def _record_findings(ledger: Ledger, key: Key, message: Message, verdict: Verdict) -> tuple[Notice, ...]:
    history.close(ledger, verdict.replaced)
    notices: list[Notice] = []
    for finding, begun in verdict.findings:
        # A verdict has room for one notice. A warning's cause lasts, so it can wait for the next message.
        may_tell = not (notices and finding.kind == "warning")
        if may_tell and (notice := record(ledger, key, message, finding, begun)):
            notices.append(notice)
    return tuple(notices)


def record(
    ledger: Ledger, key: Key, message: Message, finding: Finding, begun: Suppression | None
) -> Notice | None:
    """Add the suppression that a finding began, if any, and its notice, unless that has been told."""
    t, now = message.time_ms, message.now_ms
    about = [key.get(name) for name in _IDS[finding.subject]]
    subject = encode(
        [begun.kind if begun else finding.kind, finding.reason, finding.subject, *about]
    ).decode()
    is_news = history.is_news(ledger, subject, t, now)
    if not (is_news or begun):
        return None
    notice = _notice(ledger, key, message, finding, begun) if is_news else None
    history.add(
        ledger,
        {**key, "thread": None} if finding.kind in ("trip", "backstop") else key,  # those cover every place
        begun or Suppression(finding.kind, finding.reason, t, None, now, blocks=False),
        is_open=begun is not None,
        suppressed=int(begun is not None and begun.kind != "backstop"),
        settings=_settings_behind(finding, message.settings),
        told=(subject, notice) if notice else None,
    )
    return notice


def save_names(ledger: Ledger, message: Message) -> None:
    """People's names are not kept."""
    facts, now = message.facts, message.now_ms
    if facts.sender_name is not None and message.sender == "bot":
        names.save(ledger, facts.channel, "bot", facts.sender_id, facts.sender_name, now)
    if facts.conversation_name is not None:
        names.save(ledger, facts.channel, "conversation", facts.conversation_id, facts.conversation_name, now)


def _notice(
    ledger: Ledger, key: Key, message: Message, finding: Finding, begun: Suppression | None
) -> Notice:
    channel, ids = key["channel"], _IDS[finding.subject]
    given_name = None if message.sender == "ours" else message.facts.sender_name
    notice = Notice(
        kind=finding.kind,
        reason=finding.reason,
        channel=channel,
        account_id=key["account"],
        conversation_id=key["conversation"],
        conversation_name=names.load(ledger, channel, "conversation", key["conversation"]),
        thread_id=key["thread"] or None,
        bot_id=key["sender"],
        bot_name=given_name or names.load(ledger, channel, "bot", key["sender"]),
        turns=finding.turns,
        cost=round(_cost(ledger, key, finding), 6) or None,
        time_ms=begun.start_ms if begun else message.time_ms,
        until_ms=begun.until_ms if begun and begun.blocks else None,
        suppressing=begun is not None and begun.kind in ("trip", "stop"),
        # The other bots in a place have mostly used as many turns, so a release has to take them in.
        scope=Scope(
            channel,
            key["account"] if "account" in ids else None,
            key["conversation"] if "conversation" in ids else None,
            key["sender"] if "sender" in ids and finding.subject != "bot_in_place" else None,
        ),
        summary="",
        text="",
    )
    summary = wording.summary(notice, finding, message.settings)
    return replace(notice, summary=summary, text=f"{summary} {wording.shell_advice(notice)}")


def _cost(ledger: Ledger, key: Key, finding: Finding) -> float:
    """Only an exchange and an account keep a running cost. Any other is added up when it is to be told."""
    ids = " ".join(_IDS[finding.subject])
    if finding.reason == "runaway_redelivery":
        return turns.cost_of_latest(ledger, key, f"{ids} account event_id", finding.turns)
    if finding.reason == "runaway_crowd" or finding.subject == "bot":
        return turns.cost_of_latest(ledger, key, ids, finding.turns)
    return finding.cost


def _settings_behind(finding: Finding, given: Settings) -> dict[str, float] | None:
    if finding.kind == "trip":
        return {
            "maxEventsPerWindow": given.max_events_per_window,
            "windowSeconds": given.window_seconds,
            "cooldownSeconds": given.cooldown_seconds,
        }
    if finding.reason == "runaway_daily":
        cost = {} if given.max_cost_per_day is None else {"maxCostPerDay": given.max_cost_per_day}
        return {"maxTurnsPerDay": given.max_turns_per_day, **cost}
    if finding.kind not in ("stop", "warning"):
        return None
    return {
        "maxTurns": given.max_turns,
        "maxRepetitiveTurns": given.max_repetitive_turns,
        "quietSeconds": given.quiet_seconds,
        "stopSeconds": given.stop_seconds,
    }
