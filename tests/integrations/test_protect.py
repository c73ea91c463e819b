"""`Guard.protect`, on bots that have handlers and commands of their own."""

import asyncio
import sqlite3
import threading
import time
from contextlib import closing

import discord
import pytest
import slack_sdk
import telegram.ext

from loopguard import Config, Guard, InputError, PairFacts
from tests.integrations import bots
from tests.mocks.server import Server, wait_for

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
def test_a_post_with_no_known_cause_answers_the_latest_message_once(bot, mybot):
    bot.platform.says("bot", "hello")
    wait_for(lambda: turns(bot) == 1)
    for _ in range(3):
        bot.guard.check(unanswered_like(bot.guard.usage()[0], bot.guard.inspect()[0]))
    bot.call(bot.announce())
    wait_for(lambda: turns(bot) == 2)
    time.sleep(0.3)  # for the post to come back as an event
    assert is_answered(bot, "person", bot.ping) == "pong" and turns(bot) == 2


def unanswered_like(usage, pair):
    """A message from the same bot that no handler has been given."""
    (us,) = set(pair.bots) - {usage.bot_id}
    return PairFacts(
        channel=pair.channel, conversation_id=pair.conversation_id, sender_id=usage.bot_id, receiver_id=us
    )


@every_library
def test_a_suppressed_edit_reaches_no_handler(bot, caplog):
    message = bot.platform.says("bot", "Thinking...")
    wait_for(lambda: turns(bot) == 1)
    bot.platform.edits("bot", message, "admitted")
    wait_for(lambda: "admitted" in bot.heard)
    bot.guard.hold(all=True)
    bot.platform.edits("bot", message, "held")
    wait_for(lambda: bot.guard.holds()[0].suppressed == 1)
    assert is_answered(bot, "person", bot.ping) and "held" not in bot.heard
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


@every_library
def test_add_cost_charges_the_message_that_is_being_handled(bot, mybot):
    think = bot.scope["think"]
    bot.scope["think"] = lambda text: bot.guard.add_cost(0.25) or think(text)
    for _ in range(2):
        is_answered(bot, "bot", "hello")
    is_answered(bot, "person", "hello")
    assert [(row.turns, row.cost) for row in bot.guard.usage()] == [(2, 0.5)]
    with pytest.raises(InputError, match="only in a handler"):
        bot.guard.add_cost(1)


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
    app.use(lambda event, next_: (earlier.append(bots.text_of(event)), next_())[1])
    app.event("message")(lambda say: say("Thought again"))
    bot.scope["app"] = bot.guard.protect(app)
    bot.platform.says("person", "hello")
    wait_for(lambda: "keeps answering our own messages" in caplog.text)
    assert len(answers(bot)) == 4
    bot.guard.hold(all=True)
    bot.platform.says("bot", "held")
    wait_for(lambda: bot.guard.holds()[0].suppressed)
    assert "held" not in earlier


@only(bots.Bolt)
def test_a_client_of_ones_own_in_a_thread_is_counted_when_its_posts_come_back(bot):
    app, client = bot.scope["App"](), slack_sdk.WebClient("xoxb-us")

    @app.event("message")
    def chat(event):
        post = {"channel": event["channel"], "text": f"Thought {event['ts']}"}
        threading.Thread(target=client.chat_postMessage, kwargs=post).start()

    bot.scope["app"] = bot.guard.protect(app)
    assert loop_until_stopped(bot) == ["runaway_turns"]


@only(bots.Discord)
@pytest.mark.parametrize("is_sync", [False, True])
def test_a_webhook_that_the_bot_posts_through_is_ours(bot, is_sync):
    client, ids = bot.scope["bot"], (140000000000000001 + is_sync, "token")
    client.remove_listener(bot.scope["chat"], "on_message")

    async def chat(message):
        if message.webhook_id is None and is_sync:
            await asyncio.to_thread(discord.SyncWebhook.partial(*ids).send, f"Thought {message.id}")
        elif message.webhook_id is None:
            await discord.Webhook.partial(*ids, client=client).send(f"Thought {message.id}")

    client.add_listener(chat, "on_message")
    assert loop_until_stopped(bot) == ["runaway_turns"] and len(bot.guard.inspect()) == 1


@only(bots.Discord)
def test_a_deletion_does_not_overtake_its_message(bot):
    async def on_delete(message):
        bot.heard.append("deleted")

    bot.scope["bot"].add_listener(on_delete, "on_message_delete")
    with closing(sqlite3.connect("loopguard.db")) as other:
        other.execute("BEGIN IMMEDIATE")  # so that the verdict is slow
        bot.platform.deletes(bot.platform.says("person", "!oops"))
        wait_for(lambda: len(bot.heard) == 2)
    assert bot.heard == ["!oops", "deleted"]


