"""RabbitMQ and Redis inside a sandbox. wf's Redis also gets the settings that wf ships."""

import os
from pathlib import Path

from common import HOST, Sandbox, free_port


def start_rabbitmq(box: Sandbox) -> int:
    port, epmd = free_port(), free_port()
    (box.dir / "rabbitmq.conf").write_text(
        f"listeners.tcp.1 = {HOST}:{port}\ndistribution.listener.interface = {HOST}\n"
    )
    (box.dir / "plugins").write_text("[].\n")
    box.spawn("rabbitmq", "epmd", "-address", HOST, "-port", epmd, port=epmd)
    env: dict[str, object] = {
        "HOME": box.dir,
        "ERL_EPMD_ADDRESS": HOST,
        "ERL_EPMD_PORT": epmd,
        "ERL_CRASH_DUMP_SECONDS": 0,
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": f"peers{port}@localhost",
        "RABBITMQ_DIST_PORT": free_port(),
        "RABBITMQ_CONFIG_FILE": box.dir / "rabbitmq.conf",
        "RABBITMQ_ENABLED_PLUGINS_FILE": box.dir / "plugins",
        "RABBITMQ_MNESIA_BASE": box.dir / "rabbitmq-data",
        "RABBITMQ_LOG_BASE": box.dir / "rabbitmq-log",
    }
    box.spawn("rabbitmq", "rabbitmq-server", env=env, port=port)
    return port


def start_redis(box: Sandbox, fsync: str, *settings_file: object) -> int:
    port = free_port()
    durable = ("--appendonly", "yes", "--appendfsync", fsync, "--save", "")
    box.spawn("redis", "redis-server", *settings_file, "--bind", HOST, "--port", port, *durable, port=port)
    return port


def start_services_of_wf(box: Sandbox) -> None:
    settings = Path(__file__).parent / "../../ops/redis.conf"
    os.environ["WF_REDIS_URL"] = f"redis://{HOST}:{start_redis(box, 'always', settings)}"
    os.environ["WF_AMQP_URL"] = f"amqp://{HOST}:{start_rabbitmq(box)}"
