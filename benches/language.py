"""Times `wf validate`, each construct and `--each` as whole processes, at a usual size and at ten times that.

cargo build --release
python3 benches/language.py [--cluster]
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from stack import RELEASE, cluster
from workloads import FUNCTIONS, Tasks, inc, restart_nodes, seconds

Commands = list[list[str]]
RUN = ["run", "flow.yaml"]
ONE_TASK = {"parameters": {"x": "integer"}, "tasks": [{"id": "a", **inc({"parameter": "x"})}]}


def to_validate(folder: Path, size: int) -> Commands:
    """Prompts with schemas, commands and functions with conditions, as people write them."""
    kinds = (
        "    prompt:\n      template: 'Rate {{ text }} for {{ parameters.who | upper }}'\n      output_schema:\n"
        "        {type: object, required: [stdout], properties: {stdout: {type: string, maxLength: NUMBER}}}\n",
        "    shell: echo {{ text }} | wc -c\n    retry: {max_attempts: 2}\n",
        "    function: bench:inc\n    when: $length(text) > NUMBER && parameters.who != 'me'\n",
    )
    tasks = (
        f"  - id: t{at}\n    inputs: {{text: {{task: t{at - 1}, output: stdout}}}}\n"
        + kinds[at % 3].replace("NUMBER", str(at))
        for at in range(1, size)
    )
    (folder / "flow.yaml").write_text("parameters: {who: string}\ntasks:\n  - {id: t0, shell: date}\n" + "".join(tasks))
    return [["validate", "flow.yaml"]]


def to_run(tasks: Callable[[int], Tasks], *then: list[str]) -> Callable[[Path, int], Commands]:
    def prepare(folder: Path, size: int) -> Commands:
        (folder / "flow.yaml").write_text(json.dumps({"tasks": tasks(size)}))
        return [RUN, *then]

    return prepare


def each(folder: Path, size: int) -> Commands:
    (folder / "rows.csv").write_text("x\n" + "".join(f"{x}\n" for x in range(size)))
    return [["run", "one.yaml", "--each", "rows.csv"]]


def over(size: int, task: dict[str, Any], **iterator: object) -> Tasks:
    return [{"id": "each", "iterator": {"over": f"[1..{size}]", **iterator}, "task": task}]


def loop(size: int) -> Tasks:
    return [{"id": "loop", "until": f"result = {size}", "task": inc("{{ previous or 0 }}")}]


def parallel(size: int) -> Tasks:
    branches = [{"id": f"t{at}", **inc(at)} for at in range(size)]
    return [{"id": "all", "branches": [branch["id"] for branch in branches]}, *branches]


TOTAL = {"name": "total", "initial": 0, "update": "result"}
NESTED = {"workflow": "one.yaml", "inputs": {"x": "{{ item }}"}}
WORKLOADS: list[tuple[str, int, Callable[[Path, int], Commands]]] = [
    ("validate, tasks", 50, to_validate),
    ("validate, tasks", 2000, to_validate),
    ("loop, rounds", 100, to_run(loop)),
    ("accumulator, items", 200, to_run(lambda size: over(size, inc("{{ total }}"), accumulator=TOTAL))),
    ("parallel, branches", 1000, to_run(parallel)),
    ("map of workflows, items", 2000, to_run(lambda size: over(size, NESTED))),
    ("--changed, unchanged items", 5000, to_run(lambda size: over(size, inc("{{ item }}")), ["resume", "--changed"])),
    ("--each, rows", 1000, each),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--cluster", action="store_true", help="one scheduler and two workers")
    args = parser.parse_args()
    with cluster(args.wf, args.cluster) as made:
        restart_nodes(made)
        (made.project / "bench.py").write_text(FUNCTIONS)
        (made.project / "one.yaml").write_text(json.dumps(ONE_TASK))
        for title, usual, prepare in WORKLOADS:
            print(f"{title:28}", end="")
            for size in (usual, 10 * usual):
                commands = prepare(made.project, size)
                for command in commands:
                    seconds(made, *command, repeat=1)
                print(f" {size:8} {seconds(made, *commands[-1], repeat=3):7.3f} s", end="")
            print(flush=True)


if __name__ == "__main__":
    main()
