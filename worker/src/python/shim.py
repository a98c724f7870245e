"""Runs a workflow's Python functions for a wf worker.

Requests come as JSON lines on standard input. Answers go out as frames on the same pipe as
anything that the functions write, so the worker sees both in their true order. A frame is never
larger than PIPE_BUF, which keeps other writers from tearing it.

Calls are sent ahead in batches, and a call may start only after its ticket has been read from a
third pipe. The worker can read that pipe too: so it takes back calls that wait behind a slow one,
and after a crash it knows exactly which had started.

This runs at the start of every process, so slow imports wait until they are needed.
"""

from __future__ import annotations

import sys

# Until the modules below are in, a project's own `json.py` must not stand in for them.
sys.path[:] = [entry for entry in sys.path if entry]

import contextvars  # noqa: E402
import io  # noqa: E402
import json  # noqa: E402
import marshal  # noqa: E402
import os  # noqa: E402
import select  # noqa: E402
from time import monotonic  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    import asyncio
    from collections.abc import Awaitable, Callable, Iterator
    from typing import Any

MARK = bytes.fromhex(sys.argv[1])
PROJECT_FOLDERS = sys.argv[2:]
TICKETS = 3
MOST_PAYLOAD = select.PIPE_BUF - len(MARK) - 11
KEY_VARIABLE = "WF_IDEMPOTENCY_KEY"
# The worker sends calls ahead in batches for as long as they take less than this many seconds.
QUICK = 0.001
IS_COROUTINE, TAKES_ANY_KEYWORD = 0x80, 0x08

requests, answers = os.dup(0), os.dup(1)
# The call that the running code belongs to, and its idempotency key.
current: contextvars.ContextVar[tuple[int, str]] = contextvars.ContextVar("wf", default=(0, ""))


def send(kind: bytes, call: int, payload: bytes) -> None:
    """Sends one message. All frames but its last have the kind `+`."""
    start = 0
    while True:
        part = payload[start : start + MOST_PAYLOAD]
        is_last = start + len(part) == len(payload)
        header = MARK + (kind if is_last or kind == b"P" else b"+") + (call << 16 | len(part)).to_bytes(10, "big")
        try:
            os.write(answers, header + part)
        except BlockingIOError:  # A child that shares the pipe has made it non-blocking.
            os.set_blocking(answers, True)
            continue
        if is_last:
            return
        start += len(part)


