"""The probes."""

from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler


def probe(why_not: Callable[[], str | None], fine: str = "ok") -> Handler:
    async def answer(_: web.Request) -> web.Response:
        cause = why_not()
        return web.Response(status=503, text=cause) if cause else web.Response(text=fine)

    return answer
