"""Simulates a day of runaway and of wanted traffic. Run it as `scripts/bench loops [SEEDS]`."""

import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scripts.cases import RUNAWAYS, WANTED, replies_to_runaway
from scripts.chat import Chat

SEEDS = int(sys.argv[1]) if sys.argv[1:] else 8


def play(case, seed, reply_to=True, config=None):
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        return Chat(Path(folder, "a.db"), seed, reply_to, config).run(case)


def span(values):
    low, high = min(values := list(values)), max(values)
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def runaway_row(name):
    start, _, _, config = RUNAWAYS[name]
    named, unnamed = ([play(start, seed, each, config) for seed in range(SEEDS)] for each in (True, False))
    replies = [span(map(replies_to_runaway, chats)) for chats in (named, unnamed)]
    return f"| {name} | {' | '.join(replies)} | {span(len(chat.notices) for chat in named + unnamed)} |"


def wanted_row(name):
    chats = [play(WANTED[name], seed, reply_to) for seed in range(SEEDS) for reply_to in (True, False)]
    counts = [(chat.replies.total(), chat.suppressed.total(), len(chat.notices)) for chat in chats]
    return f"| {name} | {' | '.join(map(span, zip(*counts, strict=True)))} |"


if __name__ == "__main__":
    alone = play(RUNAWAYS["two bots, 6 s a hop"].start, 0, config={"runaway": {"mode": "off"}})
    print(f"Two bots at 6 s a hop, under the pair budget alone: {alone.replies.total():,} replies.\n")
    with ProcessPoolExecutor() as pool:
        print("| Runaway | Our replies | Without `reply_to` | Notices |\n|---|---|---|---|")
        print(*pool.map(runaway_row, RUNAWAYS), sep="\n")
        print("\n| Wanted | Our replies | Suppressed | Notices |\n|---|---|---|---|")
        print(*pool.map(wanted_row, WANTED), sep="\n")
