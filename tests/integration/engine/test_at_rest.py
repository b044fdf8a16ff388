"""A partition with nothing to do writes little, and its heartbeat still proves that it reads."""

import asyncio
from itertools import pairwise

from aiokafka import AIOKafkaProducer

from tests.harness import eventually, unique
from tests.integration.engine.test_own_troubles import heartbeat


def test_at_rest_heartbeats_write_no_mark_and_no_row_but_now_and_then(start_streamer):
    streamer = start_streamer("--module", "volumes", env={"STREAMER_HEARTBEAT_SECONDS": "0.4"})

    def times(topic):
        return [each.timestamp for each in streamer.topics.read(topic) if each.partition == 1]

    def written_again_after_a_pause(topic, beats):
        heartbeats = times("events")
        return any(
            sum(start < at < end for at in heartbeats) >= beats for start, end in pairwise(times(topic))
        )

    eventually(lambda: written_again_after_a_pause("state", 4), interval=1)
    eventually(lambda: written_again_after_a_pause("facts", 4), interval=1)


async def test_facts_that_cannot_be_read_stall_a_partition_at_rest(stack, cluster, start_streamer):
    env = {"STREAMER_HEARTBEAT_SECONDS": "0.5", "STREAMER_STALE_SECONDS": "12"}
    streamer = start_streamer("--module", "volumes", env=env)

    def becomes(freshness):
        eventually(lambda: heartbeat(cluster, streamer).freshness("volumes") == freshness)

    await asyncio.to_thread(becomes, "fresh")
    async with AIOKafkaProducer(bootstrap_servers=stack.bootstrap, transactional_id=unique("other")) as other:
        await other.begin_transaction()
        await other.send_and_wait(f"{streamer.prefix}facts", b"{}", partition=1)
        await asyncio.to_thread(becomes, "stalled")
        await other.abort_transaction()
    await asyncio.to_thread(becomes, "fresh")
