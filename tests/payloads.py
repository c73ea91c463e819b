"""Each platform's payload for a bot's message, in its wire shape."""

import json
from datetime import UTC, datetime

SELF_IDS = {
    "discord": "1100000000000000001",
    "slack": "B0OURS",
    "matrix": "@ours:example.org",
    "googlechat": "users/100",
    "feishu": "ou_ours",
    "telegram": "4242",
    "mattermost": "oursuserid",
}


def payloads(number, ms, text="Thanks!"):
    iso = datetime.fromtimestamp(ms / 1000, UTC).isoformat()
    ts = f"{ms // 1000}.{ms % 1000:03}{number % 400:03}"
    post = {
        "id": f"post{number}",
        "create_at": ms,
        "user_id": "otheruserid",
        "channel_id": "town",
        "type": "",
    }
    return {
        "discord": {
            "op": 0,
            "t": "MESSAGE_CREATE",
            "s": number,
            "d": {
                "id": str(1300000000000000000 + number),
                "type": 0,
                "guild_id": "900000000000000001",
                "channel_id": "1200000000000000001",
                "author": {"id": "1100000000000000002", "username": "helper", "bot": True},
                "content": text,
                "timestamp": iso,
                "edited_timestamp": None,
            },
        },
        "slack": {
            "type": "event_callback",
            "team_id": "T0TEAM",
            "event_id": f"Ev{number}",
            "event": {"type": "message", "channel": "C0OPS", "user": "U0HELPER", "bot_id": "B0HELPER"}
            | {"text": text, "ts": ts, "event_ts": ts},
        },
        "matrix": {
            "type": "m.room.message",
            "room_id": "!ops:example.org",
            "event_id": f"$event{number}",
            "sender": "@helper:example.org",
            "origin_server_ts": ms,
            "content": {"msgtype": "m.text", "body": text},
            "unsigned": {"age": 12},
        },
        "googlechat": {
            "type": "MESSAGE",
            "eventTime": iso.replace("+00:00", "Z"),
            "space": {"name": "spaces/AAAA"},
            "message": {"name": f"spaces/AAAA/messages/{number}", "text": text}
            | {"sender": {"name": "users/200", "type": "BOT"}},
        },
        "feishu": {
            "schema": "2.0",
            "header": {"event_id": f"ev{number}", "event_type": "im.message.receive_v1"},
            "event": {
                "sender": {"sender_id": {"open_id": "ou_helper"}, "sender_type": "bot"},
                "message": {"message_id": f"om_{number}", "chat_id": "oc_ops", "chat_type": "group"}
                | {"create_time": str(ms), "message_type": "text", "content": json.dumps({"text": text})},
            },
        },
        "telegram": {
            "update_id": number,
            "message": {"message_id": number, "date": ms // 1000, "text": text}
            | {"chat": {"id": -1001234, "type": "supergroup"}}
            | {"from": {"id": 77, "is_bot": True, "first_name": "Helper"}},
        },
        "mattermost": {
            "event": "posted",
            "data": {"post": json.dumps(post | {"message": text, "props": {"from_bot": "true"}})},
            "broadcast": {"channel_id": "town"},
            "seq": number,
        },
    }
