"""Times whole `wf run` processes on generated workflows, and checks every result.

    cargo build --release
    python3 benches/whole_runs.py                           # embedded
    (eval "$(ops/stack)"; python3 benches/whole_runs.py)    # one scheduler and two workers

Run it with nothing else on the machine, and with $TMPDIR on a real disk: on tmpfs, a sync is free.
"""

import argparse
import contextlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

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


@contextlib.contextmanager
def cluster(wf: Path, folder: Path) -> Iterator[None]:
    os.environ["WF_NAMESPACE"] = f"bench-{os.urandom(4).hex()}"
    roles = ("scheduler", "worker", "worker") if "WF_REDIS_URL" in os.environ else ()
    nodes = [subprocess.Popen([wf, role], cwd=folder, stderr=subprocess.DEVNULL) for role in roles]
    try:
        time.sleep(1 if nodes else 0)
        yield
    finally:
        for node in nodes:
            node.terminate()
            node.wait()


def seconds(wf: Path, folder: Path, tasks: Tasks, expected: Callable[[int], int], repeat: int) -> float:
    """The median of `repeat` runs, after one that is not timed."""
    outputs = {"result": f"$.tasks.{tasks[-1]['id']}.outputs.result"}
    (folder / "flow.yaml").write_text(json.dumps({"parameters": {"x": "integer"}, "tasks": tasks, "outputs": outputs}))
    samples = []
    for x in random.sample(range(10**6), repeat + 1):
        began = time.perf_counter()
        run = subprocess.run([wf, "run", "flow.yaml", "--param", f"x={x}"], cwd=folder, capture_output=True, text=True)
        samples.append(time.perf_counter() - began)
        if run.returncode or json.loads(run.stdout) != {"result": expected(x)}:
            sys.exit(f"wrong result for x={x}: {run.stdout}{run.stderr}")
    return statistics.median(samples[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wf", type=Path, default=Path(__file__).parent.parent / "target/release/wf")
    parser.add_argument("--repeat", type=int, default=9)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the size of each workload")
    args = parser.parse_args()
    wf, links, items = args.wf.resolve(), 200 * args.scale, 5000 * args.scale
    os.environ.setdefault("WF_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as name, cluster(wf, folder := Path(name)):
        (folder / "bench.py").write_text(FUNCTIONS)
        workloads: list[tuple[str, Tasks, Callable[[int], int]]] = [
            ("one task", chain(1), lambda x: x + 1),
            (f"chain, {links}", chain(links), lambda x: x + links),
            (f"fanout, {items}", fanout(items), lambda x: items * (x + 2) + sum(range(items))),
        ]
        times = [(title, seconds(wf, folder, tasks, expected, args.repeat)) for title, tasks, expected in workloads]
    for title, whole in times:
        print(f"{title:16} {whole:7.3f} s whole, {whole - times[0][1]:7.3f} s less one task")


if __name__ == "__main__":
    main()
