"""Times what the six workloads leave out, as whole `wf` processes.

    cargo build --release
    python3 benches/shapes.py [--cluster] [flat] [shapes] [tracing] [idle]
    python3 benches/shapes.py [--cluster] dags --dags FOLDER

FOLDER holds JSON files of the form {"tasks": [{"id", "parents", "runtime_s"}]}.
"""

import argparse
import graphlib
import http.server
import json
import os
import statistics
import sys
import threading
import time
from pathlib import Path
from typing import Any

from stack import RELEASE, Cluster, cluster
from workloads import FUNCTIONS, Tasks, chain, fanout, inc, restart_nodes, seconds

MORE_FUNCTIONS = """
def text(size, seed=0): return (f"{seed:08}" * (size // 8))
def length(value): return len(value)
def count(values): return len([value for value in values if value is not None])
def table(rows): return [{"id": at, "text": text(2048, at)} for at in range(rows)]
def lengths(values): return sum(map(len, values))
def totals(values): return sum(map(sum, values))
def add_all(**values): return sum(values.values())
def record(x): return {"id": x, "tags": ["a", "b"], "score": 0.5}
def ids(values): return sum(value["id"] for value in values)
def fussy(x): return 1 // (x % 50)
async def nap(seconds):
    import asyncio
    await asyncio.sleep(seconds)
"""
ITEMS = 5000


def call(name: str, function: str, **inputs: object) -> dict[str, Any]:
    return {"id": name, "function": f"bench:{function}", "inputs": inputs}


def each(count: int, task: dict[str, Any]) -> dict[str, Any]:
    return {"id": "each", "iterator": {"over": f"[1..{count}]"}, "task": {k: v for k, v in task.items() if k != "id"}}


def run(made: Cluster, tasks: Tasks, expected: object, *flags: str, repeat: int = 3) -> float:
    """With the parameter `x` at 1."""
    outputs = {} if expected is None else {"result": f"$.tasks.{tasks[-1]['id']}.outputs.result"}
    flow = {"parameters": {"x": {"type": "integer", "default": 1}}, "tasks": tasks, "outputs": outputs}
    (made.project / "flow.yaml").write_text(json.dumps(flow))
    return seconds(
        made, "run", "flow.yaml", *flags, repeat=repeat, expected=None if expected is None else [{"result": expected}]
    )


def flat(made: Cluster, args: argparse.Namespace) -> None:
    def per_task(when: str, links: tuple[int, ...], items: tuple[int, ...]) -> None:
        start = run(made, chain(1), 2, repeat=9)
        for size in links:
            took = run(made, chain(size), size + 1, repeat=5 if size < 1000 else 1)
            print(f"{when}: chain of {size}: {1e6 * (took - start) / size:.0f} µs a task")
        for size in items:
            took = run(made, fanout(size), 3 * size + sum(range(size)), repeat=5 if size <= ITEMS else 1)
            print(f"{when}: map of {size}: {1e6 * (took - start) / size:.0f} µs a task")
        status, listing = seconds(made, "status", "last"), seconds(made, "list")
        shell = run(made, [{"id": "a", "shell": "true"}], None, repeat=21)
        print(f"{when}: status {1e3 * status:.0f} ms, list {1e3 * listing:.0f} ms, one shell task {1e3 * shell:.1f} ms")

    per_task("new store", (200, 20_000), (ITEMS, args.items))
    run(made, [each(args.items, {**call("", "fussy", x="{{ item }}"), "on_error": "continue"})], None, repeat=1)
    print(f"status of such a map with 2% failed: {1e3 * seconds(made, 'status', 'last'):.0f} ms")
    (made.folder / "rows.csv").write_text("x\n" + "".join(f"{x}\n" for x in range(args.runs)))
    run(made, chain(1), 2, repeat=1)
    began, lines = time.perf_counter(), made.call("run", "flow.yaml", "--each", "../rows.csv").stdout.splitlines()
    print(f"--each of {args.runs} rows: {time.perf_counter() - began:.1f} s")
    if [json.loads(line)["outputs"] for line in lines] != [{"result": x + 1} for x in range(args.runs)]:
        sys.exit("--each is wrong")
    per_task(f"after {args.runs} runs", (200,), (ITEMS,))


