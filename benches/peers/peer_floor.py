"""`floor.rs` as the floor for the cluster's `chain` and `latency`: wf's protocol and client, with no engine."""

import os
import sys

import peer_wf
from common import HOST, Sandbox, free_port
from services import start_services_of_wf


class Engine(peer_wf.Engine):
    version = "the protocol alone"
    durability = "fsync before ack: redis appendfsync always"

    def __init__(self, box: Sandbox) -> None:
        if box.workload not in ("chain", "latency"):
            raise ValueError("the floor runs only the chain and latency workloads")
        self.box, self.via, self.port = box, "http", free_port()
        os.environ.update(WF_PYTHON=sys.executable, WF_TOKEN="unread")
        start_services_of_wf(box)
        program = peer_wf.HERE / "../../target/release/examples/floor"
        box.spawn("worker", program, "worker")
        box.spawn("scheduler", program, "scheduler")
        box.spawn("server", program, "server", f"{HOST}:{self.port}", port=self.port)
        box.wait(self.connect())
