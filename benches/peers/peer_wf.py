"""wf, embedded or as a cluster (`mode`), driven through `wf server` or as whole `wf run` processes (`via`)."""

import asyncio
import http.client
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import aiohttp
from common import HOST, Peer, Sandbox, free_port
from services import start_services_of_wf

HERE = Path(__file__).parent
Task = dict[str, Any]


def call(name: str, function: str, **inputs: object) -> Task:
    return {"id": name, "function": f"wf_tasks:{function}", "inputs": inputs}


def workflows(chains: set[int]) -> dict[str, list[Task]]:
    first = call("t0", "inc", x={"parameter": "x"})

    def fanout(body: Task) -> list[Task]:
        each = {"id": "each", "iterator": {"over": "[0..(parameters.n - 1)]"}, "task": body}
        return [first, each, call("sum", "total", values={"task": "each"})]

    item = "{{ tasks.t0.outputs.result + item }}"
    return {
        **{
            f"chain{n}": [first, *(call(f"t{at}", "inc", x={"task": f"t{at - 1}"}) for at in range(1, n))]
            for n in chains
        },
        "nothing": [{"id": "t0", "shell": "false", "when": "false"}],
        "inc": fanout({"function": "wf_tasks:inc", "inputs": {"x": item}}),
        "post": fanout({"function": "wf_tasks:post", "inputs": {"x": item}}),
        "shell": fanout(
            {"shell": {"command": "true; echo {{ tasks.t0.outputs.result + item + 1 }}", "parser": "json"}}
        ),
        "diamond": [
            first,
            call("b", "inc", x={"task": "t0"}),
            call("c", "inc", x={"task": "t0"}),
            call("d", "add", left={"task": "b"}, right={"task": "c"}),
        ],
    }


class Engine(Peer):
    def __init__(self, box: Sandbox) -> None:
        self.box, self.project = box, box.dir / "project"
        self.wf = os.environ.get("WF", HERE / "../../target/release/wf")
        mode, self.via = box.setting("mode", "embedded"), box.setting("via", "http")
        workers = int(box.setting("workers", 1)) if mode == "cluster" else 1
        slots = {"waiting": f"function={2000 // workers}", "shell": "shell=16"}.get(box.workload, "function=256")
        self.slots = ["--slots", box.setting("slots", slots)]
        self.version = subprocess.check_output([self.wf, "--version"], text=True).strip()
        files = self.write_project()
        for name in [name for name in os.environ if name.startswith("WF_")]:
            del os.environ[name]
        os.environ.update(WF_PYTHON=sys.executable, WF_TOKEN=secrets.token_hex(), XDG_CACHE_HOME=str(box.dir / "cache"))
        self.durability = "fsync before ack: SQLite WAL, synchronous=FULL"
        if mode == "cluster":
            self.start_cluster(workers)
        if self.via == "http":
            self.port = free_port()
            box.spawn(
                "server", self.wf, "server", *files, "--listen", f"{HOST}:{self.port}", *self.slots, port=self.port
            )
            box.wait(self.connect())

    def write_project(self) -> list[Path]:
        self.project.mkdir()
        shutil.copy(HERE / "wf_tasks.py", self.project)
        parameters = {"x": "integer", "n": {"type": "integer", "default": 0}}
        for name, tasks in workflows(self.box.sizes | {1} if self.box.workload == "chain" else {1}).items():
            outputs = {"result": "0" if name == "nothing" else f"$.tasks.{tasks[-1]['id']}.outputs.result"}
            flow = {"parameters": parameters, "tasks": tasks, "outputs": outputs}
            if name != "post" or self.box.workload == "waiting":
                (self.project / f"{name}.yaml").write_text(json.dumps(flow))
        return list(self.project.glob("*.yaml"))

    def start_cluster(self, workers: int) -> None:
        self.durability = "fsync before ack: redis appendfsync always; transient messages on classic queues"
        start_services_of_wf(self.box)
        self.version += ", with the RabbitMQ and Redis that Celery has"
        self.box.spawn("scheduler", self.wf, "scheduler")
        for _ in range(workers):
            self.box.spawn("worker", self.wf, "worker", *self.slots)
        while (
            len(json.loads(subprocess.check_output([self.wf, "workers", "--json"], stderr=subprocess.DEVNULL)))
            <= workers
        ):
            time.sleep(0.1)
        time.sleep(1)  # until the scheduler knows the workers' slots

    async def connect(self) -> None:
        self.headers = headers = {"Authorization": f"Bearer {os.environ['WF_TOKEN']}"}
        self.connection = http.client.HTTPConnection(HOST, self.port)
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), headers=headers, raise_for_status=True
        )
        self.box.callback(lambda: self.box.wait(self.http.close()))
        if self.box.setting("follow", "no") == "yes":
            self.follow()
        # As for Restate, the connections that `runs` needs are open before the clock starts.
        if self.box.workload == "runs":
            await asyncio.gather(*(self.post("nothing", x=0) for _ in range(500)))

    def follow(self) -> None:
        """A client that reads the live events of all runs, for as long as the server is up."""
        token = f"Authorization: {self.headers['Authorization']}"
        self.box.spawn(
            "follower", "curl", "--silent", "--no-buffer", "-H", token, f"http://{HOST}:{self.port}/api/events"
        )

    async def post(self, workflow: str, **params: int) -> int:
        url = f"http://{HOST}:{self.port}/api/runs?wait=600"
        async with self.http.post(url, json={"workflow": workflow, "params": params}) as reply:
            return int((await reply.json())["outputs"]["result"])

    def run_command(self, workflow: str, *arguments: str) -> list[Any]:
        command = [self.wf, "run", f"{workflow}.yaml", *self.slots, *arguments]
        done = subprocess.run(command, cwd=self.project, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def run(self, workflow: str, **params: int) -> int:
        if self.via == "http":
            body = json.dumps({"workflow": workflow, "params": params}).encode()
            self.connection.request("POST", "/api/runs?wait=600", body, self.headers)
            return int(json.load(self.connection.getresponse())["outputs"]["result"])
        return int(
            self.run_command(workflow, *(f"--param={name}={value}" for name, value in params.items()))[0]["result"]
        )

    def chain(self, x: int, n: int) -> int:
        return self.run(f"chain{n}", x=x)

    def fanout(self, kind: str, x: int, n: int) -> int:
        return self.run(kind, x=x, n=n)

    def diamonds(self, inputs: list[int]) -> list[int]:
        if self.via == "http":
            return self.box.wait_all(self.post("diamond", x=x) for x in inputs)
        rows = self.box.dir / "rows.jsonl"
        rows.write_text("".join(f'{{"x": {x}}}\n' for x in inputs))
        return [row["outputs"]["result"] for row in self.run_command("diamond", "--each", str(rows))]
