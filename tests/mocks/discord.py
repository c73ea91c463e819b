import time
from datetime import UTC, datetime

from aiohttp import web

from tests.mocks.server import Platform, serial

GUILD, ROOM = "900000000000000001", "120000000000000001"
IDS = {
    name: f"11000000000000000{number}" for number, name in enumerate(("us", "bot", "bot2", "person", "owner"))
}


def direct_room(name):
    return "13" + IDS[name][2:]


def user(name):
    fields = {"id": IDS[name], "username": name, "discriminator": "0", "avatar": None}
    return fields | ({"bot": True} if name.startswith(("bot", "us")) else {})


def channel(room):
    if room.startswith("13"):
        return {
            "id": room,
            "type": 1,
            "recipients": [user(name) for name in IDS if direct_room(name) == room],
        }
    return {
        "id": room,
        "type": 0,
        "guild_id": GUILD,
        "name": "general",
        "position": 0,
        "permission_overwrites": [],
    }


class Discord(Platform):
    prefixes = ("/api/v10/", "/socket")

    def __init__(self):
        super().__init__()
        self.socket, self.messages, self.menu = None, {}, []

    def says(self, sender, text, room=ROOM, **fields):
        snowflake = (int(time.time() * 1000) - 1_420_070_400_000) << 22 | next(serial)
        message = {
            "id": str(snowflake),
            "type": 0,
            "channel_id": room,
            "author": user(sender),
            "content": text,
        }
        message |= {"timestamp": datetime.now(UTC).isoformat(), "edited_timestamp": None}
        message |= {name: [] for name in ("attachments", "embeds", "mentions", "mention_roles")}
        message |= {"mention_everyone": False, "pinned": False, "tts": False} | fields
        if not room.startswith("13"):
            message["guild_id"] = GUILD
        self.messages[message["id"]] = message
        self.server.spawn(self._dispatch("MESSAGE_CREATE", message))
        return message

    def edits(self, sender, message, text):
        self.messages[message["id"]] = message | {"content": text, "edited_timestamp": str(datetime.now(UTC))}
        self.server.spawn(self._dispatch("MESSAGE_UPDATE", self.messages[message["id"]]))

    def deletes(self, message):
        ids = {"id": message["id"], "channel_id": message["channel_id"], "guild_id": GUILD}
        self.server.spawn(self._dispatch("MESSAGE_DELETE", ids))

    async def _dispatch(self, kind, data):
        await self.socket.send_json({"op": 0, "t": kind, "s": next(serial), "d": data})

    async def handle(self, request, body):
        if request.path.startswith("/socket"):
            return await self._serve_socket(request)
        parts = request.path.removeprefix("/api/v10/").split("/")
        match request.method, parts:
            case "POST", ["channels", room, "messages"]:
                message = self.says("us", body.get("content") or "", room)
                self.record("default", room, message["content"], message["id"])
                return message
            case "PATCH", ["channels", _, "messages", number]:
                self.edit(number, body.get("content"))
                self.messages[number] |= {
                    "content": body.get("content"),
                    "edited_timestamp": str(datetime.now(UTC)),
                }
                await self._dispatch("MESSAGE_UPDATE", self.messages[number])
                return self.messages[number]
            case "POST", ["webhooks", webhook, _]:
                author = {
                    "id": webhook,
                    "username": "hook",
                    "discriminator": "0000",
                    "avatar": None,
                    "bot": True,
                }
                message = self.says("us", body["content"], author=author, webhook_id=webhook)
                self.record("default", ROOM, message["content"], message["id"])
                return message
            case "GET", ["channels", _, "messages", number]:
                return self.messages[number]
            case _, ["channels", room]:
                return channel(room)
            case "POST", ["users", "@me", "channels"]:
                return channel("13" + str(body["recipient_id"])[2:])
            case _, ["gateway", *_]:
                limit = {"total": 1000, "remaining": 1000, "reset_after": 0, "max_concurrency": 1}
                return {"url": self.socket_url, "shards": 1, "session_start_limit": limit}
            case _, ["users", "@me"]:
                return user("us")
            case _, [*_, "applications", "@me"]:
                about = {"id": IDS["us"], "name": "us", "description": "", "icon": None, "verify_key": ""}
                return about | {
                    "bot_public": False,
                    "bot_require_code_grant": False,
                    "owner": user("owner"),
                    "flags": 0,
                    "rpc_origins": [],
                }
            case "PUT" | "POST", [*_, "commands"]:
                self.menu.append(body)
                return [] if request.method == "PUT" else body | {"id": str(next(serial))}
            case _, [*_, "commands" | "messages"]:
                return []
        return {}

    @property
    def socket_url(self):
        return f"ws://127.0.0.1:{self.server.port}/socket"

    async def _serve_socket(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"op": 10, "s": None, "t": None, "d": {"heartbeat_interval": 40_000}})
        async for frame in socket:
            if (operation := frame.json()["op"]) == 1:
                await socket.send_json({"op": 11, "s": None, "t": None, "d": None})
            elif operation in (2, 6):
                guild = {
                    "id": GUILD,
                    "name": "guild",
                    "channels": [channel(ROOM)],
                    "roles": [],
                    "members": [],
                }
                ready = {"v": 10, "user": user("us"), "guilds": [guild], "session_id": "s"}
                ready |= {"resume_gateway_url": self.socket_url, "application": {"id": IDS["us"], "flags": 0}}
                await socket.send_json({"op": 0, "t": "READY", "s": next(serial), "d": ready})
                self.socket = socket
        return socket
