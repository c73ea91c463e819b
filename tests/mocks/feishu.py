import hashlib
import json
import time

import aiohttp

from tests.mocks.server import Platform, serial

HOST, ENCRYPT_KEY, TOKEN, US = "feishu.mock.test", "encrypt-key", "verification-token", "ou_us"


class Feishu(Platform):
    prefixes = ("/open-apis/",)

    def __init__(self):
        super().__init__()
        self.webhook, self.rooms = None, {}  # rooms by message id

    def says(self, sender, text, room="oc_room"):
        number = next(serial)
        self.rooms[f"om_{number}"] = room
        message = {
            "message_id": f"om_{number}",
            "chat_id": room,
            "chat_type": "group",
            "message_type": "text",
        }
        message |= {
            "create_time": str(int(time.time() * 1000)),
            "content": json.dumps({"text": f"@_user_1 {text}"}),
        }
        message["mentions"] = [{"key": "@_user_1", "id": {"open_id": US}, "name": "Us"}]
        author = {
            "sender_id": {"open_id": f"ou_{sender}"},
            "sender_type": "bot" if sender.startswith("bot") else "user",
        }
        header = {"event_id": f"ev{number}", "event_type": "im.message.receive_v1", "token": TOKEN}
        self.server.spawn(
            self._deliver(
                {"schema": "2.0", "header": header, "event": {"sender": author, "message": message}}
            )
        )

    async def _deliver(self, envelope):
        body, stamp, nonce = json.dumps(envelope), str(int(time.time())), str(next(serial))
        headers = {
            "content-type": "application/json",
            "x-lark-request-timestamp": stamp,
            "x-lark-request-nonce": nonce,
        }
        headers["x-lark-signature"] = hashlib.sha256(
            f"{stamp}{nonce}{ENCRYPT_KEY}{body}".encode()
        ).hexdigest()
        async with aiohttp.ClientSession() as session:
            await session.post(self.webhook, data=body, headers=headers)

    async def handle(self, request, body):
        match request.method, request.path.removeprefix("/open-apis/").split("/"):
            case _, ["auth", *_]:
                return {"code": 0, "tenant_access_token": "token", "expire": 7200}
            case _, ["bot", "v3", "info"]:
                return {"code": 0, "bot": {"open_id": US, "app_name": "Us"}}
            case "POST", ["cardkit", "v1", "cards"]:
                return {"code": 0, "data": {"card_id": f"card{next(serial)}"}}
            case "POST", ["im", "v1", "messages"]:
                return self._post(body["receive_id"], body)
            case "POST", ["im", "v1", "messages", answered, "reply"]:
                return self._post(self.rooms[answered], body)
        return {"code": 0, "data": {}}

    def _post(self, room, body):
        self.record("default", room, body.get("content"), post_id := f"om_{next(serial)}")
        return {"code": 0, "data": {"message_id": post_id, "chat_id": room}}
