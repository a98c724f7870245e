"""The floor for `waiting`: the function that wf calls, on a bare event loop for each core."""

import asyncio
import multiprocessing
import os
from functools import cache

import wf_tasks
from common import FanoutFloor, Sandbox

CORES = os.cpu_count() or 1
# One for the life of a process, as the function keeps its session.
runner = cache(asyncio.Runner)


def post_all(values: range) -> int:
    async def gather() -> int:
        return sum(await asyncio.gather(*map(wf_tasks.post, values)))

    return runner().run(gather())


class Engine(FanoutFloor):
    version = "asyncio"
    workload = "waiting"

    def __init__(self, box: Sandbox) -> None:
        super().__init__(box)
        self.pool = box.enter_context(multiprocessing.get_context("spawn").Pool(CORES))
        box.processes += [("loop", child.pid) for child in multiprocessing.active_children() if child.pid]

    def fanout(self, kind: str, x: int, n: int) -> int:
        return sum(self.pool.map(post_all, [range(x + 1 + core, x + 1 + n, CORES) for core in range(CORES)]))
