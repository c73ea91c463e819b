"""The cost of a decision, beside its peer and the floor. All rows take turns, so they share the noise.

Run it as `scripts/bench speed [TRANSCRIPTS]`. That file, as for `transcripts.py`, gives real texts to time.
"""

import compileall
import itertools
import json
import logging
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from pyrate_limiter import Rate, RateItem, SQLiteBucket

from loopguard import Guard
from loopguard.openclaw.folder import plugin_digest
from scripts.timing import (
    BATCH,
    LOOPGUARD,
    START,
    TEXT,
    US,
    Awaited,
    Row,
    after_a_reply,
    exchanges,
    timed,
    traffic,
)
from scripts.transcripts import conversations

ROUNDS, WARM = 9, 20_000
OFF = {"runaway": {"mode": "off"}}


class Stream(Row):
    """`loopguard check` on Slack payloads, from a file to a file, less its start-up."""

    def __init__(self, name, folder):
        super().__init__(name, None, after_a_reply(traffic(1000, 5000)))
        self.folder = folder
        native = ["--from", "slack", "--self-id", US]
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


def plugin(folder):
    """A request to the plugin's child and its answer, over the same pipes that the gateway uses."""
    (config := folder / "plugin.json").write_text("{}")
    command = [sys.executable, "-m", "loopguard.openclaw.child", folder, folder / "plugin.db", config]
    command.append(plugin_digest())
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=1, text=True)
    child.stdout.readline()

    def request(facts):
        where = {"OriginatingChannel": "slack", "OriginatingTo": f"channel:{facts.conversation_id}"}
        who = {
            "SessionKey": facts.conversation_id,
            "ChatId": facts.conversation_id,
            "SenderId": facts.sender_id,
            "SenderIsBot": True,
        }
        what = {"MessageSid": facts.event_id, "Timestamp": facts.timestamp_ms, "RawBody": facts.text}
        return json.dumps({"type": "message", "id": 1} | where | who | what) + "\n"

    def ask(line):
        child.stdin.write(line)
        return child.stdout.readline()

    ask(request(next(traffic(1, 1))))
    with Guard(folder / "plugin.db") as guard:  # so that the account is one that reports replies
        guard.check(next(after_a_reply([])))
    return ask, map(request, traffic(1000, 5000)), WARM, lambda answer: '"veto":null' in answer


def slack_payload(facts):
    stamp = f"{(facts.timestamp_ms or START) / 1000:.6f}"
    event = {"type": "message", "channel": facts.conversation_id, "channel_type": "channel", "user": "U1"}
    event |= {"bot_id": facts.sender_id, "app_id": "A1", "text": facts.text, "ts": stamp, "event_ts": stamp}
    return {"type": "event_callback", "team_id": "T1", "event_id": facts.event_id, "event": event}


def peers(folder):
    floor = sqlite3.connect(folder / "floor.db", isolation_level=None)
    floor.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t(v)")

    def bucket(name, step_ms):
        """One bucket, its best case. Rows are leaked as its Limiter would, so it stays small."""
        store = SQLiteBucket.init_from_file(
            [Rate(20, 60_000)], db_path=str(folder / name), use_file_lock=True
        )
        store.conn.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")

        def items():
            for number in itertools.count():
                if number % BATCH == 0:
                    store.leak(START + number * step_ms)
                yield RateItem("pair", START + number * step_ms)

        return store.put, items()

    return [
        Row(
            "floor: one bare WAL commit",
            lambda v: floor.execute("INSERT INTO t VALUES(?)", (v,)),
            itertools.count(),
        ),
        Row("peer: pyrate-limiter, file lock, admit", *bucket("admit.db", 5000), expect=bool),
        Row("peer: pyrate-limiter, file lock, refusal", *bucket("refuse.db", 0), 20, lambda ok: not ok),
    ]


def ours(folder, texts):
    serial = itertools.count()

    def warmed(block, inputs, count=WARM):
        guard = Guard(folder / f"{next(serial)}.db", block)
        for facts in itertools.islice(inputs, count):
            guard.check(facts)
        return guard

    def row(name, inputs, warm=WARM, block=None, reason="within_budget"):
        check = warmed(block, inputs, warm).check
        return Row(name, check, inputs, expect=reason and (lambda decision: decision.reason == reason))

    def feeds(pairs=1000, gap_ms=5000, **more):
        return after_a_reply(traffic(pairs, gap_ms, **more))

    def then(first, rest):
        return itertools.chain(first, rest), len(first) + 2000

    answered = list(itertools.islice(traffic(1000, 5000, replies=True), 2000))
    later = itertools.islice(traffic(1000, 5000), 1000, None)
    an_hour_on = (replace(each, timestamp_ms=each.timestamp_ms + 3_600_000) for each in traffic(1000, 5000))
    stopping = {"runaway": {"maxTurns": 1, "stopSeconds": 10**6}}
    thrice = [replace(each, event_id=None) if each.sender_id == US else each for each in answered[:600]] * 3
    held, waiting = warmed(None, feeds()), feeds()
    held.hold(all=True)
    return [
        row("admitted, runaway off", traffic(1000, 5000), block=OFF),
        row("admitted, on an account that reports no replies", traffic(1000, 5000)),
        row("admitted, on one that does", feeds()),
        row("the same, 1,000 pairs in one conversation", feeds(rooms=1)),
        row("the same, 100,000 pairs", feeds(100_000), 600_000),
        row("the same, with 999 of the day's turns used", *then(answered[:1998], an_hour_on)),
        row("the same, budget 2,000, 95% used", feeds(10, 32), block={"maxEventsPerWindow": 2000}),
        row("each call in an answered exchange", exchanges(texts), reason=None),
        row("suppressed by a cooldown", feeds(gap_ms=500), 22_000, reason="cooldown"),
        row("suppressed by a stop", *then(answered, later), block=stopping, reason="runaway_turns"),
        Row("suppressed by a hold", held.check, traffic(1000, 5000)),
        row(
            "suppressed as a redelivery",
            *then(thrice, itertools.cycle(thrice[::2])),
            reason="runaway_redelivery",
        ),
        Awaited("`acheck`", warmed(None, waiting).acheck, waiting),
        Stream("`check` stream, Slack payloads", folder),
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
        texts = [[TEXT.format(number) for number in range(40)]]
        if sys.argv[1:]:
            texts = [[turn["text"] for turn in each["turns"]] for each in conversations(sys.argv[1])]
        rows = peers(Path(name)) + ours(Path(name), texts)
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
