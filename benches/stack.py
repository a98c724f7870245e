"""A cluster of its own for a benchmark: RabbitMQ, Redis, schedulers and workers, in a temporary folder."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target/release/wf"
Process = subprocess.Popen[bytes]


def wait_until(holds: Callable[[], object], patience: float = 600, pause: float = 0.05) -> float:
    """Returns how long it took."""
    began = time.monotonic()
    while not holds():
        if time.monotonic() - began > patience:
            sys.exit(f"gave up after {patience} s")
        time.sleep(pause)
    return time.monotonic() - began


class Cluster:
    def __init__(self, wf: Path, folder: Path) -> None:
        self.wf, self.folder, self.project = wf.resolve(), folder, folder / "project"
        self.processes: list[Process] = []
        self.project.mkdir()
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith(("WF_", "OTEL_"))},
            "WF_PYTHON": sys.executable,
            "WF_STACK_DIR": str(folder / "stack"),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "LEDGER": str(folder / "ledger"),
        }

    def stack(self, *arguments: str) -> str:
        return subprocess.check_output([ROOT / "ops/stack", *arguments], env=self.env, text=True)

    def start_services(self) -> None:
        self.env.update(re.findall(r"export (\w+)=(.*)", self.stack("start")))
        wait_until(lambda: self.call("doctor").returncode != 4)

    def kill_service(self, name: str) -> None:
        pid = (self.folder / f"stack/{name}.pid").read_text().split()[0]
        os.killpg(int(pid), signal.SIGKILL)
        wait_until(lambda: subprocess.getoutput(f"ps -o stat= -p {pid}")[:1] in ("", "Z"))

    def start(self, *arguments: str, stdout: int = subprocess.DEVNULL) -> Process:
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen([self.wf, *arguments], cwd=self.project, env=self.env, stdout=stdout, stderr=log)
        self.processes.append(process)
        return process

    def call(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.wf, *arguments], cwd=self.project, env=self.env, capture_output=True, text=True)

    def ask(self, *arguments: str) -> Any:
        """What a command that must succeed prints."""
        done = self.call(*arguments)
        if done.returncode:
            sys.exit(f"wf {' '.join(arguments)}: {done.stderr}")
        return json.loads(done.stdout)

    def members(self, role: str) -> list[dict[str, Any]]:
        return [member for member in self.ask("workers", "--json") if member["role"] == role]

    def ledger(self) -> list[str]:
        """The lines that tasks have appended to $LEDGER."""
        path = Path(self.env["LEDGER"])
        return path.read_text().splitlines() if path.exists() else []


@contextlib.contextmanager
def cluster(wf: Path, has_services: bool = True) -> Iterator[Cluster]:
    """Without services, its commands run embedded."""
    with tempfile.TemporaryDirectory() as folder:
        made = Cluster(wf, Path(folder))
        try:
            if has_services:
                made.start_services()
            yield made
        finally:
            for process in made.processes:
                process.kill()
                process.wait()
            made.stack("stop")
