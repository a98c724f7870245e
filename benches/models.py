"""Model calls against a stand-in: how fully limits are used, what a budget lets through, memory, and time per call.

cargo build --release
python3 benches/models.py [--cluster] [limits] [budget] [streams] [sizes]
"""

import argparse
import json
import re
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

from model_server import INPUT_TOKENS, OUTPUT_TOKENS, Behaviour, ModelServer
from stack import RELEASE, Cluster, Process, cluster, wait_until

CALLS, PER_SECOND, STREAMS = 2000, 100, 5000
PRICE = "price = {input = 1, output = 100}"


class Bench:
    def __init__(self, made: Cluster, is_cluster: bool) -> None:
        self.made, self.is_cluster, self.server = made, is_cluster, ModelServer()
        self.workers: list[Process] = []
        self.slots: list[str] = []
        self.rounds = 0
        if is_cluster:
            made.start("scheduler")

    def staff(self, workers: int, slots: int) -> None:
        """Embedded, the one process gets all the slots."""
        self.slots = ["--slots", f"prompt={workers * slots}"]
        if self.is_cluster:
            for worker in self.workers:
                worker.terminate()
                worker.wait()
            self.workers = [self.made.start("worker", "--slots", f"prompt={slots}") for _ in range(workers)]
            wait_until(lambda: len(self.made.members("worker")) == workers)
            time.sleep(2)

    def prepare(self, behaviour: Behaviour, items: int, settings: str = "", **prompt: object) -> list[str]:
        """Returns the command that runs it. Each round has a model of its own, so that none inherits a pause."""
        self.rounds += 1
        self.server.behaviour = behaviour
        model = f"[models.m]\nmodel = 'openai/m{self.rounds}'\nbase_url = '{self.server.url}'\n{settings}"
        (self.made.project / "wf.toml").write_text(model)
        task = {"prompt": {"model": "m", "template": "Item {{ item }}", "max_tokens": 100, **prompt}}
        each = {"id": "each", "iterator": {"over": f"[1..{items}]"}, "task": task}
        (self.made.project / "flow.yaml").write_text(json.dumps({"tasks": [each]}))
        return ["run", "flow.yaml", *self.slots]

    def seconds(self, *command: str) -> float:
        began = time.monotonic()
        self.made.ask(*command)
        return time.monotonic() - began


def limits(bench: Bench) -> None:
    bench.staff(4, 64)
    tokens = 60 * PER_SECOND * (INPUT_TOKENS + OUTPUT_TOKENS)
    for title, behaviour, setting in [
        ("requests", Behaviour(per_second=PER_SECOND, pause=0.2), f"requests_per_minute = {60 * PER_SECOND}"),
        ("tokens", Behaviour(per_second=PER_SECOND, pause=0.2), f"tokens_per_minute = {tokens}"),
        ("concurrency", Behaviour(pause=0.2), f"concurrency = {PER_SECOND // 5}"),
        ("none set", Behaviour(per_second=PER_SECOND, pause=0.2), ""),
        (
            "set twice too high",
            Behaviour(per_second=PER_SECOND, pause=0.2),
            f"requests_per_minute = {120 * PER_SECOND}",
        ),
    ]:
        took = bench.seconds(*bench.prepare(behaviour, CALLS, f"limits = {{{setting}}}"))
        excess = took * PER_SECOND / CALLS - 1
        print(
            f"limit {title:19} {took:5.1f} s, {excess:+.1%}; {behaviour.refused} refused, {behaviour.most_open} at once"
        )


def budget(bench: Bench) -> None:
    bench.staff(4, 50)
    behaviour, dollars = Behaviour(pause=0.5), 5
    done = bench.made.call(*bench.prepare(behaviour, CALLS, PRICE), "--budget", str(dollars))
    billed = behaviour.served * (INPUT_TOKENS + 100 * OUTPUT_TOKENS) / 1e6
    if billed > dollars or "exhausted" not in done.stderr:
        sys.exit(f"${billed} was billed: {done.stderr}")
    print(f"budget of ${dollars}: ${billed:.4f} billed for {behaviour.served} calls, {behaviour.most_open} at once")


def streams(bench: Bench) -> None:
    bench.staff(1, STREAMS)
    behaviour = Behaviour(chunks=100, pause=0.2)
    run = bench.made.start(*bench.prepare(behaviour, STREAMS))
    status, peak = Path(f"/proc/{(bench.workers or [run])[0].pid}/status"), 0
    while run.poll() is None:
        peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status.read_text()))])
        time.sleep(0.1)
    if run.returncode:
        sys.exit("the run failed")
    print(f"streams: {behaviour.most_open} at once, of {behaviour.chunks} chunks each, in {peak / 1024:.0f} MiB")


def sizes(bench: Bench) -> None:
    bench.staff(2, 64)

    def cached(size: int) -> list[str]:
        command = [*bench.prepare(Behaviour(), size), "--cache"]
        bench.seconds(*command)
        return command

    workloads: list[tuple[str, int, Callable[[int], list[str]]]] = [
        ("calls", 2000, lambda size: bench.prepare(Behaviour(), size)),
        ("calls under a budget", 2000, lambda size: [*bench.prepare(Behaviour(), size, PRICE), "--budget", "999"]),
        ("calls that fill the cache", 2000, lambda size: [*bench.prepare(Behaviour(), size), "--cache"]),
        ("calls from the cache", 2000, cached),
        ("--dry-run, calls", 2000, lambda size: [*bench.prepare(Behaviour(), size), "--dry-run", "--json"]),
        ("agents of 5 turns", 200, lambda size: bench.prepare(Behaviour(turns=4), size, tools=["read"])),
        ("one agent, turns", 20, lambda size: bench.prepare(Behaviour(turns=size - 1), 1, tools=["read"])),
    ]
    for title, usual, prepare in workloads:
        times = "".join(f" {size:8} {bench.seconds(*prepare(size)):7.3f} s" for size in (usual, 10 * usual))
        print(f"{title:28}{times}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (limits, budget, streams, sizes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--cluster", action="store_true")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with cluster(args.wf, args.cluster) as made:
        bench = Bench(made, args.cluster)
        for name in args.parts:
            parts[name](bench)


if __name__ == "__main__":
    main()
