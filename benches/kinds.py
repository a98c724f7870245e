"""The input and output kinds that do heavy work: searching code, searching vectors and writing rows; and start-up.

cargo build --release
python3 benches/kinds.py [--tree FOLDER] [--database URL]... [--scale 0.01] [search] [vectors] [rows] [start]

`search` needs ripgrep's `rg` on PATH. In each `--database`, `rows` makes a table of its own and drops it again.
"""

import argparse
import asyncio
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, Union
from urllib.parse import urlsplit

from model_server import ModelServer
from stack import RELEASE, Cluster, cluster

SEARCHES = [
    ("text", "impl Drop for"),
    ("text", "Result<"),
    ("regex", r"fn \w+_unchecked\("),
    ("regex", r"(?i)todo|fixme"),
]
# The files that `code_search` reads.
RIPGREP_FLAGS = "--no-config --hidden --no-ignore-dot --no-require-git -g !.git -g !.env -g !.env.* -g !__pycache__"
VECTORS, DIMENSIONS, GROUPS, QUERIES = 100_000, (384, 1536), 10, 20
ROWS = (100_000, 1_000_000)
MOST_SEARCH_RATIO, MOST_QUERY_MS, MOST_START_MS = 1.5, 100, 10


class Embedder(ModelServer):
    """Gives each text that ends in a number a vector of its own, from halves that are spelled out in advance."""

    HALVES = 1000

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        draw = random.Random(0).gauss
        self.halves = [",".join(f"{draw(0, 0.05):.8f}" for _ in range(dimensions // 2)) for _ in range(self.HALVES)]

    def vector(self, text: str) -> str:
        first, second = divmod(int(text.split()[-1]), self.HALVES)
        return f"[{self.halves[first % self.HALVES]},{self.halves[second]}]"

    async def answer(self, body: bytes, writer: asyncio.StreamWriter) -> None:
        texts = json.loads(body)["input"]
        data = ",".join(f'{{"index":{at},"embedding":{self.vector(text)}}}' for at, text in enumerate(texts))
        reply = f'{{"data":[{data}],"usage":{{"prompt_tokens":{len(texts)}}}}}'.encode()
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(reply), reply))
        await writer.drain()


class Bench:
    def __init__(self, made: Cluster, args: argparse.Namespace) -> None:
        self.made, self.args = made, args

    def scaled(self, size: int) -> int:
        return max(GROUPS, int(size * self.args.scale))

    def timed(self, *command: Union[str, Path]) -> tuple[float, bytes]:
        """The seconds that a whole process takes, and what it prints."""
        began = time.perf_counter()
        done = subprocess.run(command, cwd=self.made.project, env=self.made.env, capture_output=True)
        took = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} exited with {done.returncode}: {done.stderr.decode()}")
        return took, done.stdout

    def run(self, tasks: Sequence[object], **outputs: str) -> tuple[float, Any]:
        (self.made.project / "flow.yaml").write_text(json.dumps({"tasks": tasks, "outputs": outputs}))
        took, printed = self.timed(self.made.wf, "run", "flow.yaml")
        return took, json.loads(printed)

    def deliver(self, items: Sequence[object], output: dict[str, Any], count: str) -> float:
        """The seconds of a run in which a command prints `items` for `output`, whose field `count` must have all."""
        (self.made.project / "items.json").write_text(json.dumps(items))
        task = {"id": "a", "shell": {"command": "cat items.json", "parser": "json"}, "outputs": {"done": output}}
        took, got = self.run([task], count=f"tasks.a.outputs.done.{count}")
        expect(count, got["count"], len(items))
        return took


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"{what}: wf gave {got}, not {wanted}")


def verdict(figure: float, most: float, unit: str) -> str:
    return f"target {most}{unit} {'met' if figure <= most else 'MISSED'}"


def search(bench: Bench) -> None:
    ripgrep = shutil.which("rg") or sys.exit("`search` needs ripgrep's `rg` on PATH")
    tree = str(bench.args.tree.resolve())
    for mode, query in SEARCHES:
        flags = [*RIPGREP_FLAGS.split(), "--line-number", *(["--fixed-strings"] if mode == "text" else [])]
        task = {"id": "a", "inputs": {"found": {"type": "code_search", "path": tree, "mode": mode, "query": query}}}
        rounds = []
        # The two take turns, after a round that only fills the page cache.
        for _ in range(1 + bench.args.rounds):
            theirs, lines = bench.timed(os.path.abspath(ripgrep), *flags, "-e", query, tree)
            ours, got = bench.run([task], count="length(tasks.a.outputs.found)")
            expect(f"matches of {query}", got["count"], lines.count(b"\n"))
            rounds.append((ours, theirs))
        ours, theirs = map(statistics.median, zip(*rounds[1:]))
        print(
            f"search {mode:5} {query:20} {got['count']:7} matches: wf {ours:.3f} s, rg {theirs:.3f} s,"
            f" {ours / theirs:.2f}x; {verdict(ours / theirs, MOST_SEARCH_RATIO, 'x')}"
        )


