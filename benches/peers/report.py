"""Prints results as Markdown tables. As a program, it reads the lines of `compare --log`."""

import json
import math
import os
import platform
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from engines import ENGINES, FLOORS, PROTOCOL, WF, rivals

Result = dict[str, Any]
# A title, its workload, the figure of a result that counts, and the targets for embedded and cluster.
FIGURES: list[tuple[str, str, Callable[[Result], float], tuple[int | None, int]]] = [
    ("chain, s", "chain", lambda result: result["seconds"], (2, 2)),
    ("fanout, s", "fanout", lambda result: result["seconds"], (5, 5)),
    ("runs, s", "runs", lambda result: result["seconds"], (3, 4)),
    ("latency p50, ms", "latency", lambda result: result["p50_ms"], (2, 2)),
    ("latency p99, ms", "latency", lambda result: result["p99_ms"], (2, 2)),
    ("waiting, s above 1", "waiting", lambda result: result["seconds"] - 1, (2, 2)),
    ("shell, s", "shell", lambda result: result["seconds"], (None, 2)),
]
# Embedded `shell` is held against this floor, and no peer.
MOST_OVER_XARGS = 1.15


def medians(results: list[Result], workload: str, figure: Callable[[Result], float]) -> dict[str, float]:
    """By engine, over the rounds."""
    rounds: dict[str, list[float]] = {}
    for result in results:
        if result["workload"] == workload:
            rounds.setdefault(result["name"], []).append(figure(result))
    return {name: statistics.median(figures) for name, figures in rounds.items()}


def best_rival(column: dict[str, float], name: str, workload: str) -> float | None:
    return min((column[rival] for rival in rivals(name, workload) if rival in column), default=None)


def cell(column: dict[str, float], name: str, workload: str, targets: tuple[int | None, int]) -> str:
    if name not in column:
        return ""
    own, best, target = column[name], best_rival(column, name, workload), targets["cluster" in name]
    if name not in WF or best is None:
        return f"{own:.3g}"
    # Rounded down, so that a miss never reads as a hit.
    notes = [f"{math.floor(10 * best / own) / 10}x"]
    if "HTTP" in name:
        floors = (floor for floor in FLOORS if floor in column and (floor != PROTOCOL or "cluster" in name))
        floor = next((column[floor] for floor in floors), None)
        is_met = best / own >= target if target else floor is not None and own / floor <= MOST_OVER_XARGS
        notes = [f"**{notes[0]}**", *([f"{own / floor:.2f} of the floor"] if floor else [])]
        notes += [] if is_met else ["**missed**"]
    return f"{own:.3g} ({', '.join(notes)})"


def by_role(figures: dict[str, int]) -> str:
    return ", ".join(f"{role} {figure}" for role, figure in figures.items() if figure)


def table(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def report(results: list[Result]) -> None:
    names = [name for name in ENGINES if any(result["name"] == name for result in results)]
    columns = [(medians(results, workload, figure), workload, targets) for _, workload, figure, targets in FIGURES]
    goals = [
        " / ".join(f"{goal}x" if goal else f"{MOST_OVER_XARGS} of the floor" for goal in row[3]) for row in FIGURES
    ]
    rows = [["", *(row[0] for row in FIGURES)], ["Target: embedded / cluster", *goals]]
    rows += [[name, *(cell(column, name, workload, goal) for column, workload, goal in columns)] for name in names]
    print(table(rows))

    rows = [["", "Version", "Durability", "Settings on fanout", "Peak MiB on fanout", "CPU µs a task on fanout"]]
    for name, result in {result["name"]: result for result in results if result["workload"] == "fanout"}.items():
        settings = ", ".join(f"{key}={value}" for key, value in result["settings"].items())
        costs = [by_role(result[figures]) for figures in ("rss_by_role", "cpu_us_by_role")]
        rows += [] if "CLI" in name else [[name, result["version"], result["durability"], settings, *costs]]
    print(table(rows))
    about = (line.partition(": ") for line in Path("/proc/cpuinfo").read_text().splitlines())
    processor = next((value for key, _, value in about if key.startswith("model name")), platform.machine())
    print(f"{os.cpu_count()} cores of {processor}; Python {platform.python_version()}")


if __name__ == "__main__":
    report([json.loads(line) for line in sys.stdin])
