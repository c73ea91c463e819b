import asyncio
import json

from aiohttp import web

from tests.mocks.server import Platform, serial

PRICE = {"input": 1, "output": 10, "cacheRead": 0, "cacheWrite": 0}  # for a million tokens
_USAGE = {"prompt_tokens": 10_000, "completion_tokens": 1000, "total_tokens": 11_000}
COST_OF_A_CALL = 0.02


class Model(Platform):
    """Says something new each time: as plain text, in several `paragraphs`, or `by_tool`."""

    prefixes = ("/model/",)

    def __init__(self):
        super().__init__()
        self.calls, self.by_tool, self.paragraphs, self.delay = 0, False, 1, 0

    async def handle(self, request, body):
        self.calls += 1
        await asyncio.sleep(self.delay)
        text = "\n\n".join(
            f"This is answer {next(serial)}, and it is a new one." for _ in range(self.paragraphs)
        )
        has_posted = "tool" in [each["role"] for each in body["messages"][-2:]]  # OpenClaw adds one
        delta, finish = {"content": "NO_REPLY" if self.by_tool else text}, "stop"
        if self.by_tool and not has_posted:
            call = {"name": "message", "arguments": json.dumps({"action": "send", "message": text})}
            delta = {
                "tool_calls": [
                    {"index": 0, "id": f"call{next(serial)}", "type": "function", "function": call}
                ]
            }
            finish = "tool_calls"
        chunks = [
            {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": _USAGE},
        ]
        events = [json.dumps({"id": "c", "object": "chat.completion.chunk"} | each) for each in chunks]
        return web.Response(
            text="".join(f"data: {each}\n\n" for each in (*events, "[DONE]")),
            content_type="text/event-stream",
        )
