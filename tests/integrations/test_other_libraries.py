"""Libraries that clash with those of the quick suite. `scripts/test --libraries` installs them apart."""

import asyncio
import importlib
from contextlib import closing

import pytest

from loopguard import Guard
from tests.helpers import ROOT
from tests.mocks import discord, matrix
from tests.mocks.server import Loop, Server, wait_for

pytestmark = pytest.mark.other_libraries
CONFIG = {"botIds": ["@bot:mock.test"], "runaway": {"maxTurns": 3}}


def loop_until_stopped(guard, platform):
    for number in (1, 2, 3):
        platform.says("bot", f"Item {number}")
        wait_for(lambda number=number: sum(row.turns for row in guard.usage()) == number)
    platform.says("bot", "one too many")
    wait_for(lambda: guard.inspect()[0].suppressed)
    platform.says("person", "hello")
    wait_for(lambda: len(platform.posts) == 4)
    return [post.text for post in platform.posts]


@pytest.mark.parametrize("name", ["nextcord", "disnake"])
def test_a_fork_of_discord_py(name, db, monkeypatch):
    library, platform = importlib.import_module(name), discord.Discord()

    async def start():
        client = library.Client(intents=library.Intents(guilds=True, messages=True, message_content=True))

        @client.event
        async def on_message(message):
            if message.author != client.user:
                await message.channel.send(f"You said {message.content}")

        return guard.protect(client), asyncio.create_task(client.start("token"))

    with closing(Server(platform)) as server, closing(Loop()) as loop, Guard(db, CONFIG) as guard:
        monkeypatch.setattr(library.http.Route, "BASE", f"{server.url}/api/v10")
        client, _running = loop.call(start())
        wait_for(lambda: platform.socket is not None and client.user)
        assert loop_until_stopped(guard, platform)[-2:] == ["You said Item 3", "You said hello"]
        loop.call(client.close())


def test_the_recipe_for_simplematrixbotlib(db):
    import simplematrixbotlib

    recipe = (ROOT / "docs/recipes.md").read_text().partition("simplematrixbotlib")[2].partition("```py\n")[2]
    platform = matrix.Matrix()
    with closing(Server(platform)) as server, closing(Loop()) as loop, Guard(db, CONFIG) as guard:
        credentials = simplematrixbotlib.Creds(
            server.url, "one", access_token="token-one", session_stored_file=""
        )
        bot = simplematrixbotlib.Bot(credentials)
        exec(recipe.partition("```")[0], {"bot": bot, "guard": guard})

        @bot.listener.on_message_event
        async def chat(room, message):
            if message.sender != bot.async_client.user_id:
                await bot.api.send_text_message(room.room_id, f"You said {message.body}")

        running = loop.spawn(bot.main())
        wait_for(
            lambda: (running.done() and running.result()) or "room_send" in vars(bot.async_client or bot)
        )
        assert loop_until_stopped(guard, platform)[-2:] == ["You said Item 3", "You said hello"]
        running.cancel()
        loop.call(bot.async_client.close())