class Printed(io.RawIOBase):
    """Labels what is printed with its call, since async calls print side by side."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.descriptor

    def write(self, data: Any) -> int:
        send(b"P", current.get()[0], bytes(data))
        return len(data)


class Environment(type(os.environ)):  # type: ignore[misc]
    """Gives each of the async calls in this process its own idempotency key."""

    def __getitem__(self, name: str) -> Any:
        return (name == KEY_VARIABLE and current.get()[1]) or super().__getitem__(name)


def to_plain(value: Any) -> Any:
    """What `json` cannot write, where there is one obvious way to."""
    for method, arguments in (("model_dump", {"mode": "json"}), ("isoformat", {}), ("tolist", {}), ("__fspath__", {})):
        if hasattr(value, method):
            return getattr(value, method)(**arguments)
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if type(value).__name__ in ("Decimal", "UUID"):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not JSON; return dicts, lists, text, numbers, booleans or None")


encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=to_plain).encode
decode = json.JSONDecoder().raw_decode


def send_error(call: int, code: str, message: str, details: dict[str, str]) -> None:
    send(b"E", call, encode({"code": code, "message": message, "details": details}).encode(errors="replace"))


def send_result(call: int, value: Any) -> None:
    try:
        payload = encode(value).encode()
    except Exception as error:
        send_error(call, "validation", f"the function's result cannot be stored: {error}", {})
    else:
        send(b"R", call, payload)


def send_exception(call: int, error: BaseException, prefix: str = "") -> None:
    import traceback

    report = traceback.TracebackException.from_exception(error)
    # The frames of this file, and of the machinery that it calls through, would only distract.
    while report.stack and (report.stack[0].filename.startswith("<") or "asyncio" in report.stack[0].filename):
        del report.stack[0]
    codes = ((TimeoutError, "timeout"), (ConnectionError, "transient"), (FileNotFoundError, "not_found"))
    code = next((code for kind, code in codes if isinstance(error, kind)), "execution")
    name, said = type(error).__name__, str(report).strip()
    said = said if len(said) <= 2000 else said[:2000] + "\u2026"
    details = {"exception": name}
    if report.stack or isinstance(error, SyntaxError):
        details["traceback"] = "".join(report.format())[-8000:]
    send_error(call, code, prefix + (f"{name}: {said}" if said else name), details)


def describe(function: Any) -> dict[str, Any]:
    """Whether it is async, and which keywords it takes, where its own code object can tell."""
    code = getattr(function, "__code__", None)
    if type(function) is not type(describe) or code is None:
        return {"is_async": False, "required": [], "accepted": None}
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    required = list(named[: code.co_argcount - len(function.__defaults__ or ())])
    required += [name for name in named[code.co_argcount :] if name not in (function.__kwdefaults__ or {})]
    accepted = None if code.co_flags & TAKES_ANY_KEYWORD else named[code.co_posonlyargcount :]
    return {"is_async": bool(code.co_flags & IS_COROUTINE), "required": required, "accepted": accepted}


class LargeArguments:
    """Reads the files that hold them. Text is shared, and each call gets its own copy of anything else."""

    MOST_KEPT = 2

    def __init__(self) -> None:
        # By path: the text, or what makes a copy, or None for a file that has been read only once.
        self.kept: dict[str, str | bytes | None] = {}

    def get(self, path: str) -> Any:
        kept = self.kept.get(path)
        if kept is not None:
            return kept if isinstance(kept, str) else marshal.loads(kept)
        with open(path, encoding="utf-8") as file:
            value = json.load(file)
        self.kept[path] = value if isinstance(value, str) else marshal.dumps(value) if path in self.kept else None
        if len(self.kept) > self.MOST_KEPT:
            del self.kept[next(iter(self.kept))]
        return value


class Host:
    def __init__(self) -> None:
        self.functions: dict[str, tuple[Callable[..., Any], bool]] = {}
        self.running: dict[int, asyncio.Task[None]] = {}
        self.loop: asyncio.AbstractEventLoop | None = None
        self.ticket = 0
        self.large = LargeArguments()

    def serve(self) -> None:
        pieces: list[bytes] = []
        while True:
            if self.running and self.loop:
                self.loop.add_reader(requests, self.loop.stop)
                self.loop.run_forever()
                self.loop.remove_reader(requests)
            data = os.read(requests, 1 << 16)
            if not data:
                return
            complete, newline, rest = data.rpartition(b"\n")
            if newline:
                for line in b"".join([*pieces, complete]).decode().split("\n"):
                    action, *arguments = decode(line)[0]
                    getattr(self, action)(*arguments)
                pieces.clear()
            pieces.append(rest)

    def load(self, call: int, target: str, folder: str) -> None:
        module, _, name = target.partition(":")
        try:
            os.chdir(folder)
            __import__(module)
            found: Any = sys.modules[module]
            for part in name.split("."):
                if not hasattr(found, part):
                    return send_error(call, "not_found", missing_name(found, module, part), {})
                found = getattr(found, part)
        except BaseException as error:
            return send_exception(call, error, f"cannot import `{module}` with {sys.executable}: ")
        if not callable(found):
            return send_error(call, "invalid_input", f"`{target}` is a {type(found).__name__}, not a function", {})
        signature = describe(found)
        if signature["is_async"]:
            self.event_loop()
        self.functions[target] = found, signature["is_async"]
        send(b"R", call, encode(signature).encode())

    def call(
        self,
        call: int,
        target: str,
        folder: str,
        key: str,
        arguments: dict[str, Any],
        files: dict[str, str] | None = None,
    ) -> None:
        if self.ticket < call:
            try:
                self.ticket = int.from_bytes(os.read(TICKETS, 8), "big")
            except BlockingIOError:
                return
        if self.ticket != call:
            return
        function, is_async = self.functions[target]
        current.set((call, key))
        try:
            began = monotonic()
            stream = files.pop("", None) if files else None
            if files:
                arguments.update((name, self.large.get(path)) for name, path in files.items())
            os.chdir(folder)
            if is_async:
                os.unsetenv(KEY_VARIABLE)
                self.start(call, function(**arguments))
                return
            os.environ[KEY_VARIABLE] = key
            try:
                value = function(**arguments)
                if hasattr(type(value), "__await__"):  # An async function behind a plain decorator.
                    value = self.event_loop().run_until_complete(value)
                elif type(value).__name__.endswith("generator"):
                    value = self.exhaust(value, stream)
            finally:
                if monotonic() - began > QUICK:
                    send(b"S", call, b"")
        except BaseException as error:
            send_exception(call, error)
        else:
            send_result(call, value)
        finally:
            current.set((0, ""))

    def exhaust(self, generator: Any, stream: str | None) -> list[Any]:
        """All that it yields. Each item first goes to the socket `stream`, whose answer lets it go on."""
        import socket

        def awaited() -> Iterator[Any]:
            while True:
                try:
                    yield self.event_loop().run_until_complete(generator.__anext__())
                except StopAsyncIteration:
                    return

        items = []
        with socket.socket(socket.AF_UNIX) as channel:
            if stream:
                channel.connect(stream)
            for item in generator if hasattr(generator, "__next__") else awaited():
                # It may change the item before it yields it again.
                line = encode(item)
                items.append(decode(line)[0])
                if stream:
                    channel.sendall(line.encode() + b"\n")
                    channel.recv(1)
        return items

    def probe(self) -> None:
        send(b"A", 0, b"")

    def cancel(self, call: int) -> None:
        if call in self.running:
            self.running[call].cancel()

    def start(self, call: int, work: Awaitable[Any]) -> None:
        async def run() -> None:
            try:
                value = await work
            except BaseException as error:
                send_exception(call, error)
            else:
                send_result(call, value)
            del self.running[call]

        loop = self.event_loop()
        self.running[call] = loop.create_task(run())
        current.set((0, ""))
        # Its first step comes before the next ticket: if it blocks, the calls behind it can go elsewhere.
        loop.stop()
        loop.run_forever()

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """One loop for the life of the process, so that a module's clients can be reused."""
        if self.loop is None:
            import asyncio
            import signal

            self.loop = asyncio.new_event_loop()
            mark_children()
            signal.signal(signal.SIGTERM, name_the_blocker)
        sys.modules["asyncio"].set_event_loop(self.loop)
        return self.loop


