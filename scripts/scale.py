"""Time and peak memory of the commands on large inputs. Run it as `scripts/bench scale`."""

import itertools
import json
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

from loopguard import Guard
from scripts.speed import LOOPGUARD, START, timed, traffic

# A small process starts the command, since a child's peak memory begins at its parent's.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def measure(name, *arguments):
    with tempfile.NamedTemporaryFile("r") as peak:
        seconds = timed(
            [sys.executable, "-c", PEAK, peak.name, LOOPGUARD, *arguments], stdin=subprocess.DEVNULL
        )
        print(f"| {name} | {seconds:.2f} | {int(peak.read()) / 1000:.0f} |", flush=True)


def main(folder):
    print("| Command | Seconds | Peak MB |\n|---|---|---|")
    for pairs in (10_000, 100_000):
        with Guard(db := folder / f"{pairs}.db") as guard:
            for facts in itertools.islice(traffic(pairs, 5000), 3 * pairs):
                guard.check(facts)
        for flags in ([], ["--json"]):
            measure(
                f"`{' '.join(['db inspect', *flags])}`, {pairs:,} pairs", "db", "inspect", "--db", db, *flags
            )

    (config := folder / "config.json").write_text("{}")
    for lines, pairs in ((100_000, 1000), (1_000_000, 1000), (1_000_000, 1_000_000)):
        with (folder / "lines").open("w") as file:
            for n in range(lines):
                line = {"channel": "slack", "conversationId": f"C{n * 7919 % pairs}", "senderId": "B7"}
                line |= {
                    "receiverId": "B1",
                    "eventId": n,
                    "timestampMs": START + 4 * n,
                    "text": f"Step {n} is done",
                }
                print(json.dumps(line), file=file)
        measure(f"`replay`, {lines:,} lines, {pairs:,} pairs", "replay", folder / "lines", "--config", config)

    for rooms in (1000, 10_000):
        entries = {f"C{n:09}": {"botLoopProtection": {"maxEventsPerWindow": n + 1}} for n in range(rooms)}
        config.write_text(json.dumps({"channels": {"slack": {"channels": entries}}}, indent=2))
        measure(
            f"`config explain`, {rooms:,} rooms",
            "config",
            "explain",
            "--channel",
            "slack",
            "--config",
            config,
        )


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
