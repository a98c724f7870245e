"""The functions of wf's workflows. They are those of `common`, without the harness's imports."""

import os
from typing import Any

_session: Any = None


def inc(x: int) -> int:
    return x + 1


def add(left: int, right: int) -> int:
    return left + right


def total(values: list[int]) -> int:
    return sum(values)


async def post(x: int) -> int:
    import aiohttp

    global _session
    if _session is None:
        _session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))
    async with _session.post(f"http://127.0.0.1:{os.environ['MOCK_PORT']}/", data=str(x)) as reply:
        return int(await reply.read())
