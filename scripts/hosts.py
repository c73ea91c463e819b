"""What `protect` adds to a message and its answer in each library. Run it as `scripts/bench hosts`.

The recipes' bots run against the mocks, with and without their guard, and the process's CPU time is compared.
"""

import itertools
import logging
import statistics
import sys
import tempfile
import threading
import time
from types import SimpleNamespace

import pytest

from loopguard import Config, Guard
from tests.integrations import bots

MESSAGES, ROUNDS = 100, 3
UNLIMITED = {"botIds": ["@bot:mock.test"], "maxEventsPerWindow": 10**6, "runaway": {"maxTurns": 10**6}}


def cpu_for_a_turn(kind, protected):
    numbers, answered = itertools.count(), threading.Semaphore(0)

    def think(text):
        answered.release()
        return f"Thought {next(numbers)}"

    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.chdir(folder)
        patch.setitem(sys.modules, "mybot", SimpleNamespace(think=think))
        if not protected:
            patch.setattr(Guard, "protect", lambda guard, app: app)
        bot = kind(patch)
        bot.guard.config = Config(UNLIMITED)
        for count in (10, MESSAGES):
            start = time.process_time()
            for number in range(count):
                bot.platform.says("bot", f"Item {number}")
                answered.acquire()
        spent = time.process_time() - start
        time.sleep(0.3)  # for the last answer to be posted
        bot.close()
    return spent / MESSAGES


if __name__ == "__main__":
    logging.disable()
    print("| Library | CPU for a turn, ms: without | With `protect` |\n|---|---|---|")
    for kind in (bots.Bolt, bots.AsyncBolt, bots.Discord, bots.Telegram, bots.Aiogram, bots.Nio):
        runs = [[cpu_for_a_turn(kind, each) for each in (False, True)] for _ in range(ROUNDS)]
        without, protected = (statistics.median(each) * 1e3 for each in zip(*runs, strict=True))
        print(
            f"| {kind.recipe}{', async' * (kind is bots.AsyncBolt)} | {without:.1f} | {protected:.1f} |",
            flush=True,
        )
