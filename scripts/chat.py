"""A simulated day of chat around a real guard, for `scripts/bench loops` and the tests."""

import heapq
import itertools
import random
from collections import Counter
from unittest import mock

from loopguard import Guard, PairFacts

START = 1_780_000_000
DAY = 24 * 3600
_ALPHABETS = ["abcdefghiklmnoprstuvwy", "абвгдежзиклмнопрстуфхя", "कखगचजटडतदनपबमयरलवसह", None]


class Chat:
    """Times are in seconds from the start. The seed varies the pace, the texts and the restarts."""

    def __init__(self, path, seed, reply_to=True, config=None):
        self.path, self.config, self.reply_to = path, config, reply_to
        self.random = pick = random.Random(seed)
        self.jitter = pick.choice([0, 0.1, 0.25])
        alphabet = _ALPHABETS[seed % len(_ALPHABETS)] or [chr(code) for code in range(0x4E00, 0x5600)]
        self.words = ["".join(pick.choices(alphabet, k=pick.randint(2, 7))) for _ in range(2000)]
        self.now, self.agenda, self.serial = 0.0, [], itertools.count()
        self.replies, self.suppressed, self.notices = Counter(), Counter(), []  # the first two by sender
        self.guard = None

    def run(self, case, seconds=DAY):
        with mock.patch("time.time", lambda: START + self.now):
            self.restart()
            for _ in range(3):
                self.after(10 ** self.random.uniform(1, 4.5), self.restart)
            case(self)
            while self.agenda and self.agenda[0][0] < seconds:
                self.now, _, action = heapq.heappop(self.agenda)
                action()
            self.guard.close()
        return self

    def restart(self):
        if self.guard:
            self.guard.close()
        self.guard = Guard(self.path, self.config, on_notice=self.notices.append)

    def about(self, seconds):
        return seconds * self.random.uniform(1 - self.jitter, 1 + self.jitter)

    def after(self, seconds, action):
        heapq.heappush(self.agenda, (self.now + seconds, next(self.serial), action))

    def every(self, seconds, action, first=0):
        def again():
            action()
            self.after(self.about(seconds), again)

        self.after(first, again)

    def prose(self):
        return " ".join(self.random.choices(self.words, k=self.random.randint(12, 25)))

    def facts(self, sender, us="us", **fields):
        usual = {"conversation_id": "room", "event_id": f"e{next(self.serial)}", "text": self.prose()}
        usual["timestamp_ms"] = (START + self.now) * 1000
        return PairFacts(channel="chat", account_id=us, sender_id=sender, receiver_id=us, **usual | fields)

    def hear(self, sender, us="us", **fields):
        """Returns the message if it is admitted."""
        message = self.facts(sender, us, **fields)
        if self.guard.check(message):
            return message
        self.suppressed[sender] += 1
        return None

    def post(self, us="us", **fields):
        self.guard.check(message := self.facts(us, us, **fields))
        return message

    def answer(self, message, parts=1, **fields):
        """Answers in the message's own place, unless `fields` say otherwise. Returns the last post."""
        self.replies[message.sender_id] += 1
        usual = {"conversation_id": message.conversation_id, "thread_id": message.thread_id}
        usual["reply_to"] = message.event_id if self.reply_to else None
        return [self.post(message.receiver_id, **usual | fields) for _ in range(parts)][-1]

    def exchange(self, hop, turns=None, theirs=None, ours=None, pause=None, then=None):
        """A closed loop: the other side speaks again only when we have answered.

        `theirs(turn, our last post)` and `ours(turn, their message)` give the fields that differ from usual.
        """

        def speak(turn, last_post):
            fields = {"sender": "bot"} | (theirs(turn, last_post) if theirs else {})
            if message := self.hear(**fields):
                self.after(self.about(hop), lambda: reply(turn, message))

        def reply(turn, message):
            post = self.answer(message, **(ours(turn, message) if ours else {}))
            if turn + 1 != turns:
                self.after(self.about(hop) + (pause() if pause else 0), lambda: speak(turn + 1, post))
            elif then:
                then()

        speak(0, None)

    def person(self, name="ann", answered=True, **fields):
        message = self.hear(name, sender_is_bot=False, **fields)
        if message and answered:
            self.after(self.about(4), lambda: self.answer(message))
        return message
