"""Following a topic, and noticing when that has stopped being possible.

aiokafka says nothing when the brokers go away, and carries its offsets over to a topic that was
deleted and made again. A reader that must not go stale in silence needs both as errors.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any

from streamer.errors import StreamerError
from streamer.kafka.reader import Record, read_topic
from streamer.settings.groups import Kafka

# For reading up to a known end: questions wait behind an idle fetch, so that must be short.
ONCE: dict[str, Any] = {"fetch_max_wait_ms": 20}

_IDLE_SECONDS = 5
_PROBE_SECONDS = 10


class TopicReplaced(StreamerError):
    pass


async def follow(settings: Kafka, topic: str, positions: Mapping[int, int]) -> AsyncIterator[list[Record]]:
    """Records from `positions` on, and an empty batch whenever the brokers prove to be there but idle."""
    async with read_topic(settings, topic, positions, auto_offset_reset="none") as reader:
        reader.seek(positions)
        deleted = False

        def note_deletion(metadata: Any) -> None:
            nonlocal deleted
            deleted = deleted or not metadata.partitions_for_topic(topic)

        reader._consumer._client.cluster.add_listener(note_deletion)
        while True:
            records = await reader.poll(_IDLE_SECONDS)
            if not records and not deleted:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await reader.ends()
            if deleted:
                raise TopicReplaced(f"the topic {topic} was deleted; `streamer run` makes it again")
            yield records
