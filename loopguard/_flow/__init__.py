"""The way of one message, inside one transaction: classify, load, judge, save, notify.

`Guard` and `Replay` both come through `decide`. Only in this package do the rules meet the store.
"""

from dataclasses import replace

from msgspec import Struct

from loopguard._flow import incoming, notices, outgoing
from loopguard._flow.notices import NoticeOptions
from loopguard._flow.outgoing import SettingsLookup
from loopguard._model.decisions import Decision
from loopguard._model.message import Message
from loopguard._store import history
from loopguard._store.outbox import StoredNotice
from loopguard._store.write_connection import WriteConnection

__all__ = ["NoticeOptions", "Outcome", "decide"]


class Outcome(Struct, gc=False):
    decision: Decision
    notices: list[StoredNotice]  # for the caller to send, once the transaction is committed
    is_watched: bool = False  # a runaway rule would have suppressed it, but the mode is "watch"


def decide(
    db: WriteConnection, message: Message, settings_for: SettingsLookup, options: NoticeOptions
) -> Outcome:
    if message.sender_kind == "ours":
        verdict = outgoing.handle(db, message, settings_for)
    else:
        verdict = incoming.handle(db, message)
    for suppression in verdict.suppressions:
        if suppression.id is not None:  # a new one is stored below, with this message counted
            history.count_message(db, suppression, message.now_ms)
    if verdict.ended:
        history.close(db, verdict.ended)
    told = notices.record(db, verdict, options) if verdict.findings else []
    decision = replace(verdict.decision, notice=told[0].notice) if told else verdict.decision
    return Outcome(decision, told, verdict.is_watched)
