"""Plays recorded conversations between models. Run it as `scripts/bench transcripts FILE.jsonl.gz`.

Each line has `kind` (loop or wanted) and `turns`, a list of `speaker` and `text`. A conversation is played
from the seat of each of its two busiest speakers, at 10 seconds a hop, with our replies reported.
"""

import gzip
import json
import sys
from collections import Counter

from loopguard import PairFacts, Replay

START_MS, HOP_MS = 1_780_000_000_000, 10_000


def conversations(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def play(turns, us):
    """Returns whether anything was suppressed, whether anything was told, and how often we spoke."""
    with Replay() as replay:
        for number, turn in enumerate(turns):
            ids = {
                "conversation_id": "room",
                "sender_id": turn["speaker"],
                "receiver_id": us,
                "event_id": number,
            }
            when = START_MS + number * HOP_MS
            replay.add(PairFacts(channel="chat", timestamp_ms=when, text=turn["text"], **ids))
        return (
            replay.totals.suppressed > 0,
            bool(replay.notices),
            sum(each["speaker"] == us for each in turns),
        )


def main(path):
    plays = {"loop": [], "wanted": []}
    for each in conversations(path):
        for us, _ in Counter(turn["speaker"] for turn in each["turns"]).most_common(2):
            plays[each["kind"]].append(play(each["turns"], us))
    rows = {
        "wanted plays with a message suppressed": [cut for cut, _, _ in plays["wanted"]],
        "wanted plays under 45 turns with a notice": [
            told for _, told, turns in plays["wanted"] if turns < 45
        ],
        "loop plays told before they end": [told for _, told, _ in plays["loop"]],
    }
    print("| Measure | Plays | Share |\n|---|---|---|")
    for name, flags in rows.items():
        print(f"| {name} | {sum(flags)} of {len(flags)} | {sum(flags) / len(flags):.1%} |")


if __name__ == "__main__":
    main(sys.argv[1])
