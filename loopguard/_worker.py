"""The thread that `acheck` runs its checks in, one after another.

A `ThreadPoolExecutor` would do, but with its two futures for each call it costs as much again as a check.
"""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]


class Worker:
    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._queues: dict[int, SimpleQueue[_Job | None]] = {}  # by process id: no thread survives a fork

    def submit(self, call: Callable[[], T], loop: asyncio.AbstractEventLoop) -> "asyncio.Future[T]":
        """The call is made even if its future is cancelled, so that what happened is always recorded."""
        if (queue := self._queues.get(os.getpid())) is None:
            new: SimpleQueue[_Job | None] = SimpleQueue()
            if (queue := self._queues.setdefault(os.getpid(), new)) is new:
                self._thread = threading.Thread(target=_serve, args=(queue,), name="loopguard", daemon=True)
                self._thread.start()
                weakref.finalize(self, queue.put, None)
        future = loop.create_future()
        queue.put((call, future))
        return future

    def stop(self, timeout: float) -> None:
        """Wait for the calls that are queued, so that no reply goes unrecorded."""
        if queue := self._queues.pop(os.getpid(), None):
            queue.put(None)
            if self._thread:
                self._thread.join(timeout)


def _serve(queue: "SimpleQueue[_Job | None]") -> None:
    while job := queue.get():
        _run(*job)
        del job  # or the last call would keep its guard alive


def _run(call: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
    settle: Callable[[Any], None]
    try:
        settle, value = future.set_result, call()
    except Exception as error:
        settle, value = future.set_exception, error
    with suppress(RuntimeError):  # the event loop has been closed
        future.get_loop().call_soon_threadsafe(lambda: None if future.done() else settle(value))
