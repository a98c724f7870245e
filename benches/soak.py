"""Runs 100,000 tasks under 100 kills of schedulers, workers, Python processes, clients, Redis and RabbitMQ.

    cargo build --release
    python3 benches/soak.py --seed 1

It fails unless every run ends with the right value, and every task that ran twice was held by a killed process.
The seed fixes the kills' order and pauses; what each one hits still depends on timing.
"""

import argparse
import collections
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from stack import RELEASE, ROOT, Cluster, Process, cluster, wait_until

ITEMS = 1000
KINDS = {"worker": 5, "scheduler": 4, "python": 2, "client": 3, "redis": 3, "rabbitmq": 2}
FUNCTIONS = """
import asyncio, os, time
async def work(run, item):
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write(f"{run} {item} {os.getpid()} {time.time()}\\n")
    await asyncio.sleep(0.1 + item % 5 / 10)
    return run * item
"""
FLOW = f"""
parameters: {{run: integer}}
tasks:
  - id: each
    iterator: {{over: "[0..{ITEMS - 1}]"}}
    task:
      function: soak:work
      inputs: {{run: {{parameter: run}}, item: "{{{{ item }}}}"}}
      retry: {{max_attempts: 3, retry_on: [crashed]}}
outputs: {{values: $.tasks.each.outputs.result}}
"""
# The deliveries whose claims name the worker ARGV[1], as `RUN ITEM`.
HELD_BY = """
local held = {}
for _, key in ipairs(redis.call('KEYS', '*/deliveries')) do
  for _, token in ipairs(redis.call('HKEYS', key)) do
    local item = token:match('^each%[(%d+)')
    if item and redis.call('HGET', key, token):find(ARGV[1], 1, true) then
      held[#held + 1] = key:match('run%-(%d+)') .. ' ' .. item
    end
  end
end
return held
"""


class Soak:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.cluster, self.random = cluster, random.Random(seed)
        (cluster.project / "soak.py").write_text(FUNCTIONS)
        (cluster.project / "flow.yaml").write_text(FLOW)
        self.nodes = {role: [cluster.start(role) for _ in range(3)] for role in ("scheduler", "worker")}
        self.clients: dict[int, Process] = {}
        self.held_by_killed_workers: collections.Counter[str] = collections.Counter()
        self.python_killed_at: dict[str, float] = {}

    def have_all_joined(self) -> bool:
        joined = {member["pid"] for member in self.cluster.ask("workers", "--json")}
        return all(node.pid in joined for nodes in self.nodes.values() for node in nodes)

    def attach(self, run: int) -> None:
        command = ("run", "flow.yaml", "--run-id", f"run-{run}", "--param", f"run={run}")
        self.clients[run] = self.cluster.start(*command, stdout=subprocess.PIPE)

    def held_by(self, worker: str) -> list[str]:
        command = ["redis-cli", "-u", self.cluster.env["WF_REDIS_URL"], "EVAL", HELD_BY, "0", worker]
        path = f"{os.environ['PATH']}:{ROOT}/target/services/bin"
        return [line for line in subprocess.check_output(command, env={"PATH": path}, text=True).splitlines() if line]

    def kill_node(self, role: str, index: int) -> None:
        victim = self.nodes[role][index]
        victim.kill()
        if victim.wait() != -signal.SIGKILL:
            sys.exit(f"a {role} had exited by itself")
        for member in self.cluster.members("worker"):
            if member["pid"] == victim.pid:
                self.held_by_killed_workers.update(self.held_by(member["id"]))
        self.nodes[role][index] = self.cluster.start(role)

    def kill_python(self) -> None:
        def newest() -> str:
            """Of the processes that have run a task, one that is still a child of a worker."""
            workers = ",".join(str(worker.pid) for worker in self.nodes["worker"])
            children = subprocess.run(["pgrep", "-P", workers], capture_output=True, text=True).stdout.split()
            return next((pid for line in self.cluster.ledger()[::-1] if (pid := line.split()[2]) in children), "")

        wait_until(newest)
        pid = newest()
        os.kill(int(pid), signal.SIGKILL)
        self.python_killed_at[pid] = time.time()

    def kill(self, kind: str, run: int) -> None:
        index, downtime = self.random.randrange(3), self.random.uniform(0.1, 2)
        if kind in self.nodes:
            self.kill_node(kind, index)
        elif kind == "python":
            self.kill_python()
        elif kind == "client":
            self.clients[run].kill()
            self.clients[run].communicate()
            self.attach(run)
        else:
            self.cluster.kill_service(kind)
            time.sleep(downtime)
            self.cluster.start_services()

    def check_values(self) -> None:
        for run in self.clients:
            printed, _ = self.clients[run].communicate(timeout=600)
            # A client that starts during an outage gives up at once.
            if self.clients[run].returncode == 4:
                self.attach(run)
                printed, _ = self.clients[run].communicate(timeout=600)
            if self.clients[run].returncode or json.loads(printed) != {"values": [run * item for item in range(ITEMS)]}:
                sys.exit(f"run {run} is wrong:\n{self.cluster.call('wait', f'run-{run}').stderr}")

    def check_reruns(self) -> int:
        executions = collections.defaultdict(list)
        for run, item, pid, at in map(str.split, self.cluster.ledger()):
            executions[f"{run} {item}"].append((pid, float(at)))
        if len(executions) != ITEMS * len(self.clients):
            sys.exit(f"only {len(executions)} tasks were executed")
        for task, all_of_them in executions.items():
            # A call takes half a second at most.
            with_python = sum(0 <= self.python_killed_at.get(pid, 0) - at < 2 for pid, at in all_of_them)
            if len(all_of_them) - 1 > self.held_by_killed_workers[task] + with_python:
                sys.exit(f"task {task} ran again, though no killed process held it: {all_of_them}")
        return sum(map(len, executions.values())) - len(executions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wf", type=Path, default=RELEASE)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kills", type=int, default=100, help=f"each follows the submit of {ITEMS} tasks")
    args = parser.parse_args()
    with cluster(args.wf) as made:
        soak, began = Soak(made, args.seed), time.monotonic()
        kinds = soak.random.choices(list(KINDS), list(KINDS.values()), k=args.kills)
        for run, kind in enumerate(kinds):
            # One that starts during an outage would give up at once.
            wait_until(soak.have_all_joined, patience=60)
            soak.attach(run)
            time.sleep(soak.random.uniform(0, 0.02 if kind == "client" and run % 2 else 3))
            soak.kill(kind, run)
            print(f"{run + 1:4} {kind:10} {len(made.ledger()):7} executions", file=sys.stderr)
        soak.check_values()
        reruns, took = soak.check_reruns(), time.monotonic() - began
    print(f"{args.kills} runs, {args.kills * ITEMS} tasks, all right, in {took:.0f} s")
    print(f"kills: {dict(collections.Counter(kinds))}")
    print(f"{reruns} reruns, each of a task that a killed worker or Python process held")


if __name__ == "__main__":
    main()
