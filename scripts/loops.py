"""Simulates three hours of runaway and of wanted traffic, and prints what gets through as Markdown.

Run it as `scripts/bench loops`. Each seed varies pace, jitter, our own delay and the texts.
"""

import heapq
import itertools
import logging
import random
import tempfile
from collections import Counter
from pathlib import Path

from loopguard import Guard, PairFacts

START = 1_780_000_000_000
HOURS = 3
END = HOURS * 3600
SEEDS = 30
ENFORCE = {"runaway": {"mode": "enforce"}}

VOCABULARIES = [
    text.split()
    for text in (
        "the patch test cache branch fails review index merge after before query timeout rename schema docs",
        "патч тест кэш ветка падает обзор индекс слияние после запрос схема ошибка проверка",
        "补丁 测试 缓存 分支 失败 审查 索引 合并 之后 查询 超时 模式 文档",
        "पैच परीक्षण कैश शाखा विफल समीक्षा सूची विलय बाद प्रश्न योजना",
    )
]
ACKNOWLEDGEMENTS = [
    ["thanks", "got it", "sounds good", "you're welcome", "will do", "standing by"],
    ["спасибо", "понял", "хорошо", "принято", "договорились"],
    ["谢谢", "收到", "好的", "明白了", "没问题"],
    ["ok", "", "noted"],
]


class Chat:
    """One conversation, as a host that reports people's messages and its own replies sees it."""

    def __init__(self, path, block, seed, reports=True):
        self.path, self.config = path, {"channels": {"defaults": {"botLoopProtection": block}}}
        self.guard = Guard(path, self.config)
        self.random = random.Random(seed)
        self.words = self.random.choice(VOCABULARIES)
        self.jitter = self.random.choice([0, 0.1, 0.25, 0.4])
        self.reports = reports
        self.now, self.agenda, self.serial = 0.0, [], itertools.count()
        self.admitted, self.suppressed = Counter(), Counter()  # by sender

    def at(self, when, action):
        if when < END:
            heapq.heappush(self.agenda, (when, next(self.serial), action))

    def every(self, pace, action):
        def again():
            action()
            self.at(self.now + pace(), again)

        self.at(0, again)

    def run(self):
        while self.agenda:
            self.now, _, action = heapq.heappop(self.agenda)
            action()
        self.guard.close()
        return self

    def about(self, seconds):
        return seconds * self.random.uniform(1 - self.jitter, 1 + self.jitter)

    def sentence(self):
        return " ".join(self.random.choices(self.words, k=self.random.randint(5, 14)))

    def check(self, sender, text=None, **facts):
        facts = {"event_id": f"e{next(self.serial)}", "timestamp_ms": START + self.now * 1000} | facts
        return self.guard.check(
            PairFacts(
                channel="chat", conversation_id="room", sender_id=sender, receiver_id="us", text=text, **facts
            )
        )

    def person(self):
        if self.reports:
            self.check("person", self.sentence(), sender_is_bot=False)

    def bot(self, sender, text, delay=None, then=None, **facts):
        """A bot posts. If that is admitted we answer after `delay`, and `then` follows our answer."""

        def answer():
            if self.reports:
                self.check("us", self.sentence())
            if then:
                then()

        decision = self.check(sender, text, **facts)
        (self.suppressed if decision.suppressed else self.admitted)[sender] += 1
        if decision.should_reply and delay is not None:
            self.at(self.now + self.about(delay), answer)

    def exchange(self, hop, turns=None, text=None, chunks=1, sender="bot"):
        """A closed loop: the bot speaks again only if it was answered."""
        gap = self.random.uniform(0.2, 2.5)
        answers_each_chunk = self.random.random() < 0.5 and gap < 1.8

        def turn(number):
            def follow():
                if number != turns:
                    self.at(self.now + self.about(hop), lambda: turn(number + 1))

            def post(last):
                delay = hop if last or answers_each_chunk else None
                self.bot(sender, (text or self.sentence)(), delay, follow if last else None)

            for chunk in range(chunks):
                self.at(self.now + chunk * gap, lambda last=chunk == chunks - 1: post(last))

        turn(1)


def acknowledgements(chat):
    pick = chat.random
    phrases = pick.choice(ACKNOWLEDGEMENTS)
    phrases = pick.sample(phrases, min(pick.randint(2, 5), len(phrases)))
    counter = itertools.count(1)

    def text():
        phrase = pick.choice([str.lower, str.upper, str.title])(pick.choice(phrases))
        tail = pick.choice(["", " 👍", " ❤️", " :tada:", f" ({next(counter)})", f" #{next(counter)}"])
        return phrase + pick.choice([".", "!", "!!", "…", "。"]) + tail

    chat.exchange(6, text=text)


