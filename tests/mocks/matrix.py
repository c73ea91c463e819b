import time

from aiohttp import web

from tests.mocks.server import Platform, poll, serial

ROOM = "!room:mock.test"
MEMBERS = [f"@{name}:mock.test" for name in ("one", "two", "bot", "person", "owner")]
MENTION = {
    "format": "org.matrix.custom.html",
    "formatted_body": '<a href="https://matrix.to/#/@one:mock.test">one</a>: ...',
    "m.mentions": {"user_ids": ["@one:mock.test"]},
}


class Matrix(Platform):
    """An account's token is `token-NAME`. Only the account `one` hears the room, its own posts included."""

    prefixes = ("/_matrix/",)

    def __init__(self):
        super().__init__()
        self.events, self.seen = [], {}

    def says(self, sender, text, room=ROOM, **content):
        event = {
            "type": "m.room.message",
            "event_id": f"$event{next(serial)}",
            "sender": f"@{sender}:mock.test",
        }
        event["origin_server_ts"] = int(time.time() * 1000)
        event["content"] = {"msgtype": "m.text", "body": text} | content
        self.seen[event["event_id"]] = event
        self.events.append(event)
        return event["event_id"]

    def edits(self, sender, event_id, text):
        relation = {"m.relates_to": {"rel_type": "m.replace", "event_id": event_id}}
        self.says(sender, f"* {text}", **relation, **{"m.new_content": {"msgtype": "m.text", "body": text}})

    async def handle(self, request, body):
        token = request.headers.get("authorization") or body.get("access_token", "")
        account, path = token.rpartition("-")[2], request.path
        state = [
            {"type": "m.room.member", "state_key": each, "sender": each, "content": {"membership": "join"}}
            | {"event_id": f"$join{number}", "origin_server_ts": 1}
            for number, each in enumerate(MEMBERS)
        ]
        if path.endswith("/sync"):
            room = {"state": {"events": state}, "timeline": {"events": []}}
            if "since" in body:
                room = {"timeline": {"events": await poll(self.events if account == "one" else [])}}
            return {"next_batch": f"s{next(serial)}", "rooms": {"join": {ROOM: room}}}
        if "/send/m.room.message/" in path:
            return self._post(account, {key: value for key, value in body.items() if key != "access_token"})
        if "/send/" in path:
            return {"event_id": f"$other{next(serial)}"}
        if "/event/" in path:
            return self.seen.get(path.rpartition("/")[2], {})
        if "/state/" in path or "/account_data/" in path:
            return web.json_response({"errcode": "M_NOT_FOUND", "error": "not found"}, status=404)
        answers = {
            "versions": {"versions": ["v1.1", "v1.11"]},
            "whoami": {"user_id": f"@{account}:mock.test", "device_id": "DEVICE"},
            "filter": {"filter_id": "1"},
            "pushrules": {"global": {}},
            "capabilities": {"capabilities": {}},
            "joined_rooms": {"joined_rooms": [ROOM]},
            "joined_members": {"joined": {each: {} for each in MEMBERS}},
            "state": state,
        }
        return answers.get(path.rstrip("/").rpartition("/")[2], {})

    def _post(self, account, content):
        event_id = self.says(account, content.get("body"), **content)
        if edited := content.get("m.new_content"):
            self.edit(content["m.relates_to"]["event_id"], edited["body"])
        else:
            self.record(account, ROOM, content.get("body"), event_id)
        return {"event_id": event_id}
