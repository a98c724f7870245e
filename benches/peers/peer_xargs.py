"""`xargs -P2` as the floor for `shell`: it only starts the shells that wf's adapter has wf start."""

import subprocess

from common import Peer, Sandbox


class Engine(Peer):
    version = "xargs -P2"
    durability = "none"

    def __init__(self, box: Sandbox) -> None:
        if box.workload != "shell":
            raise ValueError("xargs runs only the shell workload")

    def fanout(self, kind: str, x: int, n: int) -> int:
        command = ["xargs", "-P2", "-n1", "bash", "-eo", "pipefail", "-c", 'true; echo "$0"']
        values = " ".join(str(x + 2 + i) for i in range(n))
        return sum(map(int, subprocess.check_output(command, input=values, text=True).split()))

    def chain(self, x: int, n: int) -> int:
        raise NotImplementedError

    def diamonds(self, inputs: list[int]) -> list[int]:
        raise NotImplementedError
