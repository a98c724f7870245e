"""`xargs -P2` as the floor for `shell`: it only starts the shells that wf's adapter has wf start."""

import subprocess

from common import FanoutFloor


class Engine(FanoutFloor):
    version = "xargs -P2"
    workload = "shell"

    def fanout(self, kind: str, x: int, n: int) -> int:
        command = ["xargs", "-P2", "-n1", "bash", "-eo", "pipefail", "-c", 'true; echo "$0"']
        values = " ".join(str(x + 2 + i) for i in range(n))
        return sum(map(int, subprocess.check_output(command, input=values, text=True).split()))