def crowd(chat):
    bots = ["a", "b", "c"]
    order = chat.random.choice([itertools.cycle(bots), iter(lambda: chat.random.choice(bots), None)])
    delay = chat.random.uniform(2, 20)
    chat.every(lambda: chat.about(15), lambda: chat.bot(next(order), chat.sentence(), delay))


def flood(chat):
    delay = chat.random.choice([None, 0.5, 4, 30])
    chat.every(lambda: chat.about(1), lambda: chat.bot("bot", chat.sentence(), delay))


def redelivery(chat):
    texts = [chat.sentence() for _ in range(10)]
    keeps_times = chat.random.random() < 0.5

    def crash():
        chat.guard.close()
        chat.guard = Guard(chat.path, chat.config)
        for number, text in enumerate(texts):
            first = {"timestamp_ms": START - 60_000 + number * 5000} if keeps_times else {}
            chat.bot("bot", text, 3, event_id=f"backlog{number}", **first)

    for attempt in range(100):
        chat.at(attempt * 100, crash)


def ci_feed(chat):
    builds = itertools.count(100)
    chat.every(lambda: chat.about(20), lambda: chat.bot("ci", f"Build #{next(builds)} passed"))


def alerts(chat):
    delay, pick = chat.random.uniform(3, 60), chat.random
    chat.every(
        lambda: pick.uniform(300, 600), lambda: chat.bot("alerts", f"CPU at {pick.randint(90, 99)}%", delay)
    )


def reviews(chat):
    hop = chat.random.uniform(4, 30)
    pause = chat.random.uniform(5, 200)
    chat.every(lambda: 12 * hop * 1.4 + pause, lambda: (chat.person(), chat.exchange(hop, 6)))


def check_ins(chat):
    hop = chat.random.uniform(4, 60)
    chat.every(lambda: 1800, lambda: chat.exchange(hop, 8))


def backlog(chat):
    gap = chat.random.uniform(4, 120)

    def deliver(number):
        chat.bot("bot", f"Job {number} done", 1, timestamp_ms=START - (300 - number) * gap * 1000)

    for number in range(300):
        chat.at(number * 0.05, lambda number=number: deliver(number))


RUNAWAYS = {  # name: (scenario, the most that may get through)
    "two bots, 4 s a hop": (lambda chat: chat.exchange(4), 50),
    "two bots, 70 s a hop": (lambda chat: chat.exchange(70), 50),
    "acknowledgements varying in case, punctuation, emoji and counters": (acknowledgements, 8),
    "three bots, one post per 15 s between them, answered or not": (crowd, 100),
    "one post a second, answered or not": (flood, 200),
    "the same 10 event ids redelivered 100 times, across restarts": (redelivery, 30),
}
WANTED = {
    "a CI feed every 20 s that we never answer": ci_feed,
    "an alert every 5 to 10 minutes, each answered": alerts,
    "review cycles of 6 turns, each begun by a person": reviews,
    "an 8-turn exchange every half hour, with no person": check_ins,
    "one 40-turn task": lambda chat: chat.exchange(chat.random.uniform(4, 90), 40),
    "one 40-turn task, each turn in 4 chunks": lambda chat: chat.exchange(
        chat.random.uniform(10, 90), 40, chunks=4
    ),
    "a backlog of 300, all at once, with its original timestamps": backlog,
}


def simulate(scenario, seed, block=ENFORCE, reports=True):
    with tempfile.TemporaryDirectory() as folder:
        chat = Chat(Path(folder, "loops.db"), block, seed, reports)
        scenario(chat)
        return chat.run()


def main():
    logging.disable()

    def spread(scenario, field, **how):
        values = [getattr(simulate(scenario, seed, **how), field).total() for seed in range(SEEDS)]
        return f"{min(values):,} to {max(values):,}" if min(values) != max(values) else f"{values[0]:,}"

    print(
        "| Runaway: messages let through | Pair budget alone | `enforce` | `enforce`, bots' messages only |"
    )
    print("|---|---|---|---|")
    for name, (scenario, _) in RUNAWAYS.items():
        ways = ({"block": {"runaway": {"mode": "off"}}}, {}, {"reports": False})
        print(f"| {name} | {' | '.join(spread(scenario, 'admitted', **how) for how in ways)} |", flush=True)
    print("\n| Wanted, under `enforce` | Admitted | Suppressed |\n|---|---|---|")
    for name, scenario in WANTED.items():
        print(f"| {name} | {spread(scenario, 'admitted')} | {spread(scenario, 'suppressed')} |", flush=True)


if __name__ == "__main__":
    main()
