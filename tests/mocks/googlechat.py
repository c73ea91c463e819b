import time
from datetime import UTC, datetime

import aiohttp
import jwt
import trustme

from tests.mocks.server import Platform, serial

HOSTS = ("www.googleapis.com", "oauth2.googleapis.com", "chat.googleapis.com")
AUDIENCE, ISSUER = "123456", "chat@system.gserviceaccount.com"


class GoogleChat(Platform):
    prefixes = ("/service_accounts/", "/token", "/v1/spaces")

    def __init__(self):
        super().__init__()
        self.webhook = None
        identity = trustme.CA().issue_cert("signer.invalid", key_type=trustme.KeyType.RSA)
        self.key = identity.private_key_pem.bytes().decode()
        self.certificate = identity.cert_chain_pems[0].bytes().decode()

    def says(self, sender, text, room="spaces/ROOM"):
        kind, number = "BOT" if sender.startswith("bot") else "HUMAN", next(serial)
        author = {"name": f"users/{sender}", "displayName": sender.title(), "type": kind}
        message = {"name": f"{room}/messages/{number}", "text": text, "sender": author}
        message["thread"] = {"name": f"{room}/threads/{number}"}
        event = {
            "type": "MESSAGE",
            "eventTime": datetime.now(UTC).isoformat(),
            "message": message,
            "user": author,
        }
        self.server.spawn(
            self._deliver(event | {"space": {"name": room, "type": "ROOM", "displayName": "Room"}})
        )

    async def _deliver(self, event):
        claims = {"iss": ISSUER, "aud": AUDIENCE, "iat": int(time.time()), "exp": int(time.time()) + 600}
        headers = {"authorization": f"Bearer {jwt.encode(claims, self.key, 'RS256', {'kid': 'key'})}"}
        async with aiohttp.ClientSession() as session:
            await session.post(self.webhook, json=event, headers=headers)

    async def handle(self, request, body):
        if request.path.startswith("/service_accounts/"):
            return {"key": self.certificate}
        if request.path == "/token":
            return {"access_token": "token", "expires_in": 3600, "token_type": "Bearer"}
        name = request.path.removeprefix("/v1/")
        if request.method == "POST" and name.endswith("/messages"):
            room, name = name.removesuffix("/messages"), f"{name}/{next(serial)}"
            self.record("default", room, body.get("text"), name)
        elif request.method == "PATCH":
            self.edit(name, body.get("text"))
        return {"name": name}
