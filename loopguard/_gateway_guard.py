"""The few calls that the OpenClaw integration needs beyond those of a `Database` and a `Guard`."""

from pathlib import Path

from loopguard._database import Database
from loopguard._flow import NoticeOptions, notices
from loopguard._guard import Guard, log
from loopguard._model.facts import PairFacts, printable
from loopguard._model.findings import Finding
from loopguard._model.message import Message, key_of
from loopguard._model.state import Delivery, Suppression
from loopguard._model.time import DAY, now_ms
from loopguard._store import clock, history, outbox, queries
from loopguard._store.outbox import StoredNotice
from loopguard._store.reader import read
from loopguard._store.write_connection import WriteConnection

__all__ = ["GatewayDatabase", "GatewayGuard", "StoredNotice"]

_LOCK_TIMEOUT = 2  # seconds; well inside the plugin's wait for a verdict
_POLL_TIMEOUT = 0.1  # seconds; for what is asked every second, and can as well be asked the next time
_BACKSTOP = "The bot {who} has used up the budget of OpenClaw's own guard too, with {messages}"


class GatewayDatabase(Database):
    """For `loopguard openclaw status`. Like all reports, these never write."""

    def reporting(self) -> list[queries.Reporting]:
        return read(self.path, self.timeout, queries.reporting)

    def undelivered_notices(self) -> list[StoredNotice]:
        """Those of the last week."""
        return read(self.path, self.timeout, lambda db: outbox.failed_since(db, now_ms() - 7 * DAY))

    def latest_delivery_error(self) -> str | None:
        return read(self.path, self.timeout, outbox.waiting_error)


class GatewayGuard(Guard):
    """Its notices are queued in the database, until the plugin has sent them to the owner."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, timeout=_LOCK_TIMEOUT)
        self._for_the_owner = self._logged._replace(delivery="queued", currency="$")

    def queued_notices(self) -> list[StoredNotice]:
        """Oldest first. Those that a release or a person has since dealt with are dropped."""

        def work(db: WriteConnection) -> list[StoredNotice]:
            notices.summarise(db, now_ms(), self._for_the_owner)
            if not (queued := outbox.unsent(db, "queued")):
                return []
            is_true = outbox.still_true(db.connection, [each.id for each in queued])
            outbox.set_delivery(db, (each.id for each in queued if each.id not in is_true), "dropped")
            return [each for each in queued if each.id in is_true]

        return self._writer.run(work, timeout=_POLL_TIMEOUT)

    def set_delivery(self, ids: list[int], delivery: Delivery, error: str | None = None) -> None:
        self._writer.run(lambda db: outbox.set_delivery(db, ids, delivery, error))

    def notice(self, number: int) -> StoredNotice | None:
        return self._writer.run(lambda db: outbox.by_id(db.connection, number), end=None)

    def delivered_notices(self, most: int) -> list[StoredNotice]:
        """Newest first."""
        return self._writer.run(lambda db: outbox.latest(db.connection, "delivered", most), end=None)

    def note_withheld_result(self, facts: PairFacts, child_session: str) -> None:
        """Tell the owner that the run which would have taken a sub-agent's result was vetoed."""
        name = printable(child_session).replace("{", "{{").replace("}", "}}")
        words = f"The result of the sub-agent in session {name} was not given to its parent"
        self._tell(facts, Finding("withheld", None, "conversation", "tell", words, 1, stage=child_session))

    def begin_backstop(self, facts: PairFacts, until_ms: int, budget: int) -> None:
        """Note that OpenClaw's own guard will begin a cooldown if this bot goes on."""
        self._tell(
            facts, Finding("backstop", None, "bot_in_conversation", "tell", _BACKSTOP, budget), until_ms
        )

    def end_backstops(self, facts: PairFacts | None = None) -> None:
        """Note that OpenClaw's own cooldown is over, for this message's pair or else for all."""
        now = now_ms()
        self._writer.run(lambda db: history.end_backstops(db, now, key_of(facts, now) if facts else None))

    def _notice_options(self) -> NoticeOptions:
        return self._for_the_owner

    def _tell(self, facts: PairFacts, finding: Finding, until_ms: int | None = None) -> None:
        """Raise a notice of something that only the host can see. Reports show it until `until_ms`."""

        def work(db: WriteConnection) -> StoredNotice | None:
            clock.follow(db, now := now_ms())
            message = Message.of(facts, self._settings_for(facts), "bot", now, db.fingerprint_key)
            shown = None if until_ms is None else Suppression(finding.kind, finding.reason, now, until_ms)
            return notices.record_finding(db, message.key, message, finding, shown, self._for_the_owner)

        if stored := self._writer.run(work):
            log.warning("%s", stored.notice.text)