def mark_children() -> None:
    """Async calls share this process, so their children carry a mark by which the worker ends those of just one."""
    import subprocess

    start: Callable[..., None] = subprocess.Popen.__init__

    def start_marked(*arguments: Any, env: Any = None, **options: Any) -> None:
        call, key = current.get()
        marks = {"WF_CALL": f"{MARK.hex()}-{call}", KEY_VARIABLE: key} if call else {}
        start(*arguments, env={**(os.environ if env is None else env), **marks}, **options)

    subprocess.Popen.__init__ = start_marked  # type: ignore[method-assign]


def name_the_blocker(*_: object) -> None:
    """Tells the worker which call was holding up the event loop when the process had to be ended."""
    send(b"B", current.get()[0], b"")
    os._exit(143)


def missing_name(owner: object, module: str, name: str) -> str:
    import difflib

    near = difflib.get_close_matches(name, [known for known in dir(owner) if not known.startswith("__")], 1)
    origin = getattr(owner, "__file__", None) or "built in"
    advice = f"; did you mean `{near[0]}`?" if near else ""
    if os.path.exists(f"{module}.py") and not origin.startswith(tuple(PROJECT_FOLDERS)):
        advice = f"; Python's own module of that name wins, so rename {module}.py"
    return f"`{module}` ({origin}) has no function `{name}`{advice}"


def main() -> None:
    sys.path[:0] = PROJECT_FOLDERS
    del sys.argv[1:]
    os.set_inheritable(TICKETS, False)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.__class__ = Environment
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(Printed(descriptor), "utf-8", "backslashreplace", write_through=True)  # type: ignore[type-var]
        for descriptor in (1, 2)
    )
    Host().serve()


main()
