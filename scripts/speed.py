"""The cost of a decision, beside its peers and the floor. All rows take turns, so they share the noise."""

import asyncio
import compileall
import itertools
import json
import logging
import os
import platform
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import limits
from pyrate_limiter import Rate, RateItem, SQLiteBucket

from loopguard import Guard, PairFacts

ROUNDS, BATCH, WARM = 9, 4000, 20_000
START = 1_780_000_000_000
OFF = {"runaway": {"mode": "off"}}
TEXT = "I rebased the branch and the cache test passes now. Could you look at the index change in step {}?"
LOOPGUARD = Path(sys.executable).with_name("loopguard")


def traffic(pairs, gap_ms, rooms=None, replies=False):
    """Endless facts: every pair once in each `gap_ms`, in a shuffled order."""
    order = list(range(pairs))
    random.Random(0).shuffle(order)
    for number in itertools.count():
        pair = order[number % pairs]
        common = {
            "channel": "slack",
            "conversation_id": f"C{pair % (rooms or pairs):09}",
            "receiver_id": "B000000SELF",
            "timestamp_ms": START + number * gap_ms // pairs,
            "text": TEXT.format(chr(97 + number % 23) * (number % 7)),
        }
        yield PairFacts(sender_id=f"B{pair:09}", event_id=f"{START + number}.000100", **common)
        if replies:
            yield PairFacts(sender_id="B000000SELF", event_id=f"{START + number}.000200", **common)


class Row:
    def __init__(self, name, call, inputs, warm=0, expect=None):
        self.name, self.call, self.inputs, self.expect = name, call, inputs, expect
        self.means, self.each = [], []
        for item in itertools.islice(inputs, warm):
            call(item)

    def round(self):
        batch = list(itertools.islice(self.inputs, BATCH))
        call, clock, stamps, results = self.call, time.perf_counter, [], []
        start = clock()
        for item in batch:
            results.append(call(item))
            stamps.append(clock())
        assert self.expect is None or all(map(self.expect, results)), self.name
        self.means.append((stamps[-1] - start) / BATCH)
        self.each += [after - before for before, after in zip([start, *stamps], stamps, strict=False)]

    @property
    def cost(self):
        return statistics.median(self.means)


class Stream(Row):
    """`loopguard check` on Slack payloads, from a file to a file, less its start-up."""

    def __init__(self, name, folder):
        super().__init__(name, None, traffic(1000, 5000))
        self.folder = folder
        native = ["--from", "slack", "--self-id", "BSELF"]
        self.command = [LOOPGUARD, "check", "--db", folder / "stream.db", *native]
        self.time(WARM)

    def time(self, count):
        with (self.folder / "in").open("w") as file:
            for facts in itertools.islice(self.inputs, count):
                print(json.dumps(slack_payload(facts)), file=file)
        with (self.folder / "out").open("w") as out:
            return timed([*self.command, self.folder / "in"], stdout=out)

    def round(self):
        self.means.append((self.time(5 * BATCH) - self.time(0)) / (5 * BATCH))


class Awaited(Row):
    def round(self):
        async def run(batch):
            start = time.perf_counter()
            for item in batch:
                await self.call(item)
            self.means.append((time.perf_counter() - start) / BATCH)

        asyncio.run(run(list(itertools.islice(self.inputs, BATCH))))


def plugin(folder):
    """A request to the plugin's child and its answer, over the same pipes that the gateway uses."""
    (config := folder / "plugin.json").write_text("{}")
    command = [sys.executable, "-m", "loopguard.openclaw.child", folder, folder / "plugin.db", config]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1, text=True)
    child.stdout.readline()

    def request(facts):
        where = {"OriginatingChannel": "slack", "OriginatingTo": f"channel:{facts.conversation_id}"}
        who = {"ChatId": facts.conversation_id, "SenderId": facts.sender_id, "SenderIsBot": True}
        what = {"MessageSid": facts.event_id, "Timestamp": facts.timestamp_ms, "RawBody": facts.text}
        return json.dumps({"type": "message", "id": 1} | where | who | what) + "\n"

    def ask(line):
        child.stdin.write(line)
        return child.stdout.readline()

    return ask, map(request, traffic(1000, 5000)), WARM, lambda answer: '"veto": null' in answer


def slack_payload(facts):
    stamp = f"{facts.timestamp_ms / 1000:.6f}"
    event = {"type": "message", "channel": facts.conversation_id, "channel_type": "channel", "user": "U1"}
    event |= {"bot_id": facts.sender_id, "app_id": "A1", "text": facts.text, "ts": stamp, "event_ts": stamp}
    return {"type": "event_callback", "team_id": "T1", "event_id": facts.event_id, "event": event}


def timed(command, **streams):
    start = time.perf_counter()
    subprocess.run(command, check=True, **streams)
    return time.perf_counter() - start


