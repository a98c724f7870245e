"""Measures a cluster: takeovers, a huge map beside small runs, and what more workers give.

cargo build --release
python3 benches/scale.py [takeover] [huge] [workers]
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from stack import RELEASE, Cluster, Process, cluster, wait_until
from workloads import FUNCTIONS, Tasks, chain, fanout


def write(made: Cluster, name: str, tasks: Tasks) -> tuple[str, ...]:
    """Returns the command that runs it."""
    flow = {"parameters": {"x": "integer"}, "tasks": tasks}
    outputs = {"result": f"$.tasks.{tasks[-1]['id']}.outputs.result"}
    (made.project / "bench.py").write_text(FUNCTIONS)
    (made.project / name).write_text(json.dumps({**flow, "outputs": outputs}))
    return ("run", name, "--param", "x=1")


def peak_mib(process: Process) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) / 1024


def shares(made: Cluster) -> list[int]:
    return [scheduler["partitions"] for scheduler in made.members("scheduler")]


def takeover(made: Cluster, _: int) -> None:
    survivor = made.start("scheduler")
    for signal, stop in (("SIGKILL", subprocess.Popen.kill), ("SIGTERM", subprocess.Popen.terminate)):
        other = made.start("scheduler")
        wait_until(lambda: shares(made) == [8, 8])
        stop(other)
        print(f"takeover after {signal}: {wait_until(lambda: shares(made) == [16]):.1f} s")
    survivor.terminate()


def huge(made: Cluster, items: int) -> None:
    small, large = write(made, "small.yaml", chain(3)), write(made, "large.yaml", fanout(items))
    first, *_ = map(made.start, ("scheduler", "worker", "worker"))
    made.ask(*small)
    began, client = time.monotonic(), made.start(*large, "--run-id", "large", stdout=subprocess.PIPE)
    waits = []

    def completed() -> int:
        runs = made.ask("list", "--json", "--limit", "10000")
        return sum(run["progress"]["completed"] for run in runs if run["run_id"] == "large")

    def run_small() -> bool:
        started = time.monotonic()
        if made.ask(*small) != {"result": 4}:
            sys.exit("a small run is wrong")
        waits.append(time.monotonic() - started)
        return True

    wait_until(lambda: run_small() and completed() > 0.8 * items, pause=0.2)
    first_peak, second = peak_mib(first), made.start("scheduler")
    first.kill()
    time.sleep(0.5)
    before = completed()
    stood_still = 0.5 + wait_until(lambda: completed() > before, pause=0.2)
    wait_until(lambda: run_small() and client.poll() is not None, pause=0.2)
    if json.loads(client.communicate()[0]) != {"result": items * 3 + sum(range(items))}:
        sys.exit("the large run is wrong")
    print(f"map of {items}: {time.monotonic() - began:.1f} s, of which {stood_still:.1f} s for the takeover at 80%")
    print(f"scheduler's peak memory: {first_peak:.0f} MiB before, {peak_mib(second):.0f} MiB after")
    print(f"{len(waits)} small runs beside it: median {statistics.median(waits):.3f} s, longest {max(waits):.3f} s")
    print(f"Redis's files: {sum(f.stat().st_size for f in made.folder.glob('stack/appendonlydir/*')) >> 20} MiB")


def workers(made: Cluster, _: int) -> None:
    def sleepers(count: int) -> tuple[str, ...]:
        task = {"shell": 'echo $PPID >>"$LEDGER"; sleep 1'}
        return write(made, "sleep.yaml", [{"id": "each", "iterator": {"over": f"[1..{count}]"}, "task": task}])

    def per_second(count: int) -> float:
        """With 20 tasks for each of the workers' 16 slots."""
        wait_until(lambda: len(made.members("worker")) == count)
        began = time.monotonic()
        made.ask(*sleepers(320 * count))
        return 320 * count / (time.monotonic() - began)

    made.start("scheduler")
    made.start("worker")
    one = per_second(1)
    client = made.start(*sleepers(160))
    time.sleep(2.5)
    late = made.start("worker")
    took = wait_until(lambda: str(late.pid) in made.ledger(), pause=0.002)
    print(f"a late worker's first task: {took:.3f} s after its start")
    client.wait()
    for _ in range(6):
        made.start("worker")
    eight = per_second(8)
    print(f"1-second tasks: {one:.1f} a second with one worker, {eight:.1f} with eight: {eight / one:.2f}x")


def main() -> None:
    parts = {"takeover": takeover, "huge": huge, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--items", type=int, default=1_000_000)
    args = parser.parse_args()
    for name in args.parts:
        with cluster(args.wf) as made:
            parts[name](made, args.items)


if __name__ == "__main__":
    main()
