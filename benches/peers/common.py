"""What every peer shares: its interface, the task bodies, and a sandbox for its servers."""

import asyncio
import contextlib
import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any, TypeVar

import psutil
import uvloop

HOST = "127.0.0.1"
T = TypeVar("T")


def inc(x: int) -> int:
    return x + 1


def shell(x: int) -> int:
    subprocess.run("true", shell=True, check=True)
    return x + 1


def post(x: int) -> int:
    """One blocking POST to the mock, which answers x + 1."""
    with contextlib.closing(http.client.HTTPConnection(HOST, int(os.environ["MOCK_PORT"]))) as conn:
        conn.request("POST", "/", str(x).encode())
        return int(conn.getresponse().read())


_session: Any = None


async def post_async(x: int) -> int:
    """The same POST for asyncio peers, over one session with no connection limit."""
    import aiohttp

    global _session
    if _session is None:
        _session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, force_close=True))
    async with _session.post(f"http://{HOST}:{os.environ['MOCK_PORT']}/", data=str(x)) as reply:
        return int(await reply.read())


async def task_async(kind: str, x: int) -> int:
    if kind == "post":
        return await post_async(x)
    return await asyncio.to_thread(shell, x) if kind == "shell" else inc(x)


TASKS = {"inc": inc, "shell": shell, "post": post}


def free_port() -> int:
    with socket.socket() as sock:
        sock.bind((HOST, 0))
        return int(sock.getsockname()[1])


def family(pid: int) -> list[psutil.Process]:
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


class Sandbox(contextlib.ExitStack):
    """A temp dir, an event loop and the processes started in it; all gone on exit."""

    def __init__(self, workload: str, sizes: set[int], overrides: dict[str, str]) -> None:
        super().__init__()
        self.workload = workload
        self.sizes = sizes
        self.overrides = overrides
        self.settings: dict[str, str] = {}
        self.dir = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="peers-")))
        self.processes: list[tuple[str, int]] = []
        self.loop = uvloop.new_event_loop()
        asyncio.set_event_loop(self.loop)

    def setting(self, key: str, default: object) -> str:
        """A tunable that `--set KEY=VALUE` overrides; its value is echoed in the result."""
        return self.settings.setdefault(key, self.overrides.get(key, str(default)))

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.loop.run_until_complete(coroutine)

    def wait_all(self, coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return self.loop.run_until_complete(asyncio.gather(*coroutines))

    def spawn(
        self,
        role: str,
        *argv: object,
        port: int | None = None,
        env: dict[str, object] | None = None,
        user: str | None = None,
        stop: signal.Signals = signal.SIGKILL,
    ) -> None:
        """Start a process and, if `port` is given, wait until it listens there."""
        with open(self.dir / f"{role}.log", "ab") as log:
            child = subprocess.Popen(
                [str(arg) for arg in argv],
                env=os.environ | {k: str(v) for k, v in (env or {}).items()},
                cwd=self.dir,
                user=user,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append((role, child.pid))
        self.callback(self._stop, child, stop)
        deadline = time.monotonic() + 60
        while port is not None:
            with contextlib.suppress(OSError), socket.create_connection((HOST, port), 1):
                return
            if child.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{role} did not start")
            time.sleep(0.05)

    @staticmethod
    def _stop(child: subprocess.Popen[bytes], stop: signal.Signals) -> None:
        if child.poll() is not None:
            return
        members = family(child.pid)
        child.send_signal(stop)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(5)
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        child.wait()

    def print_logs(self) -> None:
        for log in sorted(self.dir.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-1500:]}", file=sys.stderr)


class Peer(ABC):
    """An engine under test. Each method submits, blocks until done and returns the result."""

    version: str
    durability: str

    @abstractmethod
    def __init__(self, box: Sandbox) -> None:
        """Start the engine inside `box`."""

    @abstractmethod
    def chain(self, x: int, n: int) -> int:
        """n tasks in sequence, each inc of the one before, starting from x."""

    @abstractmethod
    def fanout(self, kind: str, x: int, n: int) -> int:
        """root=inc(x), then TASKS[kind](root + i) for each i in range(n), then their sum."""

    @abstractmethod
    def diamonds(self, inputs: list[int]) -> list[int]:
        """One workflow per input x, all at once: a=inc(x), b=inc(a), c=inc(a), d=b+c."""


class FanoutFloor(Peer):
    """No engine, but just the tasks of one workload that is a fanout."""

    workload: str
    durability = "none"

    def __init__(self, box: Sandbox) -> None:
        if box.workload != self.workload:
            raise ValueError(f"{self.version} runs only the {self.workload} workload")

    def chain(self, x: int, n: int) -> int:
        raise NotImplementedError

    def diamonds(self, inputs: list[int]) -> list[int]:
        raise NotImplementedError
