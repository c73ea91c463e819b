"""Time and peak memory of the commands on large inputs. Run it as `scripts/bench scale`."""

import itertools
import json
import logging
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from loopguard import Guard, PairFacts
from loopguard.openclaw.folder import plugin_digest
from scripts.timing import LOOPGUARD, START, US, timed, traffic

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


def clock(name, call):
    start = time.perf_counter()
    call()
    print(f"| {name} | {time.perf_counter() - start:.4f} | |", flush=True)


def reports(folder):
    with Guard(db := folder / "pairs.db", {"runaway": {"maxTurnsPerDay": 10**6}}) as guard:
        for facts in itertools.islice(traffic(100_000, 5000, replies=True), 200_000):
            guard.check(replace(facts, timestamp_ms=None))
    for report in ("inspect", "usage"):
        measure(f"`db {report}`, 100,000 pairs with a turn each", "db", report, "--db", db)


def migrations(folder):
    """Each older schema's fixture, with one conversation's rows copied again and again."""
    for schema, tables in (("0001", ["pairs"]), ("0002", ["pairs", "inbox"])):
        db = shutil.copy(Path(__file__).parent.parent / f"tests/data/schema-{schema}.db", folder)
        with closing(sqlite3.connect(db)) as connection, connection:
            for table in tables:
                copy_conversation(connection, table, "looping", 20_000)
        measure(f"`db upgrade` from schema {schema}, 20,000 busy pairs", "db", "upgrade", "--db", db)


def copy_conversation(connection, table, conversation, copies):
    columns = [name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})")]
    values = ", ".join({"id": "NULL", "conversation": "?"}.get(name, name) for name in columns)
    connection.executemany(
        f"INSERT INTO {table} SELECT {values} FROM {table} WHERE conversation = ? LIMIT 1",
        ((f"C{number}", conversation) for number in range(copies)),
    )


def crowded_room(folder):
    word = PairFacts(
        channel="slack", conversation_id="C000000000", sender_id="U1", receiver_id=US, sender_is_bot=False
    )
    with Guard(folder / "room.db", {"runaway": {"maxTurns": 10**4, "maxTurnsPerDay": 10**6}}) as guard:
        guard.check(word)
        for facts in itertools.islice(traffic(10_000, 5000, rooms=1, replies=True), 20_000):
            guard.check(replace(facts, timestamp_ms=None))
        clock("a person's word in a room of 10,000 bots, each with a turn", lambda: guard.check(word))
        clock("the next word there", lambda: guard.check(word))
    with Guard(folder / "notice.db", {"maxEventsPerWindow": 1}) as guard:
        for room in "aab":
            guard.check(bot := replace(word, conversation_id=room, sender_is_bot=True))
        clock("a trip with its notice, synced to disk", lambda: guard.check(bot))


def replays(folder):
    (config := folder / "config.json").write_text("{}")
    with (folder / "lines").open("w") as file:
        for n in range(1_000_000):
            line = {
                "channel": "slack",
                "conversationId": f"C{n * 7919 % 1000}",
                "senderId": "B7",
                "eventId": n,
            }
            line |= {"receiverId": "B1", "timestampMs": START + 4 * n, "text": f"Step {n} is done"}
            print(json.dumps(line), file=file)
    measure("`replay`, 1,000,000 lines, 1,000 pairs", "replay", folder / "lines", "--config", config)


def configs(folder):
    entries = {f"C{n:09}": {"botLoopProtection": {"maxEventsPerWindow": n + 1}} for n in range(1000)}
    text = json.dumps({"channels": {"slack": {"channels": entries}}}, indent=2)
    for kind, start in (("plain JSON", ""), ("JSON5", "// A comment\n")):
        (config := folder / "config.json").write_text(start + text)
        measure(f"`config check`, 1,000 rooms in {kind}", "config", "check", "--config", config)


def idle_child(folder):
    """Sixty pings, which the plugin sends one a second."""
    (config := folder / "idle.json").write_text("{}")
    command = [
        sys.executable,
        "-m",
        "loopguard.openclaw.child",
        folder,
        folder / "room.db",
        config,
        plugin_digest(),
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
    ) as child:
        spent = []
        for _ in range(2):
            for _ in range(60):
                child.stdin.write(b'{"type": "ping"}\n')
                child.stdout.readline()
                time.sleep(0.02)
            spent.append(int(Path(f"/proc/{child.pid}/schedstat").read_text().split()[0]) / 1e9)
        pages = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
    megabytes = pages * os.sysconf("SC_PAGE_SIZE") / 1e6
    print(f"| the plugin's child, CPU in an idle minute | {spent[1] - spent[0]:.3f} | {megabytes:.0f} |")


def main(folder):
    print("| What | Seconds | Peak MB |\n|---|---|---|")
    for part in (reports, migrations, crowded_room, configs, idle_child, replays):
        part(folder)


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
