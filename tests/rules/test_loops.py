"""A simulated day of each runaway and of each kind of wanted traffic, on default settings."""

import pytest

from scripts.cases import RUNAWAYS, WANTED, is_person, replies_to_runaway
from scripts.chat import Chat

# `scripts/bench loops` runs more seeds. The two here differ in script and in jitter.
RUNS = pytest.mark.parametrize(("seed", "reply_to"), [(101, True), (103, False)])


@RUNS
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_bounded_and_told(name, seed, reply_to, db):
    start, most, most_without_reply_to, config = RUNAWAYS[name]
    chat = Chat(db, seed, reply_to, config).run(start)
    assert 1 <= len(chat.notices) <= 12
    if most is not None:
        assert replies_to_runaway(chat) <= (most if reply_to else most_without_reply_to or most)
    assert not any(is_person(sender) for sender in +chat.suppressed)


@RUNS
@pytest.mark.parametrize("name", WANTED)
def test_wanted_work_is_not_cut(name, seed, reply_to, db):
    chat = Chat(db, seed, reply_to).run(WANTED[name])
    assert not +chat.suppressed
    assert len(chat.notices) <= 2
    assert chat.replies.total() >= 40 or name == "an unanswered feed"
