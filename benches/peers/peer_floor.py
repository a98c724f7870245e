"""`floor.rs` as the floor for the cluster's `chain` and `latency`: its protocol with no engine."""

import http.client
import sys
from pathlib import Path

from common import HOST, Peer, Sandbox, free_port
from services import start_services_of_wf


class Engine(Peer):
    version = "the protocol alone"
    durability = "fsync before ack: redis appendfsync always"

    def __init__(self, box: Sandbox) -> None:
        if box.workload not in ("chain", "latency"):
            raise ValueError("the floor runs only the chain and latency workloads")
        start_services_of_wf(box)
        program, port = Path(__file__).parent / "../../target/release/examples/floor", free_port()
        box.spawn("worker", program, "worker", env={"WF_PYTHON": sys.executable})
        box.spawn("scheduler", program, "scheduler")
        box.spawn("server", program, "server", f"{HOST}:{port}", port=port)
        self.connection = http.client.HTTPConnection(HOST, port)

    def chain(self, x: int, n: int) -> int:
        self.connection.request("POST", "/", f"{x} {n}".encode())
        return int(self.connection.getresponse().read())

    def fanout(self, kind: str, x: int, n: int) -> int:
        raise NotImplementedError

    def diamonds(self, inputs: list[int]) -> list[int]:
        raise NotImplementedError
