"""What the benchmarks share: traffic, and timing a call."""

import asyncio
import gc
import itertools
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from loopguard import PairFacts

BATCH = 4000
START = 1_780_000_000_000
US = "B000000SELF"
TEXT = "I rebased the branch and the cache test passes now. Could you look at the index change in step {}?"
LOOPGUARD = Path(sys.executable).with_name("loopguard")


def traffic(pairs, gap_ms, rooms=None, replies=False):
    """Endless facts: every pair once in each `gap_ms`, in a shuffled order."""
    order = list(range(pairs))
    random.Random(0).shuffle(order)
    for number in itertools.count():
        pair, event_id = order[number % pairs], f"{START + number}.000100"
        common = {
            "channel": "slack",
            "conversation_id": f"C{pair % (rooms or pairs):09}",
            "receiver_id": US,
            "timestamp_ms": START + number * gap_ms // pairs,
            "text": TEXT.format(number),
        }
        yield PairFacts(sender_id=f"B{pair:09}", event_id=event_id, **common)
        if replies:
            yield PairFacts(sender_id=US, event_id=f"{event_id}r", reply_to=event_id, **common)


def after_a_reply(messages):
    """The same traffic on an account that has reported a reply, so that the runaway rules are at work."""
    yield PairFacts(channel="slack", conversation_id="elsewhere", sender_id=US, receiver_id=US)
    yield from messages


def exchanges(conversations):
    """Endless answered exchanges, 10 seconds a hop. Each of `conversations` is a list of texts."""
    serial = itertools.count()
    for room, texts in enumerate(itertools.cycle(conversations)):
        place = {"channel": "slack", "account_id": room % 20, "conversation_id": room, "receiver_id": US}
        for position, text in enumerate(texts):
            number = next(serial)
            who = {"sender_id": US, "reply_to": number - 1} if position % 2 else {"sender_id": f"B{room}"}
            yield PairFacts(event_id=number, timestamp_ms=START + number * 10_000, text=text, **place, **who)


class Row:
    """One measure. Each `round` times a batch of calls; its cost is the median of the rounds' means."""

    def __init__(self, name, call, inputs, warm=0, expect=None, batch=BATCH):
        self.name, self.call, self.inputs, self.expect, self.batch = name, call, inputs, expect, batch
        self.means, self.each = [], []
        for item in itertools.islice(inputs, warm):
            call(item)

    def round(self):
        batch = list(itertools.islice(self.inputs, self.batch))
        # A full collection walks the benchmark's own millions of samples, and would show as a slow decision.
        gc.freeze()
        stamps, results = self.run(batch)
        assert self.expect is None or all(map(self.expect, results)), self.name
        self.means.append((stamps[-1] - stamps[0]) / len(batch))
        self.each += [after - before for before, after in itertools.pairwise(stamps)]

    def run(self, batch):
        call, clock, results = self.call, time.perf_counter, []
        stamps = [clock()]
        for item in batch:
            results.append(call(item))
            stamps.append(clock())
        return stamps, results

    @property
    def cost(self):
        return statistics.median(self.means)


class Awaited(Row):
    def run(self, batch):
        async def calls():
            stamps, results = [time.perf_counter()], []
            for item in batch:
                results.append(await self.call(item))
                stamps.append(time.perf_counter())
            return stamps, results

        return asyncio.run(calls())


def timed(command, **streams):
    start = time.perf_counter()
    subprocess.run(command, check=True, **streams)
    return time.perf_counter() - start
