"""One HTTP server for all the mocks, on an event loop in a thread of its own."""

import asyncio
import itertools
import json
import queue
import socket
import threading
import time
import urllib.parse
from dataclasses import dataclass, field

from aiohttp import web

serial = itertools.count(1000)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@dataclass
class Post:
    account: str
    room: str
    text: str
    id: str
    number: int = field(default_factory=lambda: next(serial))  # orders the posts of all platforms


class Platform:
    """Serves the paths that start with one of `prefixes`. Senders whose names start with "bot" are bots."""

    prefixes = ()

    def __init__(self):
        self.posts = []
        self.on_post = lambda post: None
        self.server = None

    def record(self, account, room, text, post_id):
        self.posts.append(post := Post(account, str(room), text or "", str(post_id)))
        self.on_post(post)

    def edit(self, post_id, text):
        for post in self.posts:
            if post.id == str(post_id):
                post.text = text

    def posts_in(self, room):
        return [post for post in self.posts if post.room == str(room)]


class Loop:
    """An event loop in a thread of its own. Closing it cancels what is still running."""

    def __init__(self):
        started = queue.Queue()

        async def run():
            started.put((asyncio.get_running_loop(), closing := asyncio.Event()))
            await closing.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(run()), daemon=True)
        self._thread.start()
        self.loop, self._closing = started.get()

    def spawn(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def call(self, coroutine):
        return self.spawn(coroutine).result(60)

    def close(self):
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(60)


class Server(Loop):
    def __init__(self, *platforms):
        super().__init__()
        self.platforms = platforms
        for platform in platforms:
            platform.server = self
        self.runner = self.call(self._start())
        self.port = self.listen()
        self.url = f"http://127.0.0.1:{self.port}"

    def listen(self, tls=None):
        async def start():
            await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=tls).start()

        self.call(start())
        return self.runner.addresses[-1][1]

    def close(self):
        self.call(self.runner.cleanup())
        super().close()

    async def _start(self):
        app = web.Application(client_max_size=2**24)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        return runner

    async def _handle(self, request):
        platform = next((each for each in self.platforms if request.path.startswith(each.prefixes)), None)
        if platform is None:
            raise web.HTTPNotFound
        if request.content_type == "multipart/form-data":
            body = dict(await request.post())
        else:
            raw = await request.text()
            body = json.loads(raw) if raw.startswith(("{", "[")) else dict(urllib.parse.parse_qsl(raw))
        answer = await platform.handle(
            request, dict(request.query) | body if isinstance(body, dict) else body
        )
        if isinstance(answer, web.StreamResponse):
            return answer
        return web.Response(body=json.dumps(answer).encode(), content_type="application/json")


async def poll(waiting):
    """What a long poll returns: the next item, or nothing after a short wait."""
    for _ in range(50):
        if waiting:
            return [waiting.pop(0)]
        await asyncio.sleep(0.005)
    return []
