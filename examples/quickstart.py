"""The functions of quickstart.yaml. Inputs arrive as keyword arguments, and the result must be JSON."""

from collections import Counter
from pathlib import Path
from typing import Any


def measure(path: str) -> dict[str, Any]:
    lines = [line.strip() for line in Path(path).read_text(encoding="utf-8", errors="replace").splitlines()]
    kinds = Counter("blank" if not line else "comment" if line.startswith(("#", "//")) else "code" for line in lines)
    print(f"{path}: {len(lines)} lines")  # Goes to the task's log: `wf logs last measure`.
    return {"path": path, "code": kinds["code"], "comment": kinds["comment"], "blank": kinds["blank"]}


def summarize(files: list[dict[str, Any]], top: int) -> dict[str, Any]:
    largest = sorted(files, key=lambda file: -file["code"])[:top]
    return {
        "files": len(files),
        "lines": {kind: sum(file[kind] for file in files) for kind in ("code", "comment", "blank")},
        "largest": {file["path"]: file["code"] for file in largest},
    }
