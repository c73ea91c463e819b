"""Runs each recipe in docs/recipes.md, as written, with its real library against a mock on loopback."""

import asyncio
import re

import aiogram
import discord
import nio
import slack_bolt.async_app
import telegram.ext
import yarl
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import TelegramAPIServer
from aiohttp import web
from slack_bolt import BoltRequest
from slack_bolt.request.async_request import AsyncBoltRequest

from tests.helpers import ROOT
from tests.mocks import discord as discord_mock
from tests.mocks import matrix, slack
from tests.mocks import telegram as telegram_mock
from tests.mocks.server import Loop, Platform, Server, wait_for

RECIPES = dict(
    re.findall(r"## ([^\n]+)\n.*?```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
)


class Bot(Loop):
    """`heard` gets the text of each message that reaches a handler which was added last of all."""

    ping = "!ping"

    def __init__(self, monkeypatch):
        super().__init__()
        self.platform, self.heard, self.scope = self.mock(), [], {}
        self.server = Server(self.platform, *self.others())
        self.point_at_mock(monkeypatch)
        exec(self.code(), self.scope)
        self.guard = self.scope["guard"]
        self.call(self.start())

    def others(self):
        return []

    def code(self):
        return RECIPES[self.recipe]

    def close(self):
        self.call(self.stop())
        self.server.close()
        super().close()
        self.guard.close()

    async def stop(self):
        """Most have nothing to stop."""


def text_of(event):
    return event.get("message", event)["text"]


class _Webhook(Platform):
    prefixes = ("/events",)

    def __init__(self, dispatch):
        super().__init__()
        self.dispatch = dispatch

    async def handle(self, request, body):
        return web.Response(status=(await self.dispatch(await request.text(), dict(request.headers))).status)


class Bolt(Bot):
    recipe, mock = "slack_bolt", slack.Slack

    def others(self):
        self.one_at_a_time = asyncio.Lock()  # as in Bolt's own server
        return [_Webhook(self.dispatch)]

    async def dispatch(self, body, headers):
        async with self.one_at_a_time:
            return await asyncio.to_thread(
                self.scope["app"].dispatch, BoltRequest(body=body, headers=headers)
            )

    def point_at_mock(self, monkeypatch):
        monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-us")
        monkeypatch.setenv("SLACK_SIGNING_SECRET", slack.SIGNING_SECRET)
        for module in ("base_client", "async_base_client"):
            monkeypatch.setattr(
                f"slack_sdk.web.{module}._get_url", lambda _, method: f"{self.server.url}/slack/{method}"
            )
        self.platform.webhooks = {"us": f"{self.server.url}/events"}

    async def start(self):
        self.scope["app"].use(lambda event, next_: (self.heard.append(text_of(event)), next_())[1])

    async def announce(self):
        self.scope["app"].client.chat_postMessage(channel="C1ROOM", text="All is well")


class AsyncBolt(Bolt):
    def code(self):
        code = (
            super()
            .code()
            .replace("import App, Say", "import Say\nfrom slack_bolt.async_app import AsyncApp as App")
        )
        return re.sub(r"(say\(|app\.client\.)", r"await \1", code.replace("def ", "async def "))

    async def dispatch(self, body, headers):
        request = AsyncBoltRequest(body=body, headers=headers)
        return await asyncio.wrap_future(self.spawn(self.scope["app"].async_dispatch(request)))

    async def start(self):
        assert isinstance(self.scope["app"], slack_bolt.async_app.AsyncApp)

        @self.scope["app"].use
        async def hear(event, next_):
            self.heard.append(text_of(event))
            await next_()

    async def announce(self):
        await self.scope["app"].client.chat_postMessage(channel="C1ROOM", text="All is well")


class Discord(Bot):
    recipe, mock = "discord.py", discord_mock.Discord

    def point_at_mock(self, monkeypatch):
        monkeypatch.setattr(discord.http.Route, "BASE", f"{self.server.url}/api/v10")
        monkeypatch.setattr(
            discord.gateway.DiscordWebSocket, "DEFAULT_GATEWAY", yarl.URL(self.platform.socket_url)
        )

    async def start(self):
        bot = self.scope["bot"]

        async def hear(message):
            self.heard.append(message.content)

        async def hear_edit(before, after):
            await hear(after)

        bot.add_listener(hear, "on_message")
        bot.add_listener(hear_edit, "on_message_edit")
        self.running = asyncio.create_task(bot.start("token"))
        await asyncio.to_thread(
            wait_for,
            lambda: (
                self.running.result()
                if self.running.done()
                else self.platform.socket is not None and bot.user
            ),
        )

    async def announce(self):
        await self.scope["bot"].get_partial_messageable(int(discord_mock.ROOM)).send("All is well")

    async def stop(self):
        await self.scope["bot"].close()
        await self.running


class Telegram(Bot):
    recipe, mock, ping = "python-telegram-bot", telegram_mock.Telegram, "/ping"

    def point_at_mock(self, monkeypatch):
        monkeypatch.setenv("TELEGRAM_TOKEN", "4242:token")
        builder = telegram.ext.ApplicationBuilder().base_url(f"{self.server.url}/telegram/")
        monkeypatch.setattr(telegram.ext.Application, "builder", lambda: builder)

    async def start(self):
        async def hear(update, context):
            self.heard.append(update.effective_message.text)

        app = self.scope["app"]
        app.add_handler(telegram.ext.TypeHandler(telegram.Update, hear), group=-5)
        await app.initialize()
        await app.updater.start_polling()
        await app.start()

    async def announce(self):
        await self.scope["app"].bot.send_message(-1001234, "All is well")

    async def stop(self):
        app = self.scope["app"]
        await app.updater.stop()
        await app.stop()
        await app.shutdown()


class Aiogram(Bot):
    recipe, mock, ping = "aiogram", telegram_mock.Telegram, "/ping"

    def point_at_mock(self, monkeypatch):
        api = TelegramAPIServer.from_base(f"{self.server.url}/telegram")
        self.bot = aiogram.Bot("4242:token", AiohttpSession(api=api))

    async def start(self):
        async def hear(handler, message, data):
            self.heard.append(message.text)
            return await handler(message, data)

        dispatcher = self.scope["dispatcher"]
        dispatcher.message.outer_middleware(hear)
        dispatcher.edited_message.outer_middleware(hear)
        self.running = asyncio.create_task(dispatcher.start_polling(self.bot, handle_signals=False))

    async def announce(self):
        await self.bot.send_message(-1001234, "All is well")

    async def stop(self):
        await self.scope["dispatcher"].stop_polling()
        await self.running


class Nio(Bot):
    recipe, mock = "matrix-nio", matrix.Matrix

    def code(self):
        return super().code().replace("@helper:example.org", "@bot:mock.test")

    def point_at_mock(self, monkeypatch):
        monkeypatch.setenv("MATRIX_HOMESERVER", self.server.url)

    async def start(self):
        client = self.scope["client"]
        client.add_event_callback(
            lambda room, event: self.heard.append(event.body.removeprefix("* ")), nio.RoomMessageText
        )
        client.user_id, client.access_token = "@one:mock.test", "token-one"
        await client.sync()
        self.running = asyncio.create_task(client.sync_forever(1000))

    async def announce(self):
        await self.scope["client"].room_send(
            matrix.ROOM, "m.room.message", {"msgtype": "m.text", "body": "All is well"}
        )

    async def stop(self):
        self.running.cancel()
        await self.scope["client"].close()
