"""Writing findings to the history, and deciding which of them the operator is told."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec.json import encode

from loopguard._model.decisions import Notice, Reason
from loopguard._model.findings import Finding, Subject
from loopguard._model.message import Key, Message
from loopguard._model.scope import Scope
from loopguard._model.settings import Settings
from loopguard._model.state import Delivery, Suppression
from loopguard._model.time import MINUTE
from loopguard._prose import notices as prose
from loopguard._rules.engine import Verdict
from loopguard._store import history, names, outbox, totals
from loopguard._store.outbox import StoredNotice
from loopguard._store.write_connection import WriteConnection

# After so many notices of one kind in so long, further ones wait, and are then told in one summary.
_BURST, _BURST_MS = 4, 10 * MINUTE
SUMMARY_AFTER_MS = 5 * MINUTE

# The ids that tell one subject from another. Our accounts in one conversation share a notice.
_IDS: dict[Subject, tuple[str, ...]] = {
    "bot_in_place": ("channel", "conversation", "thread", "sender"),
    "bot_in_conversation": ("channel", "conversation", "sender"),
    "conversation": ("channel", "conversation"),
    "bot": ("channel", "account", "sender"),
    "account": ("channel", "account"),
}


class NoticeOptions(NamedTuple):
    """How a guard's notices are stored and worded, which depends on who gets them."""

    delivery: Delivery = "delivered"  # the state of a new notice. One that is only logged needs no sending
    database: str | None = None  # for a command's --db option, if it needs one
    currency: str = ""


def record(db: WriteConnection, verdict: Verdict, options: NoticeOptions) -> list[StoredNotice]:
    """Store the suppressions that the verdict began, and return the notices that are to be sent now."""
    to_send: list[StoredNotice] = []
    for finding, begun in verdict.findings:
        # A decision has room for one notice. A warning's cause lasts, so it can wait for the next message.
        if to_send and finding.kind == "warning":
            continue
        if stored := record_finding(db, verdict.about, verdict.message, finding, begun, options):
            to_send.append(stored)
    return to_send


def record_finding(
    db: WriteConnection,
    key: Key,
    message: Message,
    finding: Finding,
    begun: Suppression | None,
    options: NoticeOptions,
) -> StoredNotice | None:
    t, now = message.time_ms, message.now_ms
    entry = begun or Suppression(finding.kind, finding.reason, t, None, blocks=False)
    subject = _subject(entry.kind, finding.reason, finding.subject, finding.stage, key)
    same_news = (_subject(entry.kind, reason, about, None, key) for reason, about in finding.same_news)
    is_news = not (
        history.note_cause(db, subject, t, now)
        or any(history.note_cause(db, each, t, now) for each in same_news if each != subject)
    )
    if not (is_news or begun):
        return None

    if begun and finding.kind == "stop":
        history.close_finished_stops(db, key, t)
    notice, delivery = None, None
    if is_news:
        earlier = outbox.count_since(db, entry.kind, now - _BURST_MS, most=_BURST)
        notice = _notice(db, key, message, finding, begun, options, ends_burst=earlier == _BURST - 1)
        delivery = "grouped" if earlier >= _BURST else options.delivery
    row_id = history.add(
        db,
        {**key, "thread": None} if finding.kind in ("trip", "backstop") else key,  # those cover every place
        entry,
        now,
        is_open=begun is not None,
        follows_clock=finding.kind != "trip" or message.facts.timestamp_ms is None,
        suppressed=int(begun is not None and begun.kind != "backstop"),
        settings=_settings_behind(finding, message.settings),
        subject=subject if is_news else None,
        notice=notice,
        delivery=delivery,
    )
    return StoredNotice(row_id, notice, now) if notice and delivery != "grouped" else None


def summarise(
    db: WriteConnection, now: int, options: NoticeOptions, at_once: bool = False
) -> list[StoredNotice]:
    """Turn the grouped notices into one for each channel, once the oldest has waited long enough."""
    since_ms = outbox.grouped_since(db)
    if since_ms is None or not (at_once or now - since_ms >= SUMMARY_AFTER_MS):
        return []
    by_channel = defaultdict(list)
    for each in outbox.unsent(db, "grouped"):
        by_channel[each.notice.channel].append(each)
    summaries = []
    for channel, grouped in by_channel.items():
        outbox.set_delivery(db, (each.id for each in grouped), "summarised")
        notice = prose.summary_of([each.notice for each in grouped], now, options.database)
        entry = Suppression("summary", None, now, None, blocks=False)
        row_id = history.add(db, {"channel": channel}, entry, now, notice=notice, delivery=options.delivery)
        summaries.append(StoredNotice(row_id, notice, now))
    return summaries


def promises_summary(notice: Notice) -> bool:
    """Whether notices that follow this one may be grouped, so that a summary will be due."""
    return notice.kind == "summary" or notice.summary.endswith(prose.MORE_TO_COME)


def _subject(
    kind: str, reason: Reason | None, about: Subject, stage: str | None, key: Mapping[str, object]
) -> str:
    """The text by which the history knows that something has been told."""
    return encode(
        [kind, reason, about, *(key[name] for name in _IDS[about]), *([stage] if stage else [])]
    ).decode()


def _notice(
    db: WriteConnection,
    key: Key,
    message: Message,
    finding: Finding,
    begun: Suppression | None,
    options: NoticeOptions,
    ends_burst: bool,
) -> Notice:
    channel, ids, now = key["channel"], _IDS[finding.subject], message.now_ms
    given_name = None if message.sender_kind == "ours" else message.facts.sender_name
    notice = Notice(
        kind=finding.kind,
        reason=finding.reason,
        channel=channel,
        account_id=key["account"],
        conversation_id=key["conversation"],
        conversation_name=names.load(db, channel, "conversation", key["conversation"], now),
        thread_id=key["thread"] or None,
        bot_id=key["sender"],
        bot_name=given_name or names.load(db, channel, "bot", key["sender"], now),
        turns=finding.turns,
        cost=round(_cost(db, key, finding), 6) or None,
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
    summary = prose.describe(notice, finding.words, options.currency) + prose.MORE_TO_COME * ends_burst
    return replace(notice, summary=summary, text=f"{summary} {prose.shell_advice(notice, options.database)}")


def _cost(db: WriteConnection, key: Key, finding: Finding) -> float:
    if finding.cost is not None:
        return finding.cost
    ids = _IDS[finding.subject]
    if finding.reason == "runaway_redelivery":
        ids += ("account", "event_id")
    return totals.cost_of_latest(db, key, ids, finding.turns, silent=finding.reason == "runaway_silent")


def _settings_behind(finding: Finding, given: Settings) -> dict[str, float] | None:
    if finding.kind == "trip":
        return {
            "maxEventsPerWindow": given.max_events_per_window,
            "windowSeconds": given.window_seconds,
            "cooldownSeconds": given.cooldown_seconds,
        }
    if finding.reason in ("runaway_daily", "runaway_silent"):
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
