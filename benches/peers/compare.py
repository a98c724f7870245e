"""Runs each workload on wf and on the peers, one at a time, and prints the figures and ratios as Markdown."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from engines import ENGINES, FLOORS, WF, WORKLOADS, WORKLOADS_OF
from report import FIGURES, Result, best_rival, medians, report

# A peer that takes so much longer than the best of its kind sits out the later rounds.
OUT_OF_REACH = 1.5
# A result is discarded if other processes used more than this share of a core meanwhile.
MOST_OTHER_CPU = 0.15
TRIES = 3


def measure(name: str, workload: str) -> Result:
    adapter, *settings = ENGINES[name]
    command = [str(Path(__file__).with_name("run")), adapter, workload, "--timeout=400"]
    command += [f"--set={pair}" for pair in settings]
    for _ in range(TRIES):
        result: Result = json.loads(subprocess.check_output(command))
        print(f"{workload}, {name}: {result['samples_s']}; others' CPU {result['other_cpu_s']} s", file=sys.stderr)
        # The kernel counts in ticks, which is coarse for a short sample.
        if result["other_cpu_s"] <= 0.1 + MOST_OTHER_CPU * result["seconds"]:
            return {"name": name, **result}
    sys.exit("something else keeps running on this machine; stop it")


def is_contender(results: list[Result], name: str, workload: str) -> bool:
    if name in FLOORS or name in WF:
        return "CLI" not in name
    columns = [medians(results, workload, figure) for _, of, figure, _ in FIGURES if of == workload]
    return any(column[name] <= OUT_OF_REACH * (best_rival(column, name, workload) or 0) for column in columns)


def main() -> None:
    parser = argparse.ArgumentParser(prog="compare", description=__doc__)
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--only", default="", metavar="TEXT", help="the engines whose names hold this")
    parser.add_argument("--rounds", type=int, default=5, help="they take turns, as a machine's speed drifts")
    parser.add_argument("--log", type=Path, default=Path(os.devnull), help="gets each result as a JSON line")
    args = parser.parse_args()
    results: list[Result] = []
    with args.log.open("w") as log:
        for workload in args.workload or WORKLOADS:
            names = [name for name in ENGINES if args.only in name and workload in WORKLOADS_OF.get(name, WORKLOADS)]
            for _ in range(args.rounds):
                for name in names:
                    results.append(measure(name, workload))
                    print(json.dumps(results[-1]), file=log, flush=True)
                names = [name for name in names if is_contender(results, name, workload)]
    report(results)


if __name__ == "__main__":
    main()
