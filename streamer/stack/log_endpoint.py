"""Answers `GET /containerLogs/...` as a kubelet does."""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from aiohttp import web

from streamer.stack.container_log import ContainerLog, End, Line, Stream

_LINES_A_WRITE = 1000


async def send_log(request: web.Request, log: ContainerLog, *, ended: bool = False) -> web.StreamResponse:
    query = request.query
    previous, timestamps = query.get("previous") == "true", query.get("timestamps") == "true"
    backlog = log.previous if previous else log.current
    if backlog is None:
        raise web.HTTPBadRequest(text="previous terminated container not found")
    since = 0
    if "sinceTime" in query:
        since = int(datetime.fromisoformat(query["sinceTime"]).timestamp()) * 10**9
    elif "sinceSeconds" in query:
        since = log.now() - int(query["sinceSeconds"]) * 10**9
    room = int(query.get("limitBytes", 1 << 62))

    stream: Stream = asyncio.Queue()
    stream.put_nowait(backlog[max(0, len(backlog) - int(query.get("tailLines", len(backlog)))) :])
    if query.get("follow") == "true" and not (previous or ended):
        log.streams.add(stream)
    else:
        stream.put_nowait(End.CLOSED)
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    try:
        with suppress(ConnectionError):
            await response.prepare(request)
            while room and not isinstance(lines := await stream.get(), End):
                for start in range(0, len(lines), _LINES_A_WRITE):
                    if chunk := _render(lines[start : start + _LINES_A_WRITE], since, timestamps)[:room]:
                        room -= len(chunk)
                        await response.write(chunk)
            if room and lines is End.CUT and request.transport:
                request.transport.abort()
    finally:
        log.streams.discard(stream)
        log.silenced.discard(stream)
    return response


def _render(lines: list[Line], since: int, timestamps: bool) -> bytes:
    if not timestamps:
        return b"".join(text for stamp, text in lines if stamp >= since)
    return b"".join(
        b"%b.%09dZ %b" % (_second(stamp // 10**9), stamp % 10**9, text)
        for stamp, text in lines
        if stamp >= since
    )


@lru_cache(maxsize=64)
def _second(unix: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(unix)).encode()
