"""Times commands, API routes, and input and output kinds at a size and at ten and a hundred times that.

cargo build --release
python3 benches/growth.py [--cluster] store|kinds [--only TEXT]

A row is marked if its last step takes over twice as long as the job has grown.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from model_server import ModelServer
from stack import RELEASE, Cluster, cluster

from server import milliseconds, start_server

Json = dict[str, Any]
ROWS = {"rows": {"parameter": "rows"}}
TEXT = {"text": {"file": "data/text.txt"}}
STEPS = "def same(n):\n    print(n)\n    return n\n\ndef count(n):\n    yield from range(n)\n"

COMMANDS = [
    *("list", "status", "status --json", "logs", "logs last each[7]", "wait", "resume", "cancel last"),
    *("visualize last", "queue", "audit --limit 50", "events --limit 50", "history map.yaml", "sessions"),
    *("prune --dry-run", "doctor", "test --from last --output -"),
]
ROUTES = [
    *("workflows", "triggers", "questions", "workers", "queue", "sessions", "statistics", "runs", "runs?status=failed"),
    *(f"runs/ID{part}" for part in ("", "/status", "/outline", "/values", "/graph", "/logs", "/changesets", "/events")),
    *("runs/ID/task?path=each[7]", "runs/ID/items?path=each"),
]


def reads(kind: str, **fields: object) -> Json:
    return {"inputs": {"it": {"type": kind, **fields}}}


def writes(kind: str, given: Json, **fields: object) -> Json:
    return {"inputs": given, "outputs": {"it": {"type": kind, **fields}}}


def for_each(task: Json) -> Json:
    return {"iterator": {"over": "parameters.rows"}, "task": task}


def each_writes(kind: str, **fields: object) -> Json:
    return for_each(writes(kind, {"n": "{{ item.id }}"}, **fields))


# Each has a usual size, which is that of `parameters.rows`, of the lines of the text and of the files in `tree`.
KINDS: dict[str, tuple[int, Json]] = {
    "file, glob": (100, {"inputs": {"it": {"file": "tree/*.py"}}}),
    "artifact input": (1000, reads("artifact", uri="data/text.txt")),
    "file_tree": (100, reads("file_tree", path="tree", include_content=True, max_files=10**6)),
    "code_search": (100, reads("code_search", path="tree", query="def", limit=10**6)),
    "ast_query": (100, reads("ast_query", path="tree", language="python", query="(function_definition) @f")),
    "git_state": (100, reads("git_state", include=["dirty", "diff"])),
    "pii, rows": (1000, reads("pii", source=ROWS["rows"], anonymize=True)),
    "pii, text": (1000, reads("pii", source=TEXT["text"], anonymize=True)),
    "requirements": (100, {"inputs": {**TEXT, **reads("requirements", text="{{ text }}")["inputs"]}}),
    "cache input": (100, for_each(reads("cache", key="{{ item.id }}", fallback={"value": 1}))),
    "conversation": (10, for_each({**reads("conversation", key="{{ run.run_id }}", max_turns=2), "prompt": "Hi"})),
    "settings": (100, for_each({"inputs": {"a": {"type": "seed"}, "b": {"type": "run_context"}}})),
    "prompt template": (1000, {"inputs": ROWS, "prompt": "{% for row in rows %}{{ row.mail }}{% endfor %}"}),
    "shell, lines": (1000, {"shell": {"command": "cat data/text.txt", "parser": "lines"}}),
    "shell, Markdown": (1000, {"shell": {"command": "cat data/text.txt", "parser": "markdown"}}),
    "stream": (1000, {"function": "steps:count", **writes("stream", {"n": {"expression": "length(parameters.rows)"}})}),
    "file, CSV": (1000, writes("file", ROWS, source="$.rows", path="out/a.csv", overwrite=True)),
    "file, YAML": (1000, writes("file", ROWS, source="$.rows", path="out/a.yaml", overwrite=True)),
    "file, each item": (100, each_writes("file", source="$", path="out/{{ run.run_id }}/{{ n }}.json")),
    "files": (100, writes("files", {}, base_path="tree", pattern="*.py")),
    "directory": (100, writes("directory", {}, path="tree", include_contents=True)),
    "artifact output": (1000, writes("artifact", TEXT, source="$.text", path="out/a", compress=True, overwrite=True)),
    "cache_entry": (100, each_writes("cache_entry", key="{{ n }}", tags=["all"])),
    "scratchpad_entry": (100, each_writes("scratchpad_entry", key="all", merge_strategy="append")),
    "log_entries": (100, each_writes("log_entries", entries=[{"message": "{{ n }}"}])),
    "metrics": (100, each_writes("metrics", measurements=[{"name": "n", "value": "{{ n }}"}])),
    "trace_span": (100, each_writes("trace_span")),
    "audit_record": (100, each_writes("audit_record", action="see")),
    "event": (100, each_writes("event", event_type="seen")),
    "signal": (100, each_writes("signal", signal_name="s{{ n }}")),
    "structured": (1000, writes("structured", ROWS, source="$.rows", schema={"items": {"required": ["id"]}})),
    "schema_result": (1000, writes("schema_result", ROWS, source="$.rows", schema={"items": {"required": ["x"]}})),
    "test_result": (1000, {"shell": "cp data/tests.xml junit.xml", **writes("test_result", {}, path="junit.xml")}),
    "diff, text": (1000, writes("diff", TEXT, before="{{ text }}", after="{{ text | replace('0@', '@') }}")),
    "diff, rows": (1000, writes("diff", ROWS, before="{{ rows[1:] }}", after="{{ rows }}", format="semantic")),
}


def print_row(name: str, figures: list[float]) -> None:
    mark = "  grows too fast" if figures[-1] > 20 * figures[-2] else ""
    print(f"{name:34}", *(f"{figure:9.1f}" for figure in figures), f"ms{mark}", flush=True)


def timed(made: Cluster, *arguments: str) -> float:
    began = time.perf_counter()
    done = made.call(*arguments)
    if done.returncode:
        raise SystemExit(f"wf {' '.join(arguments)}: {done.stderr or done.stdout}")
    return 1000 * (time.perf_counter() - began)


def write_data(project: Path, size: int, has_tree: bool) -> None:
    subprocess.run("rm -rf data tree; mkdir data tree; git init -q", shell=True, cwd=project, check=True)
    rows = [{"id": at, "mail": f"user{at}@example.com"} for at in range(size)]
    cases = "".join(f'<testcase name="t{at}"/>' for at in range(size))
    (project / "data/rows.json").write_text(json.dumps(rows))
    (project / "data/text.txt").write_text("".join(f"- R{row['id']}: Writes to {row['mail']}\n" for row in rows))
    (project / "data/tests.xml").write_text(f"<testsuite>{cases}</testsuite>")
    for at in range(size if has_tree else 0):
        (project / f"tree/m{at}.py").write_text(f"def f{at}():\n    return {at}\n")


def kinds(made: Cluster, only: str) -> None:
    for name, (usual, task) in KINDS.items():
        if only not in name:
            continue
        flow = {"parameters": {"rows": "array"}, "tasks": [{"id": "a", **task}]}
        (made.project / "flow.yaml").write_text(json.dumps(flow))
        figures = []
        for size in (usual, 10 * usual, 100 * usual):
            write_data(made.project, size, has_tree="tree" in json.dumps(task) or name == "git_state")
            figures.append(timed(made, "run", "flow.yaml", "--param", "rows=@data/rows.json", "--model", "openai/m"))
        print_row(f"{name}, from {usual}", figures)


def store(made: Cluster, only: str) -> None:
    """The store has 1,000, 10,000 and 100,000 runs, and the newest as many tasks."""
    item = {"function": "steps:same", "inputs": {"n": "{{ item }}"}}
    records = {"seen": {"type": "event", "event_type": "seen"}, "noted": {"type": "audit_record", "action": "see"}}
    tasks = {
        "row": {"id": "a", "inputs": {"n": {"parameter": "n"}}, "outputs": records},
        "map": {"id": "each", "iterator": {"over": "[1..parameters.n]"}, "task": item},
    }
    for name, task in tasks.items():
        (made.project / f"{name}.yaml").write_text(json.dumps({"parameters": {"n": "integer"}, "tasks": [task]}))
    figures: dict[str, list[float]] = {}

    def note(name: str, measure: Callable[[], float]) -> None:
        if only in name:
            figures.setdefault(name, []).append(min(measure(), measure()))

    for before, size in ((0, 1000), (1000, 10_000), (10_000, 100_000)):
        (made.project / "rows.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(before, size)))
        timed(made, "run", "row.yaml", "--each", "rows.jsonl")
        note("wf run", lambda: timed(made, "run", "row.yaml", "--param", "n=1"))
        timed(made, "run", "map.yaml", "--param", f"n={size}", "--run-id", f"map{size}")
        for command in COMMANDS:
            note(f"wf {command}", lambda: timed(made, *command.split()))  # noqa: B023
        server, port = start_server(made, "map.yaml")
        for route in ROUTES:
            note(route, lambda: milliseconds(made, port, route.replace("ID", f"map{size}")))  # noqa: B023
        server.terminate()
        server.wait()
    for name, row in figures.items():
        print_row(name, row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["store", "kinds"])
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose names hold this")
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--cluster", action="store_true", help="one scheduler and one worker")
    args = parser.parse_args()
    with cluster(args.wf, args.cluster) as made:
        (made.project / "steps.py").write_text(STEPS)
        (made.project / ".gitignore").write_text("out\n")
        made.env.update(OPENAI_BASE_URL=ModelServer().url, OPENAI_API_KEY="none")
        for role in ("scheduler", "worker") if args.cluster else ():
            made.start(role)
        (kinds if args.part == "kinds" else store)(made, args.only)


if __name__ == "__main__":
    main()
