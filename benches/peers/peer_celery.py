"""Celery canvas workflows on a private RabbitMQ (broker) and Redis (results, chord counters)."""

import os
import sys
import time
from typing import Any

import celery
import redis
from common import HOST, TASKS, Peer, Sandbox
from services import start_rabbitmq, start_redis

app = celery.Celery("peer_celery")  # takes its two URLs from the environment
app.conf.update(
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_default_delivery_mode="persistent",
    task_default_queue_type=os.environ.get("QUEUE_TYPE", "classic"),
    broker_transport_options={"confirm_publish": True},
    result_backend_thread_safe=True,  # else each greenlet opens a Redis pool of its own
    worker_enable_remote_control=False,
    worker_disable_rate_limits=True,
)


@app.task(name="step")
def step(x: int, offset: int = 0, kind: str = "inc") -> int:
    return TASKS[kind](x + offset)


@app.task(name="join")
def join(values: list[int]) -> int:
    return sum(values)


class Engine(Peer):
    def __init__(self, box: Sandbox) -> None:
        waiting = box.workload == "waiting"
        pool = box.setting("pool", "gevent" if waiting else "solo")
        workers = int(box.setting("workers", 2))
        concurrency = box.setting("concurrency", 1000 if waiting else 1)
        prefetch = box.setting("prefetch", 1 if waiting else 64)
        queue_type = box.setting("queue", "classic")
        app.conf.task_default_queue_type = os.environ["QUEUE_TYPE"] = queue_type
        fsync = "always" if queue_type == "quorum" else "everysec"
        self.durability = (
            f"{'fsync' if queue_type == 'quorum' else 'no fsync'} before ack: "
            f"{queue_type} queue with confirms, redis appendfsync {fsync}"
        )
        redis_port = start_redis(box, fsync)
        os.environ["CELERY_BROKER_URL"] = f"amqp://guest:guest@{HOST}:{start_rabbitmq(box)}//"
        os.environ["CELERY_RESULT_BACKEND"] = f"redis://{HOST}:{redis_port}/0"
        for index in range(workers):
            box.spawn(
                "worker", sys.executable, "-m", "celery", "-A", "peer_celery", "worker",
                "-n", f"w{index}@localhost", "-P", pool, "-c", concurrency,
                "--prefetch-multiplier", prefetch,
                "--without-gossip", "--without-mingle", "--without-heartbeat",
            )  # fmt: skip
        with app.connection() as connection:
            queue = app.amqp.queues["celery"](connection.default_channel)
            queue.declare()
            while queue.queue_declare(passive=True).consumer_count < workers:  # ends at --timeout
                time.sleep(0.1)
            rabbitmq = connection.connection.server_properties["version"]
        redis_version = redis.Redis(HOST, redis_port).info()["redis_version"]
        self.version = f"celery {celery.__version__}, rabbitmq {rabbitmq} ({queue_type}), redis {redis_version}"

    @staticmethod
    def result(handle: Any) -> int:
        return int(handle.get(follow_parents=False))

    def chain(self, x: int, n: int) -> int:
        return self.result(celery.chain(step.s(x), *(step.s() for _ in range(n - 1))).delay())

    def fanout(self, kind: str, x: int, n: int) -> int:
        middle = [step.s(i, kind) for i in range(n)]
        return self.result((step.s(x) | celery.chord(middle, join.s())).delay())

    def diamonds(self, inputs: list[int]) -> list[int]:
        flows = (step.s(x) | celery.chord([step.s(), step.s()], join.s()) for x in inputs)
        handles = [flow.delay() for flow in flows]
        return [self.result(handle) for handle in handles]
