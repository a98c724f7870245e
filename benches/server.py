"""Times the server's requests on a large graph, a large map and a store of many runs.

cargo build --release
python3 benches/server.py [--cluster] [--stay]
"""

import argparse
import http.client
import json
import random
import secrets
import socket
import statistics
import sys
import time
from pathlib import Path

from stack import RELEASE, Cluster, Process, cluster, wait_until

ITEMS = RUNS = 100_000


def write_project(made: Cluster) -> None:
    (made.project / "steps.py").write_text("def check(n):\n    return 1 / (n % 1000 - 999)\n")
    chance = random.Random(1)
    graph = [
        {
            "id": f"t{at}",
            "shell": "true",
            "depends_on": [f"t{it}" for it in chance.sample(range(at // 2), min(at // 2, 3))],
        }
        for at in range(2000)
    ]
    item = {"function": "steps:check", "inputs": {"n": "{{ item }}"}}
    flows = {
        "graph": {"tasks": graph},
        "map": {"tasks": [{"id": "each", "iterator": {"over": f"[0..{ITEMS - 1}]"}, "task": item}]},
        "row": {"parameters": {"n": "integer"}, "tasks": [{"id": "a", **item, "inputs": {"n": {"parameter": "n"}}}]},
    }
    for name, flow in flows.items():
        (made.project / f"{name}.yaml").write_text(json.dumps(flow))
    (made.project / "rows.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(RUNS)))


def start_server(made: Cluster, *files: str) -> tuple[Process, int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    made.env["WF_TOKEN"] = secrets.token_hex()
    server = made.start("server", *files, "--listen", f"127.0.0.1:{port}")
    wait_until(lambda: f"127.0.0.1:{port}" in (made.folder / "log").read_text())
    return server, port


def milliseconds(made: Cluster, port: int, path: str) -> float:
    connection, began = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
    connection.request("GET", f"/api/{path}", headers={"Authorization": f"Bearer {made.env['WF_TOKEN']}"})
    reply = connection.getresponse()
    body = reply.read()
    if reply.status != 200:
        sys.exit(f"{path}: {body!r}")
    return 1000 * (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--cluster", action="store_true", help="one scheduler and one worker")
    parser.add_argument("--stay", action="store_true", help="leave the server up until Ctrl-C, to try the UI on it")
    args = parser.parse_args()
    with cluster(args.wf, args.cluster) as made:
        write_project(made)
        for role in ("scheduler", "worker") if args.cluster else ():
            made.start(role)
        made.call("run", "row.yaml", "--each", "rows.jsonl")
        for name in ("graph", "map"):
            made.call("run", f"{name}.yaml", "--run-id", name)
        server, port = start_server(made, "graph.yaml", "map.yaml")
        of_graph = ["graph", "outline", "task?path=t1999"]
        of_map = ["outline", "items?path=each&from=90000", "items?path=each&failed=true", "task?path=each[99999]"]
        paths = ["runs", "runs?status=failed", "runs?workflow=none", "statistics", "questions", "sessions"]
        for path in [*paths, *(f"runs/graph/{it}" for it in of_graph), *(f"runs/map/{it}" for it in of_map)]:
            first, *later = (milliseconds(made, port, path) for _ in range(6))
            print(f"{path:42} first {first:7.1f} ms, then {statistics.median(later):6.1f} ms", flush=True)
        if args.stay:
            print(f"http://127.0.0.1:{port}/#token={made.env['WF_TOKEN']}", flush=True)
            server.wait()


if __name__ == "__main__":
    main()
