import asyncio
import hashlib
import hmac
import json
import time

import aiohttp

from tests.mocks.server import Platform, serial

SIGNING_SECRET = "signing-secret"


def user_id(name):
    return f"U{name.upper()}"


class Slack(Platform):
    """An account's token is `xoxb-NAME`. Like Slack, it sends each post back, to its own author too."""

    prefixes = ("/slack/",)

    def __init__(self):
        super().__init__()
        self.webhooks = {}  # by account
        self.hears = lambda account, room: True
        self.statuses = []  # of the webhooks' answers

    def says(self, sender, text, room="C1ROOM", ts=None, **fields):
        event = {"type": "message", "channel": room, "text": text, "user": user_id(sender)}
        event["channel_type"] = "im" if room.startswith("D") else "channel"
        event["ts"] = event["event_ts"] = ts or self._now()
        if sender.startswith("bot") or sender in self.webhooks:
            event["bot_id"] = f"B{sender.upper()}"
        for account, url in self.webhooks.items():
            if self.hears(account, room):
                self.server.spawn(self._deliver(account, url, event | fields))
        return event["ts"]

    def edits(self, sender, ts, text, room="C1ROOM"):
        message = {
            "type": "message",
            "user": user_id(sender),
            "bot_id": f"B{sender.upper()}",
            "ts": ts,
            "text": text,
        }
        event = {"type": "message", "subtype": "message_changed", "channel": room, "message": message}
        event["ts"] = event["event_ts"] = self._now()
        for account, url in self.webhooks.items():
            if self.hears(account, room):
                self.server.spawn(self._deliver(account, url, event))

    def _now(self):
        return f"{time.time():.3f}{next(serial) % 1000:03}"

    async def _deliver(self, account, url, event):
        envelope = {"type": "event_callback", "team_id": "T1", "api_app_id": f"A{account.upper()}"}
        body = json.dumps(envelope | {"event": event, "event_id": f"Ev{next(serial)}"}).encode()
        stamp = str(int(time.time()))
        signature = hmac.new(SIGNING_SECRET.encode(), f"v0:{stamp}:".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "x-slack-request-timestamp": stamp,
            "x-slack-signature": f"v0={signature.hexdigest()}",
        }
        async with (
            aiohttp.ClientSession() as session,
            session.post(url, data=body, headers=headers) as answer,
        ):
            self.statuses.append(answer.status)

    async def handle(self, request, body):
        method = request.path.rpartition("/")[2]
        account = request.headers.get("authorization", body.get("token", "")).rpartition("-")[2]
        us = {"user_id": user_id(account), "bot_id": f"B{account.upper()}", "app_id": f"A{account.upper()}"}
        room = str(body.get("channel"))
        if method in ("chat.postMessage", "chat.update"):
            return self._post(account, "D" + room[1:] if room.startswith("U") else room, body, us)
        members = [user_id(name) for name in ("person", "owner", *self.webhooks)]
        user = str(body.get("user"))
        is_direct = room.startswith("D")
        answers = {
            "auth.test": us | {"team_id": "T1", "url": "https://slack.invalid/"},
            "users.info": {"user": {"id": user, "name": user[1:].title(), "profile": {}}},
            "conversations.info": {
                "channel": {
                    "id": room,
                    "name": room[2:].lower(),
                    "is_channel": not is_direct,
                    "is_im": is_direct,
                }
            },
            "conversations.open": {"channel": {"id": "D" + str(body.get("users"))[1:]}},
            "conversations.members": {"members": members},
            "conversations.history": {"messages": []},
            "conversations.replies": {"messages": []},
        }
        return {"ok": True} | answers.get(method, {})

    def _post(self, account, room, body, us):
        ts, text = body.get("ts") or self._now(), body.get("text", "")
        thread = {"thread_ts": body["thread_ts"]} if body.get("thread_ts") else {}
        if "ts" in body:
            self.edit(ts, text)
            asyncio.get_running_loop().call_later(0.05, self.edits, account, ts, text, room)
        else:
            asyncio.get_running_loop().call_later(0.05, lambda: self.says(account, text, room, ts, **thread))
            self.record(account, room, text, ts)
        message = {"type": "message", "user": us["user_id"], "bot_id": us["bot_id"], "text": text} | thread
        return {
            "ok": True,
            "channel": room,
            "ts": ts,
            "message": message | ({} if "ts" in body else {"ts": ts}),
        }
