import itertools
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from hypothesis import strategies as st

from loopguard import PairFacts

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
T0 = 1_780_000_000_000
LINE = {"channel": "slack", "conversationId": "C1", "senderId": "B7", "receiverId": "B1"}

any_text = st.text(st.characters(), max_size=8)
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.sampled_from([10**400, "\ud83d"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)


@st.composite
def damaged(draw, document):
    """`document` with one part, at any depth, dropped or replaced by arbitrary JSON."""
    if not isinstance(document, dict) or not document or draw(st.integers(0, 7)) == 0:
        return draw(any_json)
    key = draw(st.sampled_from(sorted(document)))
    rest = {name: value for name, value in document.items() if name != key}
    return rest if draw(st.integers(0, 5)) == 0 else rest | {key: draw(damaged(document[key]))}


def block(**keys):
    return {"botLoopProtection": keys}


def config_with(**keys):
    return {"channels": {"defaults": block(**keys)}}


def overlay(channels, **more):
    return {"plugins": {"entries": {"loopguard": {"config": {"channels": channels, **more}}}}}


def bot(seconds=None, **changes):
    """A bot's message, `seconds` after T0, or timed by the local clock."""
    facts = {"channel": "slack", "conversation_id": "C1", "sender_id": "B7", "receiver_id": "B1"}
    return PairFacts(**facts | {"timestamp_ms": None if seconds is None else T0 + seconds * 1000} | changes)


def person(seconds=None, **changes):
    return bot(seconds, **{"sender_id": "U1", "sender_is_bot": False} | changes)


def ours(seconds=None, **changes):
    return bot(seconds, sender_id="B1", **changes)


def reasons(guard, messages):
    return [guard.check(each).reason for each in messages]


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def command(*arguments):
    return [sys.executable, "-m", "loopguard", *map(str, arguments)]


def loopguard(*arguments, lines=(), status=0, **options):
    """Run the real command."""
    text = "".join((each if isinstance(each, str) else json.dumps(each)) + "\n" for each in lines)
    done = subprocess.run(
        command(*arguments), input=text, capture_output=True, text=True, cwd=ROOT, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def python(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Talk:
    """Drives a guard on the frozen clock. Each message has an id, and says something new unless told what."""

    def __init__(self, guard, clock):
        self.guard, self.clock, self.serial, self.notices = guard, clock, itertools.count(), []
        guard.on_notice = self.notices.append

    def says(self, make=bot, **changes):
        number = next(self.serial)
        self.last = make(**{"event_id": number, "text": f"Item {number} is ready"} | changes)
        return self.guard.check(self.last)

    def answer(self, **changes):
        to = self.last
        place = {name: getattr(to, name) for name in ("account_id", "conversation_id", "thread_id")}
        usual = {
            "event_id": f"r{next(self.serial)}",
            "text": f"Noted, number {to.event_id}, thank you kindly",
        }
        return self.guard.check(ours(**place | usual | {"reply_to": to.event_id} | changes))

    def turns(self, most, gap=0, reply=None, make=bot, **changes):
        """Answer each message until one is suppressed. Returns how many were answered."""
        for answered in range(most):
            self.decision = self.says(make, **changes)
            if not self.decision:
                return answered
            self.clock.tick(gap / 2)
            self.answer(**reply or {})
            self.clock.tick(gap / 2)
        return most

    @property
    def told(self):
        return [(each.kind, each.reason) for each in self.notices]
