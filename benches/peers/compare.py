"""Runs each workload on wf and on the peers, one at a time, and prints the figures and ratios as Markdown."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

WORKLOADS = ["chain", "fanout", "runs", "latency", "waiting", "shell"]
# By name: the adapter and its settings. These run tasks in the process that drives the workflow.
EMBEDDED = {
    "Restate steps": ["restate"],
    "DBOS, Postgres": ["dbos"],
    "DBOS, SQLite": ["dbos", "db=sqlite"],
    "LangGraph": ["langgraph"],
}
# These hand tasks to workers.
CLUSTER = {
    "Restate calls": ["restate", "mode=call"],
    "Celery": ["celery", "queue=quorum"],
    "Temporal": ["temporal"],
}
WF = {
    f"wf {mode}, {via.upper()}": ["wf", f"mode={mode}", f"via={via}"]
    for mode in ("embedded", "cluster")
    for via in ("http", "cli")
}
ENGINES = {**WF, "Floor: the protocol alone": ["floor"], "Floor: xargs -P2": ["xargs"], **EMBEDDED, **CLUSTER}
# By adapter, where it does not run them all.
WORKLOADS_OF = {"floor": ["chain", "latency"], "xargs": ["shell"]}
# A row's title, workload, and the figure of a result that counts.
FIGURES: list[tuple[str, str, Callable[[dict[str, Any]], float]]] = [
    ("chain, s", "chain", lambda result: result["seconds"]),
    ("fanout, s", "fanout", lambda result: result["seconds"]),
    ("runs, s", "runs", lambda result: result["seconds"]),
    ("latency p50, ms", "latency", lambda result: result["p50_ms"]),
    ("latency p99, ms", "latency", lambda result: result["p99_ms"]),
    ("waiting, s above 1", "waiting", lambda result: result["seconds"] - 1),
    ("shell, s", "shell", lambda result: result["seconds"]),
]
Results = dict[tuple[str, str], dict[str, Any]]


def measure(name: str, workload: str) -> dict[str, Any]:
    adapter, *settings = ENGINES[name]
    # The samples of wf and the floors are short, so noise weighs more in each.
    repeat = 9 if adapter in ("wf", *WORKLOADS_OF) and workload != "latency" else 3
    command = [str(Path(__file__).with_name("run")), adapter, workload, f"--repeat={repeat}", "--timeout=400"]
    result: dict[str, Any] = json.loads(subprocess.check_output([*command, *(f"--set={pair}" for pair in settings)]))
    return {"name": name, **result}


def table(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def report(results: Results) -> None:
    columns = [
        {name: figure(result) for (name, of), result in results.items() if of == workload}
        for _, workload, figure in FIGURES
    ]
    rows = [["", *(title for title, _, _ in FIGURES)]]
    for name in [name for name in ENGINES if any(name in column for column in columns)]:
        cells = []
        for (_, workload, _), column in zip(FIGURES, columns):
            rivals = {**EMBEDDED, **CLUSTER} if workload == "waiting" else EMBEDDED if "embedded" in name else CLUSTER
            best = min((column[rival] for rival in rivals if rival in column), default=None)
            ratio = f" (**{best / column[name]:.1f}x**)" if best and name in WF and name in column else ""
            cells.append(f"{column[name]:.3g}{ratio}" if name in column else "")
        rows.append([name, *cells])
    print(table(rows))
    fanouts = [(name, result) for (name, workload), result in results.items() if workload == "fanout"]
    rows = [["", "Version", "Durability", "Peak MiB on fanout"]]
    for name, result in fanouts:
        memory = ", ".join(f"{role} {mib}" for role, mib in result["rss_by_role"].items())
        rows += [] if "CLI" in name else [[name, result["version"], result["durability"], memory]]
    print(table(rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--only", default="", metavar="TEXT", help="the engines whose names hold this")
    parser.add_argument(
        "--log", type=Path, help="keeps each result as a JSON line; those that it holds are not run again"
    )
    args = parser.parse_args()
    lines = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    results: Results = {(result["name"], result["workload"]): result for result in map(json.loads, lines)}
    for workload in args.workload or WORKLOADS:
        for name in [name for name in ENGINES if args.only in name and (name, workload) not in results]:
            if workload in WORKLOADS_OF.get(ENGINES[name][0], WORKLOADS):
                result = results[name, workload] = measure(name, workload)
                print(
                    f"{workload}, {name}: {result['samples_s']}; others' CPU {result['other_cpu_s']} s", file=sys.stderr
                )
                if args.log:
                    with args.log.open("a") as log:
                        print(json.dumps(result), file=log)
    report(results)


if __name__ == "__main__":
    main()
