"""Ten million messages over pairs that come and go, some answered, on a clock that runs for 50 days.

Run it as `scripts/bench soak [EVENTS]`. Memory, file size and time should level off: pairs after a day, and
the history after 30.
"""

import logging
import random
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

from loopguard import Guard, PairFacts

DAYS, STEPS = 50, 10
ACTIVE, EVENTS_A_PAIR = 1000, 25


def main(path, events):
    pick, now, spent, worst = random.Random(0), 1_780_000_000.0, 0.0, 0.0
    print("| Events | Day | Files, MB | Peak memory, MB | Mean decision, us | Slowest, ms |")
    print("|---|---|---|---|---|---|")
    with mock.patch("time.time", lambda: now), Guard(path) as guard:
        for number in range(1, events + 1):
            now += DAYS * 86400 / events
            # In every 10,000 events one pair has a burst, and trips.
            pair = (
                -(number // 10_000)
                if number % 10_000 < 30
                else number // EVENTS_A_PAIR + pick.randrange(ACTIVE)
            )
            ids = {"conversation_id": pair, "sender_id": f"B{pair}", "receiver_id": "us", "event_id": number}
            facts = PairFacts(channel="slack", text="hello", **ids)
            start = time.perf_counter()
            is_answered = guard.check(facts) and number % 250 == 0
            took = time.perf_counter() - start
            spent, worst = spent + took, max(worst, took)
            if is_answered:
                guard.check(
                    replace(facts, sender_id="us", event_id=None, reply_to=number, text="hello to you")
                )
            if number % (events // STEPS) == 0:
                size = sum(file.stat().st_size for file in path.parent.iterdir()) / 1e6
                memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
                day = number * DAYS // events
                times = f"{spent / (events // STEPS) * 1e6:.0f} | {worst * 1e3:.0f}"
                print(f"| {number:,} | {day} | {size:.1f} | {memory:.0f} | {times} |", flush=True)
                spent = worst = 0.0


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch, "soak.db"), int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
