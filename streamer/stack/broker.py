"""How the Kafka broker, a single KRaft node, is formatted and started."""

import secrets
import subprocess
from pathlib import Path

from streamer.errors import StreamerError
from streamer.stack import tools
from streamer.stack.layout import Layout, Listener, Plan

STARTED = b"Kafka Server started"

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "KAFKA",
    "log.dirs": "kafka",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "500",
    "log.cleaner.backoff.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "num.network.threads": "2",
    "num.io.threads": "4",
    # A killed broker may register again only when its old session has ended.
    "broker.session.timeout.ms": "6000",
    "broker.heartbeat.interval.ms": "1000",
}
_CHEAP_JVM = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xms64m", "-Xmx512m")
_FULL_JVM = ("-Xms1g", "-Xmx1g")


def command(layout: Layout, plan: Plan) -> list[str | Path]:
    """Write the broker's settings, format its storage if that is new, and give its command line."""
    properties = _PROPERTIES | _listeners(plan) | plan.options.kafka_properties
    lines = (f"{key}={value}\n".replace("\\", "\\\\") for key, value in properties.items())
    (layout.servers / "kafka.properties").write_text("".join(lines))
    if not (layout.servers / "kafka" / "meta.properties").exists():
        _format(layout, plan)
    return [*_java(_FULL_JVM if plan.options.full_jit else _CHEAP_JVM), "kafka.Kafka", "kafka.properties"]


def _listeners(plan: Plan) -> dict[str, str]:
    ports = plan.ports
    served = {"kafka": Listener(), **plan.options.listeners}
    every = {**served, "controller": Listener()}
    return {
        "controller.quorum.voters": f"1@127.0.0.1:{ports['controller']}",
        "listeners": ",".join(f"{name.upper()}://127.0.0.1:{ports[name]}" for name in every),
        "advertised.listeners": ",".join(
            f"{name.upper()}://127.0.0.1:{listener.advertised_port or ports[name]}"
            for name, listener in served.items()
        ),
        "listener.security.protocol.map": ",".join(
            f"{name.upper()}:{listener.protocol}" for name, listener in every.items()
        ),
    }


def _java(flags: tuple[str, ...]) -> list[str | Path]:
    return [
        tools.java_home() / "bin" / "java",
        *flags,
        "-XX:-UsePerfData",
        "-Djava.io.tmpdir=.",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
        *("-cp", f"{tools.kafka_jars()}/*"),
    ]


def _format(layout: Layout, plan: Plan) -> None:
    result = subprocess.run(
        [
            *_java(_CHEAP_JVM),
            *("kafka.tools.StorageTool", "format", "--config", "kafka.properties"),
            f"--cluster-id={secrets.token_hex(11)}",
            *plan.options.kafka_format_arguments,
        ],
        cwd=layout.servers,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        cause = ((result.stderr or result.stdout).strip().splitlines() or ["no output"])[0]
        raise StreamerError(f"cannot format Kafka's storage: {cause}; see {layout.servers}/kafka.properties")
