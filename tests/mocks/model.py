import asyncio
import json
import re
from typing import NamedTuple

from aiohttp import web

from tests.mocks.server import Platform, serial

PRICE = {"input": 1, "output": 10, "cacheRead": 0, "cacheWrite": 0}  # for a million tokens
_USAGE = {"prompt_tokens": 10_000, "completion_tokens": 1000, "total_tokens": 11_000}
COST_OF_A_CALL = 0.02


class Call(NamedTuple):
    """One request to the model."""

    session: str
    text: str  # all that the model has been told since it last spoke
    has_used_tool: bool  # so this is a later call of the same run


class Tool(NamedTuple):
    name: str
    arguments: dict


class Model(Platform):
    """Says something new each time: as plain text, in several `paragraphs`, or `by_tool`.

    A `script` may answer a `Call` otherwise, with text or a `Tool`.
    """

    prefixes = ("/model/",)

    def __init__(self):
        super().__init__()
        self.log, self.by_tool, self.paragraphs, self.delay = [], False, 1, 0
        self.script = lambda call: None

    @property
    def calls(self):
        return len(self.log)

    async def handle(self, request, body):
        self.log.append(call := _call_in(body["messages"]))
        await asyncio.sleep(self.delay)
        answer = self.script(call) or self._usual_answer(call)
        delta, finish = {"content": answer}, "stop"
        if isinstance(answer, Tool):
            function = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
            tool_call = {"index": 0, "id": f"call{next(serial)}", "type": "function", "function": function}
            delta, finish = {"tool_calls": [tool_call]}, "tool_calls"
        chunks = [
            {"choices": [{"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": _USAGE},
        ]
        events = [json.dumps({"id": "c", "object": "chat.completion.chunk"} | each) for each in chunks]
        return web.Response(
            text="".join(f"data: {each}\n\n" for each in (*events, "[DONE]")),
            content_type="text/event-stream",
        )

    def _usual_answer(self, call):
        paragraphs = (f"This is answer {next(serial)}, and it is a new one." for _ in range(self.paragraphs))
        text = "\n\n".join(paragraphs)
        if not self.by_tool:
            return text
        return "NO_REPLY" if call.has_used_tool else Tool("message", {"action": "send", "message": text})


def _call_in(messages):
    roles = [each["role"] for each in messages]
    since = messages[len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 1 :]
    session = re.search(r"Runtime: .*?session=([^\s\\|]+)", json.dumps(messages))
    text = json.dumps([each["content"] for each in since])
    return Call(
        session[1] if session else "", text, "tool" in roles[-2:]
    )  # OpenClaw adds one message after it
