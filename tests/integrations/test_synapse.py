"""Two protected bots on a real Matrix homeserver, which `scripts/test --synapse` installs."""

import asyncio
import json
import os
import subprocess
import urllib.request
from contextlib import suppress

import nio
import pytest

from loopguard import Guard
from tests.mocks.server import free_port, wait_for

pytestmark = pytest.mark.synapse
TURNS = 10


@pytest.fixture
def homeserver(tmp_path):
    port, unlimited = free_port(), {"per_second": 1000, "burst_count": 1000}
    listener = {
        "port": port,
        "bind_addresses": ["127.0.0.1"],
        "type": "http",
        "resources": [{"names": ["client"]}],
    }
    config = {
        "server_name": "localhost",
        "report_stats": False,
        "listeners": [listener],
        "database": {"name": "sqlite3", "args": {"database": str(tmp_path / "synapse.db")}},
        "signing_key_path": str(tmp_path / "signing.key"),
        "macaroon_secret_key": "secret",
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        "enable_registration": True,
        "enable_registration_without_verification": True,
        "rc_message": unlimited,
        "rc_registration": unlimited,
    }
    (tmp_path / "synapse.yaml").write_text(json.dumps(config))
    command = [os.environ["LOOPGUARD_TEST_SYNAPSE"], "-m", "synapse.app.homeserver", "-c", "synapse.yaml"]
    subprocess.run([*command, "--generate-keys"], cwd=tmp_path, check=True)

    def is_up():
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    with (
        (tmp_path / "synapse.log").open("w") as log,
        subprocess.Popen(command, cwd=tmp_path, stderr=log) as server,
    ):
        try:
            wait_for(is_up)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def answer_with_a_placeholder_and_an_edit(client, posts):
    async def chat(room, event):
        if event.sender == client.user_id or event.body == "Thinking...":
            return
        posts.append(client.user_id)
        draft = await client.room_send(
            room.room_id, "m.room.message", {"msgtype": "m.text", "body": "Thinking..."}
        )
        final = {"msgtype": "m.text", "body": f"Answer {len(posts)}"}
        relation = {"rel_type": "m.replace", "event_id": draft.event_id}
        await client.room_send(
            room.room_id, "m.room.message", final | {"m.new_content": final, "m.relates_to": relation}
        )

    client.add_event_callback(chat, nio.RoomMessageText)


def test_two_bots_that_answer_each_others_edits_are_stopped(homeserver, db):
    posts, notices = [], []
    config = {
        "botIds": ["@a:localhost", "@b:localhost"],
        "maxEventsPerWindow": 99,
        "runaway": {"maxTurns": TURNS},
    }

    async def main(guard):
        a, b = clients = [nio.AsyncClient(homeserver) for _ in "ab"]
        for name, client in zip("ab", clients, strict=True):
            await client.register(name, "password")
        room = (await a.room_create(invite=[b.user_id])).room_id
        await b.join(room)
        for name, client in zip("ab", clients, strict=True):
            await client.sync()
            answer_with_a_placeholder_and_an_edit(client, posts)
            guard.protect(client, account_id=name)
        syncing = [asyncio.create_task(client.sync_forever(1000)) for client in clients]
        await a.room_send(room, "m.room.message", {"msgtype": "m.text", "body": "Hello"})
        seen = None
        while seen != (seen := len(posts)) and seen < 5 * TURNS:
            await asyncio.sleep(4)
        for task, client in zip(syncing, clients, strict=True):
            task.cancel()
            await client.close()

    with Guard(db, config, on_notice=notices.append) as guard:
        asyncio.run(main(guard))
    assert posts.count("@b:localhost") == TURNS and len(posts) <= 2 * TURNS
    assert any(each.kind == "stop" for each in notices)
