"""The topics: their names, how they are made, and what would break a promise."""

import asyncio
import struct
from functools import lru_cache
from typing import Any

from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import for_code

from streamer.errors import StreamerError
from streamer.kafka.clients import CALL_SECONDS
from streamer.settings.groups import Kafka

_DAY_MS = 86_400_000
_ALREADY_EXISTS = 36
_MURMUR = 0x5BD1E995


def _kept_for(days: int) -> dict[str, str]:
    return {"cleanup.policy": "delete", "retention.ms": str(days * _DAY_MS), "segment.ms": str(_DAY_MS)}


# Only closed segments are compacted, so their size bounds how much a restore reads in vain.
_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(32 << 20), "segment.ms": str(_DAY_MS)}
# A reject holds a whole record and more, and a subject's state holds each of its messages twice.
_ROOMY = {"max.message.bytes": str(8 << 20)}
CONFIGS = {
    # A report's time is the broker's: a reporter's clock may be the very thing at fault.
    "events": _kept_for(7) | {"message.timestamp.type": "LogAppendTime"},
    "conditions": _COMPACTED | _ROOMY,
    "transitions": _kept_for(30),
    "rejects": _kept_for(7) | _ROOMY,
    "facts": _kept_for(7) | _ROOMY,
    "state": _COMPACTED | _ROOMY,
    "subscriptions": _COMPACTED,
}


class Topics:
    def __init__(self, settings: Kafka) -> None:
        prefix = settings.prefix
        self.events, self.conditions = f"{prefix}events", f"{prefix}conditions"
        self.transitions, self.rejects = f"{prefix}transitions", f"{prefix}rejects"
        self.facts, self.state, self.subscriptions = (
            f"{prefix}facts",
            f"{prefix}state",
            f"{prefix}subscriptions",
        )
        self.group = f"{prefix}workers"
        self.partitions = settings.partitions
        self.configs = {prefix + name: config for name, config in CONFIGS.items()}
        self._replication = settings.replication

    def transactional_id(self, partition: int) -> str:
        return f"{self.group}-{partition}"

    async def ensure(self, admin: Any) -> list[str]:
        """Makes the topics that are missing, and gives their names."""
        async with asyncio.timeout(CALL_SECONDS):
            missing = sorted(self.configs.keys() - set(await admin.list_topics()))
            if missing:
                await self._refuse_faults(admin)
                await self._create(admin, missing)
            # A new topic takes a moment to reach every broker's metadata.
            while self.configs.keys() - set(await admin.list_topics()):
                await asyncio.sleep(0.1)
            await self._refuse_faults(admin)
        return missing

    async def _refuse_faults(self, admin: Any) -> None:
        for fault in await self.faults(admin):
            raise StreamerError(fault)

    async def _create(self, admin: Any, names: list[str]) -> None:
        copies = self._replication or min(3, len((await admin.describe_cluster())["brokers"]))
        durable = {"min.insync.replicas": "2"} if copies > 2 else {}
        wanted = [
            NewTopic(name, self.partitions, copies, topic_configs=self.configs[name] | durable)
            for name in names
        ]
        for name, code, *message in (await admin.create_topics(wanted)).topic_errors:
            if code not in (0, _ALREADY_EXISTS):
                raise StreamerError(
                    f"cannot create the topic {name}: {message[0] if message else for_code(code).__name__}; "
                    f"allow that, or create it with {self.partitions} partitions and "
                    + _describe(self.configs[name])
                )

    async def partition_counts(self, admin: Any) -> dict[str, int]:
        """Of those of our topics that exist."""
        names = sorted(self.configs.keys() & set(await admin.list_topics()))
        described = await admin.describe_topics(names) if names else []
        return {topic["topic"]: len(topic["partitions"]) for topic in described if topic["partitions"]}

    async def faults(self, admin: Any) -> list[str]:
        """One line, with its fix, for each existing topic that would break a promise."""
        counts = await self.partition_counts(admin)
        faults = [
            f"the topic {name} has {count} partitions, not {self.partitions}; all must have the count of "
            "STREAMER_KAFKA_PARTITIONS, and to change that you need a new STREAMER_KAFKA_PREFIX"
            for name, count in counts.items()
            if count != self.partitions
        ]
        for name, config in (await topic_configs(admin, list(counts))).items():
            wanted, found = self.configs[name]["cleanup.policy"], config.get("cleanup.policy")
            if found not in (None, wanted):
                faults.append(
                    f"the topic {name} has cleanup.policy={found}, which loses records; set it to {wanted}"
                )
        return faults


async def topic_configs(admin: Any, names: list[str]) -> dict[str, dict[str, str]]:
    if not names:
        return {}
    answers = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for answer in answers
        for code, _, _, name, entries in answer.resources
        if not code
    }


def _describe(config: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in config.items())


def key_hash(key: bytes) -> int:
    """MurmurHash2. Modulo the partition count, it is the partition that the Java client would choose.

    aiokafka's own goes byte by byte, and would be a sixth of a new pod's cost. A test holds the two equal.
    """
    words, rest = divmod(len(key), 4)
    mixed = 0x9747B28C ^ len(key)
    for word in struct.unpack_from(f"<{words}I", key):
        word = word * _MURMUR & 0xFFFFFFFF
        mixed = (mixed * _MURMUR ^ (word ^ word >> 24) * _MURMUR) & 0xFFFFFFFF
    if rest:
        mixed = (mixed ^ int.from_bytes(key[-rest:], "little")) * _MURMUR & 0xFFFFFFFF
    mixed = (mixed ^ mixed >> 13) * _MURMUR & 0xFFFFFFFF
    return (mixed ^ mixed >> 15) & 0x7FFFFFFF


@lru_cache(maxsize=4096)
def partition_for(key: bytes, partitions: int) -> int:
    return key_hash(key) % partitions
