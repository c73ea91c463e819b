"""`Guard.protect`, on bots that have handlers and commands of their own."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from loopguard import Config, Guard, InputError, PairFacts
from tests.integrations import bots
from tests.mocks.server import wait_for

TURNS = 14  # more than a loop would get if its placeholders were taken for its answers


@pytest.fixture
def bot(request, monkeypatch):
    bot = request.param(monkeypatch)
    limits = {"botIds": ["@bot:mock.test"], "maxEventsPerWindow": 999, "runaway": {"maxTurns": TURNS}}
    bot.guard.config = Config(limits)
    yield bot
    bot.close()


def only(*kinds):
    return pytest.mark.parametrize("bot", kinds, indirect=True)


every_library = only(bots.Bolt, bots.AsyncBolt, bots.Discord, bots.Telegram, bots.Aiogram, bots.Nio)


def answers(bot):
    return [post for post in bot.platform.posts if post.text.startswith(("Thought", "pong"))]


def turns(bot):
    return sum(row.turns for row in bot.guard.usage())


def is_answered(bot, sender, text):
    before = len(answers(bot))
    bot.platform.says(sender, text)
    return wait_for(lambda: answers(bot)[before:])[0].text


def loop_until_stopped(bot):
    """The peer says "go on" to each finished answer."""
    for number in range(1, TURNS + 1):
        is_answered(bot, "bot", "go on")
        wait_for(lambda number=number: turns(bot) == number)
    bot.platform.says("bot", "one too many")
    return wait_for(lambda: [each.reason for each in bot.guard.inspect() if each.suppressed])


@every_library
def test_a_closed_loop_ends_and_all_else_works_as_before(bot, caplog):
    assert is_answered(bot, "person", bot.ping) == "pong"
    assert loop_until_stopped(bot) == ["runaway_turns"]
    assert is_answered(bot, "person", bot.ping) == "pong"
    assert len(answers(bot)) == TURNS + 2
    assert "one too many" not in bot.heard and bot.heard.count("go on") == TURNS
    assert is_answered(bot, "bot", "back again")
    assert not [each for each in caplog.records if each.levelname == "ERROR"]
    assert set(getattr(bot.platform, "statuses", [200])) == {200}


@every_library
def test_a_post_from_outside_a_handler_is_no_answer(bot):
    bot.platform.says("bot", "hello")
    wait_for(lambda: turns(bot) == 1)
    bot.guard.check(unanswered_like(bot.guard.usage()[0], bot.guard.inspect()[0]))
    bot.call(bot.announce())
    assert "All is well" in [post.text for post in bot.platform.posts]
    assert is_answered(bot, "person", bot.ping) == "pong" and turns(bot) == 1


def unanswered_like(usage, pair):
    """A message from the same bot that no handler has been given."""
    (us,) = set(pair.bots) - {usage.bot_id}
    return PairFacts(
        channel=pair.channel, conversation_id=pair.conversation_id, sender_id=usage.bot_id, receiver_id=us
    )


@every_library
def test_while_the_file_is_locked_bots_are_dropped_and_a_person_behind_them_is_answered(bot, caplog):
    bot.guard.timeout = 3600  # so that any wait by the guard's own timeout would hang the test
    with closing(sqlite3.connect("loopguard.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(5):
            bot.platform.says("bot", "lost")
        assert is_answered(bot, "person", bot.ping) == "pong"
        wait_for(lambda: caplog.text.count("A bot's message was dropped") == 5)
    assert {each.name for each in caplog.records if each.levelname == "ERROR"} == {"loopguard"}
    is_answered(bot, "person", bot.ping)  # which also waits out what was still queued for the lock
    assert is_answered(bot, "bot", "found").startswith("Thought") and "lost" not in bot.heard


@only(bots.Bolt)
def test_a_mention_that_comes_twice_is_one_message(bot):
    bot.guard.config = Config({"runaway": {"maxTurns": 1}})
    mentions = []
    bot.scope["app"].event("app_mention")(lambda event: mentions.append(event["text"]))
    stamp = bot.platform.says("bot", "first")
    wait_for(lambda: turns(bot) == 1)
    bot.platform.says("bot", "first", ts=stamp, type="app_mention")
    bot.platform.says("bot", "second", type="app_mention")
    wait_for(lambda: bot.guard.inspect()[0].suppressed and mentions)
    assert mentions == ["first"]


@only(bots.Bolt)
def test_earlier_middleware_is_guarded_and_a_listener_cannot_answer_itself_for_ever(bot, caplog):
    app, earlier = bot.scope["App"](ignoring_self_events_enabled=False), []
    app.use(lambda event, next_: (earlier.append(event["text"]), next_())[1])
    app.event("message")(lambda say: say("Thought again"))
    bot.scope["app"] = bot.guard.protect(app)
    bot.platform.says("person", "hello")
    wait_for(lambda: "keeps answering our own messages" in caplog.text)
    assert len(answers(bot)) == 4
    bot.guard.hold(all=True)
    bot.platform.says("bot", "held")
    wait_for(lambda: bot.guard.holds()[0].suppressed)
    assert "held" not in earlier


@only(bots.Discord)
def test_an_exchange_carried_on_by_wait_for_is_counted(bot):
    client = bot.scope["bot"]
    client.remove_listener(bot.scope["chat"], "on_message")

    async def converse(message):
        client.remove_listener(converse, "on_message")
        for number in range(99):
            following = asyncio.ensure_future(
                client.wait_for("message", check=lambda each: each.author != client.user)
            )
            await message.channel.send(f"Thought {number}")
            message = await following

    client.add_listener(converse, "on_message")
    assert loop_until_stopped(bot) == ["runaway_turns"]


@only(bots.Telegram)
def test_a_worker_that_replies_from_a_queue_is_counted(bot):
    app, queue = bot.scope["app"], []

    async def enqueue(update, context):
        queue.append(update.message)

    app.handlers[0][0].callback = enqueue
    bot.platform.says("bot", "hello")
    message = wait_for(lambda: queue)[0]
    bot.call(message.reply_text("Thought late", do_quote=True))
    assert turns(bot) == 1


@only(bots.Aiogram)
def test_an_answer_that_a_handler_returns_for_aiogram_to_send_is_counted(bot):
    async def chat(message):
        return message.answer(f"Thought {message.message_id}")

    bot.scope["dispatcher"].message.handlers.clear()
    bot.scope["dispatcher"].message.register(chat)
    assert loop_until_stopped(bot) == ["runaway_turns"]


def test_anything_else_is_refused_by_name(db):
    with Guard(db) as guard, pytest.raises(InputError, match="Cannot protect a dict"):
        guard.protect({})
