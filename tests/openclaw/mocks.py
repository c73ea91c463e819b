"""Slack, Telegram, Matrix and a model, on one loopback port."""

import hashlib
import hmac
import itertools
import json
import queue
import threading
import time
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SIGNING_SECRET = "signing-secret"
MATRIX_ROOM = "!room:mock.test"
TELEGRAM_CHAT = -1001234


class Mocks(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model_calls = []
        self.replies = []  # (channel, conversation)
        self.telegram_updates = queue.Queue()
        self.matrix_events = queue.Queue()
        self.matrix_seen = {}
        self.serial = itertools.count(1)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, client_address):
        """Gateways get killed in the middle of long polls."""

    def slack_says(self, port, conversation, sender, text):
        event = {"type": "message", "channel": conversation, "channel_type": "channel", "text": text}
        event["ts"] = event["event_ts"] = f"{time.time():.6f}"
        event["user"] = sender
        if sender.startswith("UBOT"):
            event["bot_id"] = "B" + sender[1:]
        envelope = {"type": "event_callback", "team_id": "T1", "api_app_id": "A1", "event": event}
        body = json.dumps(envelope | {"event_id": f"Ev{next(self.serial)}"}).encode()
        stamp = str(int(time.time()))
        signature = hmac.new(SIGNING_SECRET.encode(), f"v0:{stamp}:".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "x-slack-request-timestamp": stamp,
            "x-slack-signature": f"v0={signature.hexdigest()}",
        }
        request = urllib.request.Request(f"http://127.0.0.1:{port}/slack/events", body, headers)
        urllib.request.urlopen(request, timeout=60).close()

    def telegram_says(self, sender, text, is_bot=True, **more):
        number = next(self.serial)
        message = {
            "message_id": number,
            "date": int(time.time()),
            "chat": {"id": TELEGRAM_CHAT, "type": "supergroup", "title": "Group"},
            "from": {"id": sender, "is_bot": is_bot, "first_name": "Sender"},
            "text": text,
        }
        self.telegram_updates.put({"update_id": number, "message": message | more})

    def matrix_says(self, sender, text):
        event = {
            "type": "m.room.message",
            "event_id": f"$event{next(self.serial)}",
            "sender": sender,
            "origin_server_ts": int(time.time() * 1000),
            "content": {"msgtype": "m.text", "body": text},
        }
        self.matrix_seen[event["event_id"]] = event
        self.matrix_events.put(event)


def waiting_in(source):
    try:
        return [source.get(timeout=1)]
    except queue.Empty:
        return []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length") or 0)).decode(errors="replace")
        url = urllib.parse.urlsplit(self.path)
        body = json.loads(raw) if raw.startswith("{") else dict(urllib.parse.parse_qsl(raw or url.query))
        _, service, path = urllib.parse.unquote(url.path).split("/", 2)
        answer = getattr(self, service.strip("_"))(path, body)
        status, answer = answer if isinstance(answer, tuple) else (200, answer)
        data = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        self.send_response(status)
        self.send_header(
            "content-type", "text/event-stream" if isinstance(answer, str) else "application/json"
        )
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST

    def model(self, path, body):
        self.server.model_calls.append(body)
        deltas = [
            ({"role": "assistant", "content": f"Answer {next(self.server.serial)}."}, None),
            ({}, "stop"),
        ]
        chunks = [
            {
                "id": "c",
                "object": "chat.completion.chunk",
                "choices": [{"index": 0, "delta": d, "finish_reason": f}],
            }
            for d, f in deltas
        ]
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"

    def slack(self, method, body):
        if method == "chat.postMessage":
            self.server.replies.append(("slack", body["channel"]))
        channel = body.get("channel")
        answers = {
            "auth.test": {"user_id": "USELF", "bot_id": "BSELF", "team_id": "T1", "app_id": "A1"},
            "users.info": {"user": {"id": body.get("user"), "name": "sender", "profile": {}}},
            "conversations.info": {
                "channel": {"id": channel, "name": str(channel).lower(), "is_channel": True}
            },
            "conversations.members": {"members": ["UPERSON", "USELF"]},
            "conversations.history": {"messages": []},
            "conversations.replies": {"messages": []},
            "chat.postMessage": {"channel": channel, "ts": f"{time.time():.6f}"},
        }
        return {"ok": True} | answers.get(method, {})

    def telegram(self, path, body):
        method = path.rpartition("/")[2]
        chat = {"id": TELEGRAM_CHAT, "type": "supergroup", "title": "Group"}
        if method == "getUpdates":
            return {"ok": True, "result": waiting_in(self.server.telegram_updates)}
        if method == "sendMessage":
            self.server.replies.append(("telegram", str(body["chat_id"])))
        answers = {
            "getMe": {"id": 4242, "is_bot": True, "first_name": "Us", "username": "us_bot"},
            "getChat": chat,
            "sendMessage": {"message_id": next(self.server.serial), "date": int(time.time()), "chat": chat},
        }
        return {"ok": True, "result": answers.get(method, True)}

    def matrix(self, path, body):
        user = f"@{self.headers.get('authorization', '').rpartition('-')[2]}:mock.test"
        members = ["@one:mock.test", "@two:mock.test", "@outside:mock.test", "@person:mock.test"]
        state = [
            {"type": "m.room.member", "state_key": each, "sender": each, "content": {"membership": "join"}}
            | {"event_id": f"$join{number}", "origin_server_ts": 1}
            for number, each in enumerate(members)
        ]
        if path.endswith("/sync"):
            room = {"state": {"events": state}, "timeline": {"events": []}}
            if "since" in body:
                source = self.server.matrix_events if user == "@one:mock.test" else queue.Queue()
                room = {"timeline": {"events": waiting_in(source)}}
            return {"next_batch": f"s{next(self.server.serial)}", "rooms": {"join": {MATRIX_ROOM: room}}}
        if "/send/" in path:
            if "/m.room.message/" in path:
                self.server.replies.append(("matrix", MATRIX_ROOM))
            return {"event_id": f"$sent{next(self.server.serial)}"}
        if "/event/" in path:
            return self.server.matrix_seen.get(path.rpartition("/")[2], {})
        if "/state/" in path or "/account_data/" in path:
            return 404, {"errcode": "M_NOT_FOUND", "error": "not found"}
        answers = {
            "versions": {"versions": ["v1.1", "v1.11"]},
            "whoami": {"user_id": user, "device_id": "DEVICE"},
            "filter": {"filter_id": "1"},
            "pushrules": {"global": {}},
            "capabilities": {"capabilities": {}},
            "joined_rooms": {"joined_rooms": [MATRIX_ROOM]},
            "joined_members": {"joined": {each: {} for each in members}},
            "state": state,
        }
        return answers.get(path.rstrip("/").rpartition("/")[2], {})
