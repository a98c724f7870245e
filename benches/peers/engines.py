"""The engines that are compared. By name: the adapter and its settings."""

WORKLOADS = ["chain", "fanout", "runs", "latency", "waiting", "shell"]
WF = {
    f"wf {mode}, {via.upper()}": ["wf", f"mode={mode}", f"via={via}"]
    for mode in ("embedded", "cluster")
    for via in ("http", "cli")
}
PROTOCOL, ASYNCIO, XARGS = "Floor: the cluster's protocol", "Floor: asyncio alone", "Floor: xargs -P2"
FLOORS = {PROTOCOL: ["floor"], ASYNCIO: ["asyncio"], XARGS: ["xargs"]}
# These run tasks in the process that drives the workflow.
EMBEDDED = {
    "Restate steps": ["restate"],
    "DBOS, Postgres": ["dbos"],
    "DBOS, SQLite": ["dbos", "db=sqlite"],
    "LangGraph": ["langgraph"],
}
# These hand tasks to workers.
CLUSTER = {
    "Restate calls": ["restate", "mode=call"],
    "Celery": ["celery", "queue=quorum"],
    "Temporal": ["temporal"],
}
ENGINES = {**WF, **FLOORS, **EMBEDDED, **CLUSTER}
# Of those that do not run them all.
WORKLOADS_OF = {PROTOCOL: ["chain", "latency"], ASYNCIO: ["waiting"], XARGS: ["shell"]}


def rivals(name: str, workload: str) -> list[str]:
    """The peers that an engine is held against."""
    if workload == "waiting":
        return [*EMBEDDED, *CLUSTER]
    return [*(EMBEDDED if name in EMBEDDED or "embedded" in name else CLUSTER)]