@only(bots.Discord)
@pytest.mark.parametrize("begun_by", ["bot", "person"])
def test_an_exchange_carried_on_by_wait_for_is_counted(bot, begun_by):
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
    if begun_by == "person":
        is_answered(bot, "person", "Debate it")
        time.sleep(0.2)  # for that answer to be reported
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


@only(bots.Telegram)
def test_the_costs_of_a_worker_that_a_handler_started_come_to_follow_its_posts(bot, monkeypatch):
    monkeypatch.setattr("loopguard.integrations._protection._HINT_LASTS_MS", -1)
    queue, workers = asyncio.Queue(), []

    async def work():
        while message := await queue.get():
            await message.reply_text(f"Thought about {message.text}", do_quote=False)
            bot.guard.add_cost(0.25)

    async def enqueue(update, context):
        workers[:] = workers or [asyncio.create_task(work())]
        queue.put_nowait(update.message)

    bot.scope["app"].handlers[0][0].callback = enqueue
    for sender in ("person", "bot", "person", "bot"):
        is_answered(bot, sender, "hello")
    wait_for(lambda: [(row.turns, row.cost) for row in bot.guard.usage()] == [(2, 0.5)])
    bot.call(queue.put(None))


@only(bots.Telegram)
def test_a_copied_message_is_an_answer(bot):
    async def copy(update, context):
        await update.message.copy(update.message.chat_id)

    bot.scope["app"].handlers[0][0].callback = copy
    assert loop_until_stopped(bot) == ["runaway_turns"]


@only(bots.Aiogram)
def test_an_answer_to_a_guest_query_is_an_answer(bot):
    if not hasattr(dispatcher := bot.scope["dispatcher"], "guest_message"):
        pytest.skip("this release is older than guest queries")
    content = {"message_text": "Thought"}
    result = {"type": "article", "id": "1", "title": "Answer", "input_message_content": content}

    @dispatcher.guest_message()
    async def answer(message):
        await bot.bot.answer_guest_query(message.guest_query_id, result)

    message = {
        "message_id": 1,
        "date": int(time.time()),
        "chat": {"id": -5, "type": "group"},
        "text": "hello",
    }
    message |= {"from": {"id": 7, "is_bot": True, "first_name": "Bot"}, "guest_query_id": "query"}
    bot.platform.updates.append({"update_id": 10**6, "guest_message": message})
    assert wait_for(lambda: turns(bot)) == 1


def test_persistence_stores_no_bystander(db):
    async def main():
        builder = telegram.ext.ApplicationBuilder().base_url(f"{server.url}/telegram/").token("4242:token")
        app = builder.persistence(persistence).build()
        async with guard.protect(app):
            await app.process_update(telegram.Update.de_json(platform.updates[0], app.bot))
            await app.update_persistence()

    persistence, platform = telegram.ext.DictPersistence(), bots.telegram_mock.Telegram()
    platform.says("person", "Just passing")
    with closing(Server(platform)) as server, Guard(db) as guard:
        asyncio.run(main())
    assert not persistence.user_data


@only(bots.Aiogram)
def test_a_middleware_that_was_added_earlier_and_answers_is_counted(bot):
    async def not_allowed(handler, update, data):
        await update.message.answer(f"Thought {update.update_id}")

    bot.call(bot.stop())
    dispatcher = bot.scope["Dispatcher"]()
    dispatcher.update.outer_middleware(not_allowed)
    bot.scope["dispatcher"] = bot.guard.protect(dispatcher)
    bot.point_at_mock(None)
    bot.call(bot.start())
    time.sleep(1.5)  # for the first dispatcher's long poll to end
    assert loop_until_stopped(bot) == ["runaway_turns"]


@only(bots.Aiogram)
def test_an_answer_that_a_handler_returns_for_aiogram_to_send_is_counted(bot):
    async def chat(message):
        return message.answer(f"Thought {message.message_id}")

    bot.scope["dispatcher"].message.handlers.clear()
    bot.scope["dispatcher"].message.register(chat)
    assert loop_until_stopped(bot) == ["runaway_turns"]


def test_a_library_that_is_too_old_is_refused(db, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "3.0.0b7")
    with (
        Guard(db) as guard,
        pytest.raises(InputError, match=r"needs aiogram 3\.4 or later, and this is 3\.0"),
    ):
        guard.protect(bots.aiogram.Dispatcher())


def test_anything_else_is_refused_by_name(db):
    with Guard(db) as guard, pytest.raises(InputError, match="Cannot protect a dict"):
        guard.protect({})
