"""The recipes in the docs, as written, on each library's own objects. Nothing here opens a connection."""

import asyncio
import re
from types import SimpleNamespace

import discord
import nio
import pytest
import slack_bolt
import telegram.ext
from slack_bolt.authorization import AuthorizeResult

from scripts.payloads import SELF_IDS, payloads
from tests.helpers import ROOT, T0

# A person, our own message, something that is no new message, 21 from a bot, and the person again.
SENDERS = ["person", "us", "edit", *["bot"] * 21, "person"]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Runs a recipe. Afterwards checks what its guard was told, and what was answered."""
    monkeypatch.chdir(tmp_path)
    reasons, answered, scope = [], [], {}

    def load(library, reply=None, **names):
        page = (ROOT / "docs/recipes.md").read_text()
        code = re.search(rf"## {library}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]

        async def answer(message):
            answered.append(message)
            return reply and reply()

        scope.update(names, answer=answered.append if library == "slack_bolt" else answer)
        exec(code, scope)
        check = scope["guard"]._check
        scope["guard"]._check = lambda *args: reasons.append((found := check(*args)).decision.reason) or found

        def verify():
            scope["guard"].close()
            assert "own_message" in reasons and len(answered) == 22
            others = [each for each in reasons if each != "own_message"]
            assert others == ["person", *["within_budget"] * 20, "budget_exceeded", "person"]

        return verify

    return load


def test_discord_py(recipe):
    client = discord.Client(intents=discord.Intents.default())
    state, user = client._connection, {"username": "name", "discriminator": "0", "avatar": None}
    state.user = discord.ClientUser(state=state, data=user | {"id": SELF_IDS["discord"]})
    verify = recipe("discord.py", client=client)
    for number, sender in enumerate(SENDERS):
        data = payloads(number, T0)["discord"]["d"] | {"type": 6 if sender == "edit" else 0}
        author = {"person": {"id": "5"}, "us": {"id": SELF_IDS["discord"], "bot": True}}.get(
            sender, data["author"]
        )
        channel = client.get_partial_messageable(int(data["channel_id"]))
        asyncio.run(
            client.on_message(
                discord.Message(state=state, channel=channel, data=data | {"author": user | author})
            )
        )
    verify()


def test_slack_bolt(recipe):
    me = AuthorizeResult(
        enterprise_id=None, team_id="T0TEAM", bot_id="B0OURS", bot_user_id="U0OURS", bot_token="xoxb-0"
    )
    app = slack_bolt.App(
        authorize=lambda: me,
        signing_secret="unused",
        process_before_response=True,
        ignoring_self_events_enabled=False,
    )
    verify = recipe("slack_bolt", app=app)
    changes = {
        "person": {"bot_id": None},
        "us": {"bot_id": "B0OURS", "user": "U0OURS"},
        "edit": {"subtype": "message_changed"},
    }
    for number, sender in enumerate(SENDERS):
        body = payloads(number, T0)["slack"]
        body["event"] |= changes.get(sender, {})
        assert app.dispatch(slack_bolt.BoltRequest(body=body, mode="socket_mode")).status == 200
    verify()


def test_matrix_nio(recipe):
    client = nio.AsyncClient("http://127.0.0.1")
    client.user_id = SELF_IDS["matrix"]
    verify = recipe("matrix-nio", client=client)
    events = []
    for number, sender in enumerate(SENDERS):
        event = payloads(number, T0)["matrix"]
        room = event.pop("room_id")
        event["sender"] = {"person": "@someone:example.org", "us": client.user_id}.get(
            sender, event["sender"]
        )
        if sender == "edit":
            event["content"]["m.relates_to"] = {"rel_type": "m.replace", "event_id": "$event0"}
        events.append(event)
    sync = {"next_batch": "1", "rooms": {"join": {room: {"timeline": {"events": events}}}}}
    asyncio.run(client.receive_response(nio.SyncResponse.from_dict(sync)))
    verify()


def test_python_telegram_bot(recipe):
    app = telegram.ext.Application.builder().token("4242:unused").build()
    us = {"id": 4242, "is_bot": True, "first_name": "Us"}
    sent = telegram.Message.de_json(payloads(999, T0)["telegram"]["message"] | {"from": us}, None)
    verify = recipe("python-telegram-bot", reply=lambda: sent, app=app)
    ((handler,),) = app.handlers.values()
    context = SimpleNamespace(bot=telegram.User.de_json(us, None))
    for number, sender in enumerate(SENDERS, 1):
        message = payloads(number, T0)["telegram"]["message"]
        message["from"] = {"person": us | {"id": 5, "is_bot": False}, "us": us}.get(sender, message["from"])
        key = "edited_message" if sender == "edit" else "message"
        update = telegram.Update.de_json({"update_id": number, key: message}, None)
        assert handler.check_update(update)
        asyncio.run(handler.callback(update, context))
    verify()
