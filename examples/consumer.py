"""Prints each transition, and goes on where it stopped.

    python examples/consumer.py HOST:PORT [TOPIC]

It needs only `aiokafka[lz4]`.
"""

import asyncio
import json
import sys
from contextlib import suppress

from aiokafka import AIOKafkaConsumer


async def main(bootstrap: str, topic: str = "streamer.transitions") -> None:
    async with AIOKafkaConsumer(
        topic,
        bootstrap_servers=bootstrap,
        group_id=f"example-of-{topic}",
        isolation_level="read_committed",  # Or records of aborted transactions show up.
        auto_offset_reset="earliest",
        enable_auto_commit=False,
    ) as consumer:
        async for record in consumer:
            headers, change = dict(record.headers), json.loads(record.value)
            before, after = change["previous"] or {}, change["current"] or {}
            line = {
                "time": headers["ce_time"].decode(),
                "subject": record.key.decode(),
                "node": change["node"],
                "type": (after or before)["type"],
                "from": before.get("reason"),
                "to": after.get("reason"),
            }
            print(json.dumps(line), flush=True)
            await consumer.commit()  # After the work, so that a crash repeats it and loses nothing.


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with suppress(KeyboardInterrupt):
        asyncio.run(main(*sys.argv[1:]))
