"""The least that a Python client can do with streams of the API server, on streamer's own HTTP stack.

Arguments: `count` or `split`, the CA file, and a file of URLs. TOKEN is the bearer token. On SIGUSR1 it
prints how many streams are open and how many lines they brought.
"""

import asyncio
import os
import signal
import ssl
import sys
from pathlib import Path

import aiohttp
import uvloop

streams = lines = 0


async def read(session, url, split):
    global streams, lines
    async with session.get(url, raise_for_status=True) as response:
        streams += 1
        rest = b""
        while chunk := await response.content.readany():
            if split:
                *whole, rest = (rest + chunk).split(b"\n")
                lines += len(whole)
            else:
                lines += chunk.count(b"\n")
    streams -= 1


async def main(mode, ca, urls):
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, lambda: print(streams, lines, flush=True))
    print(streams, lines, flush=True)
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=ca)),
        headers={"Authorization": f"Bearer {os.environ['TOKEN']}"},
        timeout=aiohttp.ClientTimeout(),
        read_bufsize=1 << 20,
    ) as session:
        await asyncio.gather(*(read(session, url, mode == "split") for url in Path(urls).read_text().split()))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