def peers(folder):
    floor = sqlite3.connect(folder / "floor.db", isolation_level=None)
    floor.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t(v)")

    def bucket(name, locked, step_ms):
        """One bucket, its best case. Rows are leaked as its Limiter would, so it stays small."""
        store = SQLiteBucket.init_from_file(
            [Rate(20, 60_000)], db_path=str(folder / name), use_file_lock=locked
        )
        store.conn.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")

        def items():
            for number in itertools.count():
                if number % BATCH == 0:
                    store.leak(START + number * step_ms)
                yield RateItem("pair", START + number * step_ms)

        return store.put, items()

    memory = limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage())
    rate = limits.parse("1000/minute")
    keys = map(str, itertools.cycle(range(1000)))
    return [
        Row(
            "floor: one bare WAL commit",
            lambda v: floor.execute("INSERT INTO t VALUES(?)", (v,)),
            itertools.count(),
        ),
        Row("peer: pyrate-limiter, file lock, admit", *bucket("admit.db", True, 5000), expect=bool),
        Row("peer: pyrate-limiter, file lock, refusal", *bucket("refuse.db", True, 0), 20, lambda ok: not ok),
        Row("pyrate-limiter, WAL with no lock, admit", *bucket("unlocked.db", False, 5000), expect=bool),
        Row("limits, in memory, admit", lambda key: memory.hit(rate, key), keys, expect=bool),
    ]


def ours(folder):
    serial = itertools.count()

    def guard(block):
        return Guard(folder / f"{next(serial)}.db", {"channels": {"defaults": {"botLoopProtection": block}}})

    def row(name, block, inputs, warm=WARM, suppressed=False):
        return Row(name, guard(block).check, inputs, warm, lambda decision: decision.suppressed == suppressed)

    def stopped():
        block = {"runaway": {"mode": "enforce", "maxTurns": 1}}
        turns = itertools.islice(traffic(1000, 5000, replies=True), 4000)
        return block, itertools.chain(turns, itertools.islice(traffic(1000, 5000), 2000, None))

    def warmed(method):
        ready, inputs = guard({}), traffic(1000, 5000)
        for facts in itertools.islice(inputs, WARM):
            ready.check(facts)
        return getattr(ready, method), inputs

    large = {"maxEventsPerWindow": 2000}
    return [
        row("admitted, 1,000 pairs, runaway off", OFF, traffic(1000, 5000)),
        row("admitted, 1,000 pairs", {}, traffic(1000, 5000)),
        row("admitted, 1,000 pairs in one conversation", {}, traffic(1000, 5000, rooms=1)),
        row("admitted and answered (each of the two calls)", {}, traffic(1000, 200_000, replies=True)),
        row("suppressed", {}, traffic(1000, 500), 22_000, suppressed=True),
        row("suppressed, runaway off", OFF, traffic(1000, 500), 22_000, suppressed=True),
        row("suppressed by an enforced runaway stop", *stopped(), suppressed=True),
        row("admitted, 100,000 pairs", {}, traffic(100_000, 5000), 1_200_000),
        row("admitted, 10 pairs, budget 20, 95% used", {}, traffic(10, 3200)),
        row("admitted, 10 pairs, budget 2,000, 95% used", large, traffic(10, 32), 30_000),
        Stream("`check` stream, Slack payloads, 1,000 pairs", folder),
        Row("`peek`", *warmed("peek")),
        Awaited("`acheck`", *warmed("acheck")),
        Row("the plugin's child, there and back", *plugin(folder)),
    ]


def start_up(folder):
    line = '{"channel":"slack","conversationId":"C1","senderId":"B7","receiverId":"B1"}'
    db = ["--db", folder / "small.db"]
    commands = {
        "import sqlalchemy and click": [sys.executable, "-c", "import sqlalchemy, click"],
        "one `check`": [LOOPGUARD, "check", *db],
        "`db inspect`": [LOOPGUARD, "db", "inspect", *db],
        "`--help`": [LOOPGUARD, "--help"],
    }
    times = {name: [] for name in commands}
    for _ in range(15):
        for name, command in commands.items():
            times[name].append(timed(command, input=line.encode(), capture_output=True))
    base = statistics.median(times["import sqlalchemy and click"])
    print("\n| Command | ms | Against the import |\n|---|---|---|")
    for name, values in times.items():
        print(f"| {name} | {statistics.median(values) * 1e3:.0f} | {statistics.median(values) / base:.2f}x |")


def main():
    logging.disable()
    compileall.compile_dir("loopguard", quiet=1)  # as installing does
    print("Filling the databases; this takes a few minutes.", file=sys.stderr)
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {os.cpu_count()} cores\n")
    with tempfile.TemporaryDirectory() as name:
        os.environ["OPENCLAW_STATE_DIR"] = name  # so that the commands find no config
        rows = peers(Path(name)) + ours(Path(name))
        for _ in range(ROUNDS):
            for row in rows:
                row.round()
        floor, admit, refusal = rows[:3]
        print("| Measure | us | Rate against the peer | Cost against the floor | p99.9, ms | Worst, ms |")
        print("|---|---|---|---|---|---|")
        for row in rows:
            peer = refusal if row is refusal or row.name.startswith("suppressed") else admit
            each = sorted(row.each)
            tail = f"{each[int(len(each) * 0.999)] * 1e3:.1f} | {each[-1] * 1e3:.1f}" if each else " | "
            ratios = f"{peer.cost / row.cost:.1f}x | {row.cost / floor.cost:.1f}x"
            print(f"| {row.name} | {row.cost * 1e6:.0f} | {ratios} | {tail} |")
        start_up(Path(name))


if __name__ == "__main__":
    main()