def shapes(made: Cluster, _: argparse.Namespace) -> None:
    def last(function: str) -> dict[str, Any]:
        return call("last", function, values={"task": "each"})

    gauss, item = ITEMS * (ITEMS + 1) // 2, "{{ item }}"
    schema = {
        "type": "object",
        "required": ["id"],
        "properties": {"id": {"type": "integer"}, "tags": {"items": {"type": "string"}}},
    }
    templated = call("", "length", value="{% for i in range(3) %}{{ (item % 10) | string | upper }}-{% endfor %}")
    big, rows = {"task": "big"}, call("big", "table", rows=ITEMS)
    cases: dict[str, tuple[Tasks, int]] = {
        "plain": ([each(ITEMS, inc(item)), last("total")], gauss + ITEMS),
        "a template": ([each(ITEMS, templated), last("total")], 6 * ITEMS),
        "a `when` that skips half": ([each(ITEMS, {**inc(item), "when": "item % 2 = 0"}), last("count")], ITEMS // 2),
        "a schema": (
            [
                each(ITEMS, {**call("", "record", x=item), "outputs": [{"name": "r", "source": "$", "type": schema}]}),
                last("ids"),
            ],
            gauss,
        ),
        "10 KiB values": ([each(ITEMS, call("", "text", size=10240, seed=item)), last("lengths")], 10240 * ITEMS),
        "nested, 50 by 100": ([each(50, each(100, inc(item))), last("totals")], 50 * 5150),
        "all read one 10 MiB text": (
            [call("big", "text", size=10 << 20), each(ITEMS, call("", "length", value=big)), last("total")],
            ITEMS * (10 << 20),
        ),
        "each a row of a 10 MiB list": (
            [
                rows,
                each(ITEMS, call("", "length", value="{{ tasks.big.outputs.result[item - 1].text }}")),
                last("total"),
            ],
            ITEMS * 2048,
        ),
        "all get that whole list": ([rows, each(ITEMS, call("", "length", value=big)), last("total")], ITEMS * ITEMS),
        "a fan-in of 10,000": (
            [
                *(call(f"t{at}", "inc", x=at) for at in range(10_000)),
                call("last", "add_all", **{f"v{at}": {"task": f"t{at}"} for at in range(10_000)}),
            ],
            10_000 * 10_001 // 2,
        ),
    }
    for title, (tasks, expected) in cases.items():
        print(f"{title:28} {run(made, tasks, expected):.2f} s")


def dags(made: Cluster, args: argparse.Namespace) -> None:
    for file in sorted(args.dags.glob("*.json")):
        tasks = {task["id"]: task for task in json.loads(file.read_text())["tasks"]}
        ends: dict[str, float] = {}
        for name in graphlib.TopologicalSorter({name: task["parents"] for name, task in tasks.items()}).static_order():
            ends[name] = tasks[name]["runtime_s"] + max((ends[parent] for parent in tasks[name]["parents"]), default=0)
        scale = 10 / max(ends.values())
        flow = [
            {**call(name, "nap", seconds=task["runtime_s"] * scale), "depends_on": task["parents"]}
            for name, task in tasks.items()
        ]
        took = run(made, flow, None, "--slots", "function=4000", repeat=1)
        print(f"{file.stem}, {len(tasks)} tasks: {took:.2f} s, {10 * (took - 10):.1f}% over")


class Collector(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    attempts = 0

    def do_POST(self) -> None:
        Collector.attempts += self.rfile.read(int(self.headers["Content-Length"])).count(b"attempt 1")
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def tracing(made: Cluster, _: argparse.Namespace) -> None:
    collector = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    made.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{collector.server_port}"
    times: dict[str, list[float]] = {"true": [], "false": []}
    rounds, repeat = 15, 3
    for is_disabled in rounds * list(times):
        made.env["OTEL_SDK_DISABLED"] = is_disabled
        restart_nodes(made)
        run(made, chain(1), 2, repeat=1)
        times[is_disabled].append(run(made, fanout(ITEMS), 3 * ITEMS + sum(range(ITEMS)), repeat=repeat))
    restart_nodes(made)
    if Collector.attempts < rounds * repeat * ITEMS:
        sys.exit(f"only {Collector.attempts} attempts were traced")
    plain, traced = map(statistics.median, times.values())
    print(f"fanout: {plain:.3f} s, and traced {traced:.3f} s: {100 * (traced / plain - 1):.0f}% more")


def idle(made: Cluster, _: argparse.Namespace) -> None:
    """The server, and any scheduler and workers. Their guardians and Python processes sleep in a read."""

    def ticks() -> int:
        stats = (Path(f"/proc/{node.pid}/stat").read_text().rpartition(")")[2].split() for node in made.processes)
        return sum(int(fields[11]) + int(fields[12]) for fields in stats)

    run(made, chain(3), 4)
    made.start("server", "flow.yaml", "--listen", "127.0.0.1:0")
    time.sleep(1)
    before = ticks()
    time.sleep(20)
    share = (ticks() - before) / os.sysconf("SC_CLK_TCK") / 20
    print(f"idle: {share:.2%} of a core in {len(made.processes)} processes")


def main() -> None:
    parts = {"flat": flat, "shapes": shapes, "dags": dags, "tracing": tracing, "idle": idle}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["flat", "shapes", "tracing", "idle"])
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--cluster", action="store_true", help="one scheduler and two workers")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--dags", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    for name in args.parts:
        with cluster(args.wf, args.cluster) as made:
            (made.project / "bench.py").write_text(FUNCTIONS + MORE_FUNCTIONS)
            restart_nodes(made, 2000 if name == "dags" else 64)
            run(made, chain(1), 2, repeat=1)
            parts[name](made, args)


if __name__ == "__main__":
    main()