def query_times(bench: Bench, source: dict[str, Any], numbers: list[int]) -> tuple[float, list[float]]:
    """Looks up each document in turn. Returns the seconds of the process, and the milliseconds of each task."""
    tasks = [
        {
            "id": f"q{at}",
            "depends_on": [f"q{at - 1}"] if at else [],
            "inputs": {"near": {**source, "query": f"document {number}"}},
        }
        for at, number in enumerate(numbers)
    ]
    took, got = bench.run(tasks, **{f"q{at}": f"tasks.q{at}.outputs.near[0].content" for at in range(len(numbers))})
    expect("the nearest documents", list(got.values()), [f"document {number}" for number in numbers])
    states = bench.made.ask("status", "last", "--json")["tasks"]

    def seconds(task: str, field: str) -> float:
        return datetime.fromisoformat(states[task][field].replace("Z", "+00:00")).timestamp()

    return took, [1000 * (seconds(task, "ended_at") - seconds(task, "started_at")) for task in got]


def vectors(bench: Bench) -> None:
    count = bench.scaled(VECTORS)
    documents = [{"id": number, "text": f"document {number}", "group": number % GROUPS} for number in range(count)]
    numbers = random.Random(0).choices(range(0, count, GROUPS), k=1 + QUERIES)
    for dimensions in DIMENSIONS:
        bench.made.env.update(OPENAI_BASE_URL=Embedder(dimensions).url, OPENAI_API_KEY="none")
        store = {"store": f"of-{dimensions}", "embedding_model": f"openai/embedder-{dimensions}"}
        title, source = f"{count} vectors of {dimensions:4}", {"type": "vector_store", **store}
        output = {"type": "vector_embedding", **store, "chunks": {"metadata": ["group"]}}
        print(f"{title} indexed in {bench.deliver(documents, output, 'embedded'):.2f} s")
        cold = statistics.median(query_times(bench, source, numbers[:1])[0] for _ in range(bench.args.rounds))
        print(f"{title} cold, a whole run of one query: {cold:.3f} s")
        for name, fields in [("no filter", {}), (f"1 in {GROUPS} passes", {"filter": {"group": 0}})]:
            # The first query loads the store.
            warm = query_times(bench, {**source, **fields}, numbers)[1][1:]
            median = statistics.median(warm)
            print(
                f"{title} warm, {name:14} {median:5.0f} ms, at most {max(warm):.0f};"
                f" {verdict(median, MOST_QUERY_MS, ' ms')}"
            )


def rows(bench: Bench) -> None:
    def query(text: str, **outputs: str) -> tuple[float, Any]:
        source = {"type": "database", "connection": "db", "query": text}
        return bench.run([{"id": "a", "inputs": {"rows": source}}], **outputs)

    sqlite, table = bench.made.project / "rows.db", f"wf_bench_{uuid.uuid4().hex[:8]}"
    sqlite.touch()
    (bench.made.project / "wf.toml").write_text("[connections.db]\nsecret_ref = 'BENCH_DATABASE_URL'\n")
    for url in [f"sqlite:{sqlite}", *bench.args.database]:
        bench.made.env["BENCH_DATABASE_URL"] = url
        for count in map(bench.scaled, ROWS):
            items = [{"id": number, "name": f"customer {number}", "score": number / 4} for number in range(count)]
            query(f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, name VARCHAR(40), score DOUBLE PRECISION)")
            try:
                writing = bench.deliver(items, {"type": "database_rows", "connection": "db", "table": table}, "count")
                reading, got = query(
                    f"SELECT id, name, score FROM {table} ORDER BY id",
                    count="length(tasks.a.outputs.rows)",
                    last="tasks.a.outputs.rows[-1]",
                )
            finally:
                query(f"DROP TABLE {table}")
            expect("the rows read back", got, {"count": count, "last": items[-1]})
            print(
                f"{urlsplit(url).scheme:10} {count:7} rows written in {writing:6.2f} s ({count / writing:7.0f}/s),"
                f" read in {reading:6.2f} s ({count / reading:7.0f}/s)"
            )


def start(bench: Bench) -> None:
    median = 1000 * statistics.median(bench.timed(bench.made.wf, "--version")[0] for _ in range(100))
    print(f"wf --version: {median:.1f} ms; {verdict(median, MOST_START_MS, ' ms')}")


def main() -> None:
    parts = {part.__name__: part for part in (search, vectors, rows, start)}
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--tree", type=Path, default=cargo / "registry/src", help="default: Cargo's registry sources")
    parser.add_argument("--database", metavar="URL", action="append", default=[], help="one to use after SQLite")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of vectors and rows")
    parser.add_argument("--rounds", type=int, default=5, help="of each search and cold query, for the median")
    args = parser.parse_args()
    for name in args.parts:
        # Each part starts with an empty store.
        with cluster(args.wf, has_services=False) as made:
            parts[name](Bench(made, args))


if __name__ == "__main__":
    main()
