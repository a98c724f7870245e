"""Measures one workload on one peer and prints one JSON line."""

import argparse
import contextlib
import http.client
import importlib
import json
import math
import os
import random
import re
import signal
import statistics
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import psutil
from common import HOST, Peer, Sandbox, family, free_port

HERE = Path(__file__).parent
PEERS = sorted(path.stem.removeprefix("peer_") for path in HERE.glob("peer_*.py"))
DEFAULT_N = {"chain": 200, "fanout": 5000, "runs": 500, "latency": 200, "waiting": 2000, "shell": 500}
FANOUT_KIND = {"fanout": "inc", "waiting": "post", "shell": "shell"}
WARM_UP_N = 50
IDLE_GAP_S = 0.01


def check(got: object, expected: object) -> None:
    if got != expected:
        raise RuntimeError(f"wrong result: got {got!r:.200}, expected {expected!r:.200}")


def mock_posts() -> int:
    with contextlib.closing(http.client.HTTPConnection(HOST, int(os.environ["MOCK_PORT"]))) as conn:
        conn.request("GET", "/")
        return int(conn.getresponse().read())


def timed(call: Callable[[], object], expected: object) -> float:
    start = time.perf_counter()
    got = call()
    seconds = time.perf_counter() - start
    check(got, expected)
    return seconds


def latency(peer: Peer, inputs: range) -> dict[str, float]:
    times = []
    for x in inputs:
        time.sleep(IDLE_GAP_S)
        times.append(timed(partial(peer.chain, x, 1), x + 1))
    p99 = sorted(times)[math.ceil(0.99 * len(times)) - 1]
    return {"seconds": sum(times), "p50_ms": 1000 * statistics.median(times), "p99_ms": 1000 * p99}


def measure(peer: Peer, workload: str, n: int) -> dict[str, float]:
    """Run the workload once on a fresh input, verify its result and return its figures."""
    x = random.randrange(10**6)
    inputs = range(x, x + n)
    if workload == "latency":
        return latency(peer, inputs)
    if workload == "chain":
        return {"seconds": timed(partial(peer.chain, x, n), x + n)}
    if workload == "runs":
        return {"seconds": timed(partial(peer.diamonds, list(inputs)), [2 * i + 4 for i in inputs])}
    posts = mock_posts() if workload == "waiting" else 0
    seconds = timed(partial(peer.fanout, FANOUT_KIND[workload], x, n), sum(i + 2 for i in inputs))
    if workload == "waiting":
        check(mock_posts() - posts, n)
    return {"seconds": seconds}


def engine_processes(box: Sandbox) -> Iterator[tuple[str, psutil.Process]]:
    """Everything but the mock. The driver counts: it is the client, or the embedded engine."""
    yield "driver", psutil.Process()
    for role, pid in box.processes:
        for member in family(pid) if role != "mock" else []:
            # Those of wf are its Python processes and their guardian.
            yield f"{role}'s children" if role in ("server", "worker") and member.pid != pid else role, member


def peak_rss_mib(box: Sandbox) -> dict[str, int]:
    """The kernel's high-water mark of each process, summed per role."""
    kib: Counter[str] = Counter()
    for role, process in engine_processes(box):
        with contextlib.suppress(OSError):
            if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                kib[role] += int(found[1])
    return {role: round(size / 1024) for role, size in kib.items()}


def cpu_ms(box: Sandbox) -> Counter[str]:
    by_role: Counter[str] = Counter()
    for role, process in engine_processes(box):
        with contextlib.suppress(psutil.NoSuchProcess):
            by_role[role] += round(1000 * sum(process.cpu_times()[:4]))
    return by_role


def machine_busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def bench(box: Sandbox, name: str, n: int, repeat: int) -> dict[str, Any]:
    if box.workload == "waiting":
        port = free_port()
        os.environ["MOCK_PORT"] = str(port)
        box.spawn("mock", sys.executable, HERE / "mock_llm.py", port, port=port)
    peer: Peer = importlib.import_module(f"peer_{name}").Engine(box)
    if unknown := box.overrides.keys() - box.settings.keys():
        raise ValueError(f"unknown settings {sorted(unknown)}; known: {sorted(box.settings)}")
    measure(peer, box.workload, min(n, WARM_UP_N))
    time.sleep(0.5)

    before, busy = cpu_ms(box), machine_busy_seconds()
    samples = [measure(peer, box.workload, n)]
    rss = peak_rss_mib(box)  # after the first sample, so that it does not depend on --repeat
    samples += [measure(peer, box.workload, n) for _ in range(repeat - 1)]
    after, busy = cpu_ms(box), machine_busy_seconds() - busy
    cpu = (after.total() - before.total()) / 1000
    return {
        "peer": name,
        "version": peer.version,
        "workload": box.workload,
        "n": n,
        **{key: round(statistics.median(s[key] for s in samples), 4) for key in samples[0]},
        "samples_s": [round(s["seconds"], 3) for s in samples],
        "cpu_s": round(cpu / repeat, 2),
        "cpu_us_by_role": {role: round(1000 * ms / repeat / n) for role, ms in (after - before).items()},
        "other_cpu_s": round(max(0, busy - cpu) / repeat, 2),
        "peak_rss_mib": sum(rss.values()),
        "rss_by_role": rss,
        "durability": peer.durability,
        "settings": box.settings,
    }


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def interrupt(signum: int, _frame: object) -> NoReturn:
    raise SystemExit("timed out" if signum == signal.SIGALRM else "terminated")


def main() -> NoReturn:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", choices=DEFAULT_N)
    parser.add_argument("--n", type=positive)
    parser.add_argument("--repeat", type=positive, default=3, help="samples; medians are reported")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--timeout", type=positive, default=170, metavar="SECONDS")
    args = parser.parse_args()
    for signum in (signal.SIGALRM, signal.SIGTERM):
        signal.signal(signum, interrupt)
    signal.alarm(args.timeout)

    status = 1
    n = args.n or DEFAULT_N[args.workload]
    with Sandbox(args.workload, {n, min(n, WARM_UP_N)}, dict(pair.partition("=")[::2] for pair in args.set)) as box:
        try:
            result = bench(box, args.peer, n, args.repeat)
            print(json.dumps(result), flush=True)
            status = 0
        except BaseException:
            box.print_logs()
            traceback.print_exc()
        signal.alarm(0)
    os._exit(status)  # client libraries would otherwise try to reach the stopped servers


if __name__ == "__main__":
    main()
