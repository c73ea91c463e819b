import json
import time

from tests.mocks.server import Platform, poll, serial

US = {"id": 4242, "is_bot": True, "first_name": "Us", "username": "us_bot"}
IDS = {"bot": 7, "person": 8, "owner": 9}


def chat(room):
    room = int(room)
    return (
        {"id": room, "type": "supergroup", "title": "Group"} if room < 0 else {"id": room, "type": "private"}
    )


class Telegram(Platform):
    prefixes = ("/telegram/",)

    def __init__(self):
        super().__init__()
        self.updates, self.menu = [], []

    def says(self, sender, text, room=-1001234, **fields):
        number = next(serial)
        author = {"id": IDS.get(sender, sender), "is_bot": sender not in ("person", "owner")}
        message = {"message_id": number, "date": int(time.time()), "chat": chat(room), "text": text}
        message["from"] = author | {"first_name": str(sender).title()}
        if text.startswith("/"):
            message["entities"] = [{"type": "bot_command", "offset": 0, "length": len(text.split()[0])}]
        self.updates.append({"update_id": number, "message": message | fields})
        return message

    def edits(self, sender, message, text):
        edited = message | {"text": text, "edit_date": int(time.time())}
        self.updates.append({"update_id": next(serial), "edited_message": edited})

    async def handle(self, request, body):
        method = request.path.rpartition("/")[2]
        if method == "setMyCommands":
            self.menu.append(body)
        if method == "getUpdates":
            result = await poll(self.updates)
        elif method in ("sendMessage", "editMessageText"):
            result = self._post(body)
        elif method == "copyMessage":
            result = {
                "message_id": self._post(body | {"text": "Thought again", "message_id": None})["message_id"]
            }
        elif method == "answerGuestQuery":
            self.record("default", "guest", "Thought for a guest", None)
            result = {"inline_message_id": "inline"}
        elif method == "getChat":
            result = chat(body["chat_id"])
        else:
            result = US if method == "getMe" else True
        return {"ok": True, "result": result}

    def _post(self, body):
        number, now = int(body.get("message_id") or next(serial)), int(time.time())
        sent = {
            "message_id": number,
            "date": now,
            "chat": chat(body["chat_id"]),
            "from": US,
            "text": body["text"],
        }
        if body.get("message_id"):
            self.edit(number, body["text"])
            return sent | {"edit_date": now}
        if answered := body.get("reply_parameters"):
            answered = json.loads(answered) if isinstance(answered, str) else answered
            sent["reply_to_message"] = {
                "message_id": answered["message_id"],
                "date": now,
                "chat": sent["chat"],
            }
        self.record("default", body["chat_id"], body["text"], number)
        return sent
