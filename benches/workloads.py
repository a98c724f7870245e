"""Generated workflows that the benchmarks share, and timing them as whole `wf` processes."""

import json
import statistics
import sys
import time
from typing import Any

from stack import Cluster, wait_until

FUNCTIONS = "def inc(x): return x + 1\ndef total(values): return sum(values)\n"
Tasks = list[dict[str, Any]]


def inc(source: object) -> dict[str, Any]:
    return {"function": "bench:inc", "inputs": {"x": source}}


def chain(size: int) -> Tasks:
    """Each task adds 1 to the one before."""
    return [{"id": f"t{at}", **inc({"task": f"t{at - 1}"} if at else {"parameter": "x"})} for at in range(size)]


def fanout(size: int) -> Tasks:
    """One task, then `size` side by side on its result, then their sum."""
    return [
        {"id": "root", **inc({"parameter": "x"})},
        {"id": "each", "iterator": {"over": f"[0..{size - 1}]"}, "task": inc("{{ tasks.root.outputs.result + item }}")},
        {"id": "sum", "function": "bench:total", "inputs": {"values": {"task": "each"}}},
    ]


def seconds(made: Cluster, *command: str, repeat: int = 5, expected: list[Any] | None = None) -> float:
    """The median. `expected` are the lines that it prints."""
    samples = []
    for _ in range(repeat):
        began = time.perf_counter()
        done = made.call(*command)
        samples.append(time.perf_counter() - began)
        if done.returncode or (expected is not None and [*map(json.loads, done.stdout.splitlines())] != expected):
            sys.exit(f"wf {' '.join(command)} is wrong: {done.stdout[:200]}{done.stderr}")
    return statistics.median(samples)


def restart_nodes(made: Cluster, slots: int = 64) -> None:
    """One scheduler and two workers, if it has services."""
    while made.processes:
        made.processes[-1].terminate()
        made.processes.pop().wait()
    if "WF_REDIS_URL" in made.env:
        for _ in range(2):
            made.start("worker", "--slots", f"function={slots}")
        wait_until(lambda: len(made.members("worker")) == 2)
        made.start("scheduler")
