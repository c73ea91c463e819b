"""Handing notices to the log and to `on_notice`, so that a crash loses none.

A notice is committed as `pending`, and becomes `delivered` when the callback has returned. All that time, its
guard holds a shared lock on a `-notices` file beside the database, which the system lets go of if the process
dies. So a guard that finds pending notices while nobody holds that lock knows that they were left behind, and
delivers them. A callback that is merely slow is never taken for a dead one.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import BinaryIO, NamedTuple

from loopguard._model.decisions import Notice
from loopguard._model.errors import StoreError
from loopguard._store import outbox, posix
from loopguard._store.connections import beside
from loopguard._store.outbox import StoredNotice
from loopguard._store.write_connection import WriteConnection
from loopguard._store.writer import Writer

log = logging.getLogger("loopguard")
Callback = Callable[[Notice], object]


class Claim(NamedTuple):
    """Pending notices that this guard has undertaken to deliver."""

    notices: list[StoredNotice]
    lock: BinaryIO

    def let_go(self) -> None:
        with self.lock:
            posix.unshare(self.lock.fileno())


class Dispatcher:
    def __init__(self, writer: Writer, timeout: float) -> None:
        self._writer, self._timeout = writer, timeout
        self._unconfirmed: list[Claim] = []  # delivered, but the database could not be told so yet

    def claim(self, db: WriteConnection, new: list[StoredNotice], with_abandoned: bool) -> Claim | None:
        """Call it inside the transaction that made the `new` notices, so that they are never unclaimed."""
        pending = outbox.unsent(db, "pending") if with_abandoned else new
        if not pending:
            return None
        lock = posix.open_beside(beside(self._writer.path, "-notices"), self._writer.path)
        is_alone = with_abandoned and posix.is_last_to_share(lock.fileno())
        posix.share(lock.fileno())
        return Claim(pending if is_alone else new, lock)

    def send(self, claim: Claim, callback: Callback, loop: asyncio.AbstractEventLoop | None) -> None:
        """Call it after the commit, outside every lock. A coroutine is run on `loop`, if there is one."""
        try:
            results = [_call(callback, each.notice) for each in claim.notices]
        except BaseException:
            claim.let_go()
            raise
        if not (waiting := [each for each in results if inspect.isawaitable(each)]):
            self._confirm(claim)
        elif loop := loop or running_loop():
            asyncio.run_coroutine_threadsafe(self._finish(claim, waiting), loop)
        else:
            asyncio.run(self._finish(claim, waiting))

    def confirm_again(self) -> None:
        for _ in range(len(self._unconfirmed)):
            with suppress(IndexError):  # another thread has taken it
                self._confirm(self._unconfirmed.pop(0))

    async def _finish(self, claim: Claim, waiting: list[Awaitable[object]]) -> None:
        try:
            for each in waiting:
                try:
                    await each
                except Exception:
                    log.exception("on_notice failed.")
        except BaseException:  # cancelled, so the notices stay pending for the next guard
            claim.let_go()
            raise
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self._confirm, claim))

    def _confirm(self, claim: Claim) -> None:
        def confirm(db: WriteConnection) -> None:
            outbox.set_delivery(db, (each.id for each in claim.notices), "delivered")

        try:
            if self._writer.is_closed:  # the guard was closed while the callback ran
                with closing(Writer(self._writer.path, self._timeout)) as writer:
                    writer.run(confirm)
            else:
                self._writer.run(confirm)
        except StoreError:
            self._unconfirmed.append(claim)  # with its lock still held, so that no other guard repeats it
        else:
            claim.let_go()


def _call(callback: Callback, notice: Notice) -> object:
    try:
        return callback(notice)
    except Exception:
        log.exception("on_notice failed.")
        return None


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
