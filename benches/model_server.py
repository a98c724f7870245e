"""A stand-in for OpenAI's API that streams, enforces a rate limit and keeps count, on a thread of the benchmark."""

import asyncio
import collections
import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass, field

INPUT_TOKENS, OUTPUT_TOKENS = 20, 50


@dataclass
class Behaviour:
    """What the server does, and what it has seen."""

    per_second: int = 0
    """It refuses a call if it has taken this many in the last second."""
    chunks: int = 1
    pause: float = 0
    """Before each chunk."""
    turns: int = 0
    """A conversation gets this many tool calls before its answer."""
    served: int = 0
    refused: int = 0
    open: int = 0
    most_open: int = 0
    taken_at: collections.deque[float] = field(default_factory=collections.deque)

    def admits(self) -> bool:
        now = time.monotonic()
        while self.taken_at and self.taken_at[0] <= now - 1:
            self.taken_at.popleft()
        if 0 < self.per_second <= len(self.taken_at):
            self.refused += 1
            return False
        self.taken_at.append(now)
        return True


def chunk(*events: object) -> bytes:
    data = "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events).encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


WORD = chunk({"choices": [{"delta": {"content": "word "}}]})
CALL = {"index": 0, "id": "c", "function": {"name": "read", "arguments": '{"path": "wf.toml"}'}}
USAGE = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
END = chunk({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": USAGE}, "[DONE]") + b"0\r\n\r\n"


class ModelServer:
    def __init__(self) -> None:
        self.behaviour = Behaviour()
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=8192))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                await self.answer(await reader.readexactly(int(length[1])), writer)

    async def answer(self, body: bytes, writer: asyncio.StreamWriter) -> None:
        seen = self.behaviour
        if not seen.admits():
            writer.write(b"HTTP/1.1 429 Slow\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n")
            return
        seen.served, seen.open = seen.served + 1, seen.open + 1
        seen.most_open = max(seen.most_open, seen.open)
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        for _ in range(seen.chunks):
            await asyncio.sleep(seen.pause)
            writer.write(WORD)
        if body.count(b'"tool_call_id"') < seen.turns:
            writer.write(chunk({"choices": [{"delta": {"tool_calls": [CALL]}}]}))
        seen.open -= 1
        writer.write(END)
