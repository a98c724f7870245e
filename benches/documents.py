"""Times Markdown workflows, graph packages and `wf sessions` as whole processes.

cargo build --release
python3 benches/documents.py [--records 1000000]
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from stack import RELEASE

QUERIES = (
    "history flow0.md",
    "history flow0.md --page 100",
    "sessions",
    "sessions --agent agent7",
    "sessions --status success",
    "sessions --agent agent7 --status failed",
    "sessions --agent agent7 --channel channel0",
    "sessions --phase Phase12 --status timeout --since 2030-06-01 --until 2030-06-30",
    "sessions --since 2030-03-01 --until 2030-03-01",
    "sessions --field feature=f3",
    "sessions --field ticket=12345",
    "sessions --field feature=f3 --agent agent7 --status timeout",
    "sessions --field feature=f3 --field ticket=12345",
    "sessions --status success --json",
    "sessions --agent agent7 --group-by phase",
    "sessions --group-by phase",
    "sessions --field duration_ms>99998",
)


def timed(wf: Path, folder: Path, command: str, times: int = 1) -> float:
    """The median, in milliseconds."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("WF_")}
    each = []
    for _ in range(times):
        began = time.perf_counter()
        subprocess.run([wf, *command.split()], cwd=folder, env=environment, check=True, capture_output=True)
        each.append(1000 * (time.perf_counter() - began))
    return statistics.median(each)


def write_markers(folder: Path, records: int) -> None:
    """Ten documents of 50 phases. `agent7` never works in `channel0`, so those filters find nothing among much."""
    chance = random.Random(1)
    header = "{phase,agent,channel,status,duration_ms,tokens_used,timestamp,feature,ticket}"

    def row(phase: int) -> str:
        agent = chance.randrange(20)
        status = chance.choices(["success", "failed", "timeout"], [90, 9, 1])[0]
        when = f"2030-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}T{chance.randrange(24):02}:00:00Z"
        channel = chance.randrange(agent == 7, 3)
        measures = f"{chance.randrange(100_000)},{chance.randrange(9000)}"
        custom = f"f{chance.randrange(10)},{chance.randrange(100_000)}"
        return f' Phase{phase},agent{agent},channel{channel},{status},{measures},"{when}",{custom}\n'

    count = records // 500
    for document in range(10):
        parts = (
            f"## Phase {phase}\n```session-toon\nexecution[{count}]{header}:\n"
            + "".join(row(phase) for _ in range(count))
            + "```\n"
            for phase in range(50)
        )
        (folder / f"flow{document}.md").write_text("".join(parts))


def write_document(folder: Path, steps: int) -> None:
    parts = (f"## Step {at}\nd{at // 2}, d{at} → d{at + 1}\n```sh run\necho {at}\n```\n" for at in range(steps))
    (folder / "steps.md").write_text("## First\n→ d0\n```sh run\ntrue\n```\n" + "".join(parts))


def write_package(folder: Path, nodes: int) -> None:
    (folder / "pack").mkdir(exist_ok=True)
    for at in range(nodes):
        (folder / f"pack/{at}.md").write_text(f"Do step {at}.\n")
    graph = {
        "schemaVersion": "1.1",
        "entryNodeId": "n0",
        "nodes": [{"id": f"n{at}", "type": "step", "file": f"{at}.md"} for at in range(nodes)],
        "edges": [{"from": f"n{at}", "to": f"n{at + 1}", "label": "next"} for at in range(nodes - 1)],
    }
    (folder / "pack/workflow.graph.json").write_text(json.dumps(graph))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--records", type=int, default=1_000_000)
    arguments = parser.parse_args()

    def show(folder: Path, what: str, command: str, times: int = 1) -> None:
        print(f"| {what}`wf {command}` | {timed(arguments.wf, folder, command, times):,.0f} ms |", flush=True)

    def project(outer: str, name: str) -> Path:
        folder = Path(outer, name)
        folder.mkdir()
        (folder / "wf.toml").touch()
        return folder

    with tempfile.TemporaryDirectory() as outer:
        for size in (20, 2000, 20_000):
            folder = project(outer, f"size{size}")
            write_document(folder, size)
            write_package(folder, size)
            show(folder, f"{size:,} steps: ", "validate steps.md", 3)
            show(folder, f"{size:,} nodes: ", "validate pack", 3)
            if size <= 2000:
                show(folder, f"{size:,} commands: ", "run steps.md --no-markers")
                show(folder, f"{size:,} commands: ", "run steps.md")

        folder = project(outer, "markers")
        write_markers(folder, arguments.records)
        show(folder, f"{arguments.records:,} markers, the first ", "sessions")
        for query in QUERIES:
            show(folder, "", query, 9)

        folder = project(outer, "runs")
        task = {"id": "each", "iterator": {"over": f"[1..{arguments.records}]"}, "task": {}}
        (folder / "flow.yaml").write_text(json.dumps({"tasks": [task]}))
        show(folder, f"{arguments.records:,} items: ", "run flow.yaml")
        show(folder, "the first ", "sessions")
        for query in ("history flow.yaml", "sessions --phase each --status success", "sessions --status failed"):
            show(folder, "", query, 9)


if __name__ == "__main__":
    main()
