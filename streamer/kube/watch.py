"""List, then watch, for ever: resuming where it can, and listing again where it must."""

import asyncio
import random
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from io import BytesIO
from typing import Literal, Protocol

import orjson
import structlog
from aiohttp import ClientResponse

from streamer.kube.client import ApiError, KubeClient, Params
from streamer.kube.discovery import is_served
from streamer.log_once import LogOnce
from streamer.model.module import Watch
from streamer.model.resources import PODS, Json
from streamer.pacing import Backoff
from streamer.settings.groups import Api

log = structlog.get_logger()

Unavailable = Literal["absent", "forbidden"]
_REWOUND = "the cluster went back in time, as after a restore from a backup; listing again"
_GONE, _TIMED_OUT = 410, 504
_ABSENT_SECONDS = 5
# The server ends a watch on time, so a connection that outlasts it by this much is dead.
_GRACE_SECONDS = 5
# The server needs a moment to start sending, and a watch that opens and fails at once is not healthy.
_CAUGHT_UP_SECONDS = 0.4
_GATHER_SECONDS = 0.05
_BACKLOG_BYTES = 60_000


class Sink(Protocol):
    """Takes what a watch sees. `position` is where to resume, or None to list."""

    position: str | None

    async def room(self) -> None: ...

    def list_begins(self) -> None: ...

    def listed(self, obj: Json) -> None: ...

    async def list_ends(self, version: str) -> None:
        """Whatever was known before and was not listed has been deleted."""

    def changed(self, obj: Json, deleted: bool) -> None: ...

    def advanced(self, version: str) -> None:
        """Follows `changed` with no await between them."""

    def watching(self) -> None: ...

    def rewound(self) -> None:
        """The cluster is behind our position: it was restored from a backup."""

    async def unavailable(self, why: Unavailable) -> None: ...


def is_older(version: str, than: str) -> bool:
    """Versions are numbers wherever etcd is the store. Where they are not, nothing is known to be older."""
    return version.isdecimal() and than.isdecimal() and int(version) < int(than)


def parse_pods(raw: bytes) -> Json:
    """A pod's managedFields are half its parsing and nobody's concern, so they are cut out first.

    They end its metadata, and neither mark can stand inside a string, where quotes are escaped.
    """
    first, *others = raw.split(b',"managedFields":[')
    kept = [first]
    for piece in others:
        end = piece.find(b']},"spec":{')
        if end < 0:
            kept = [raw]
            break
        kept.append(piece[end + 1 :])
    parsed: Json = orjson.loads(b"".join(kept))
    return parsed


def _parser(watch: Watch) -> Callable[[bytes], Json]:
    return parse_pods if watch.resource == PODS else orjson.loads


def _selectors(watch: Watch) -> Params:
    selectors = {"labelSelector": watch.labels, "fieldSelector": watch.fields}
    return {name: selector for name, selector in selectors.items() if selector}


async def list_objects(
    kube: KubeClient,
    watch: Watch,
    settings: Api,
    take: Callable[[Json], None],
    room: Callable[[], Awaitable[None]],
    at: str = "",
) -> str:
    """Lists what the watch covers, now or at that version. Each page awaits `room`. Returns the version."""
    resource, version = watch.resource, ""
    await room()
    path, size = resource.path(watch.namespace), settings.page_size
    async for page in kube.pages(path, _selectors(watch), size=size, parse=_parser(watch), at=at):
        version = page["metadata"]["resourceVersion"]
        items = page.pop("items") or []
        for index, item in enumerate(items):
            take({"kind": resource.kind, "apiVersion": resource.api_version, **item})
            items[index] = None
            if index % 100 == 99:
                await asyncio.sleep(0)
        await room()
    return version


async def _gather(response: ClientResponse) -> None:
    """Sleeps, and has the kernel keep what arrives meanwhile. Otherwise each packet would wake the loop."""
    transport = response.connection.transport if response.connection else None
    if transport is None:
        return

    def wake_at(waiting_bytes: int) -> None:
        if not transport.is_closing():
            with suppress(OSError):
                transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_RCVLOWAT, waiting_bytes
                )

    wake_at(_BACKLOG_BYTES)
    try:
        await asyncio.sleep(_GATHER_SECONDS)
    finally:
        wake_at(1)


class Watcher:
    def __init__(self, kube: KubeClient, watch: Watch, sink: Sink, settings: Api) -> None:
        self._kube, self._watch, self._sink, self._settings = kube, watch, sink, settings
        self._path = watch.resource.path(watch.namespace)
        self._selectors = _selectors(watch)
        self._log = log.bind(resource=watch.resource.name, namespace=watch.namespace)
        self._parse = _parser(watch)
        self._backoff = Backoff(longest=2)
        self._failure = LogOnce()
        self._missing = 0
        self._waiting_for_bytes = False
        self._caught_up_check: asyncio.TimerHandle | None = None
        # Why the sink may lack changes that the server has; empty once it has them all.
        self.trouble = "the watch is starting"
        self.forbidden = False

    async def run(self) -> None:
        checked = False
        while True:
            try:
                if self._sink.position and not checked:
                    await self._check_position(self._sink.position)
                if not self._sink.position:
                    await self._list()
                checked = await self._follow(self._sink.position or "")
            except ApiError as error:
                checked = False
                await self._recover(error)

    async def _check_position(self, position: str) -> None:
        """A watch from a version in the future hangs with no error."""
        page = await self._kube.get(self._path, {**self._selectors, "limit": 1})
        if is_older(version := page["metadata"]["resourceVersion"], position):
            self._log.warning(_REWOUND, ours=position, theirs=version)
            self._sink.position, self.trouble = None, "it is being listed again"
            self._sink.rewound()

    async def _list(self) -> None:
        self._sink.list_begins()
        await self._sink.list_ends(await self.list_into(self._sink.listed))

    async def list_into(self, take: Callable[[Json], None], at: str = "") -> str:
        return await list_objects(self._kube, self._watch, self._settings, take, self._sink.room, at)

    async def _follow(self, position: str) -> bool:
        """Whether the server ended it on time. An early end may mean another server, with other data."""
        seconds = round(self._settings.watch_seconds * random.uniform(1, 1.3))
        query: Params = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": position,
            "timeoutSeconds": seconds,
        }
        began = time.monotonic()
        async with self._kube.open(
            self._path, {**self._selectors, **query}, idle_seconds=seconds + _GRACE_SECONDS
        ) as response:
            self._sink.watching()
            self._check_later(_CAUGHT_UP_SECONDS)
            try:
                await self._read(response)
            finally:
                if self._caught_up_check:
                    self._caught_up_check.cancel()
        lasted = time.monotonic() - began
        if lasted < 1:
            await self._backoff.wait()
        else:
            self._backoff.reset()
        return lasted > seconds - 1

    async def _read(self, response: ClientResponse) -> None:
        partial: list[bytes] = []
        read_at = 0.0
        while True:
            self._waiting_for_bytes = True
            chunk = await response.content.readany()
            self._waiting_for_bytes = False
            if not chunk:
                return
            lines = BytesIO(chunk).readlines()  # On long lines it is much faster than `split`.
            rest = b"" if chunk.endswith(b"\n") else lines.pop()
            if lines and partial:
                lines[0] = b"".join([*partial, lines[0]])
                partial.clear()
            if rest:
                partial.append(rest)
            if lines:
                self._take(lines)
                await self._sink.room()
                # A wakeup costs more than an event, so those that come often are read some at a time.
                often, read_at = time.monotonic() - read_at < 2 * _GATHER_SECONDS, time.monotonic()
                if often and not (self.trouble or partial) and len(chunk) < _BACKLOG_BYTES:
                    await _gather(response)

    def _take(self, lines: list[bytes]) -> None:
        sink, version = self._sink, None
        try:
            for line in lines:
                event = self._parse(line)
                kind, obj = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiError(obj.get("code", 500), f"the watch failed: {obj.get('message')}", obj)
                if kind != "BOOKMARK":
                    sink.changed(obj, kind == "DELETED")
                version = obj["metadata"]["resourceVersion"]
        except orjson.JSONDecodeError as error:
            raise ApiError(_GONE, f"the watch sent a line that is not JSON ({error})") from None
        finally:
            if version:
                sink.advanced(version)

    def _check_later(self, seconds: float) -> None:
        self._caught_up_check = asyncio.get_running_loop().call_later(seconds, self._check_caught_up)

    def _check_caught_up(self) -> None:
        """The server sends what we missed first, so we have it all when there is nothing left to read."""
        if not self._waiting_for_bytes:
            self._check_later(0.05)
            return
        if self._failure.clear():
            self._log.info("watching again")
        self._missing, self.trouble, self.forbidden = 0, "", False

    async def _recover(self, error: ApiError) -> None:
        if error.status == _GONE or (
            error.status == _TIMED_OUT and "Too large resource version" in str(error)
        ):
            self._log.info("the watch cannot resume; listing again", cause=str(error))
            self._sink.position, self.trouble = None, "it is being listed again"
            await self._backoff.wait()
            return
        why = await self._why_unavailable(error)
        if why == "absent" or (why and self._watch.optional):
            text = "this kind is not installed; waiting for it" if why == "absent" else str(error)
            if self._failure.is_new(error.status):
                self._log.info(text)
            await self._sink.unavailable(why)
            self.trouble, self.forbidden = "", False
            self._missing += 1
            await asyncio.sleep(_ABSENT_SECONDS if self._missing < 60 else 6 * _ABSENT_SECONDS)
            return
        if self._failure.is_new(error.status):
            self._log.warning(f"cannot watch: {error}")
        self.forbidden = why == "forbidden"
        self.trouble = "this account may not list and watch it" if self.forbidden else error.cause[:200]
        await asyncio.sleep(max(error.retry_after, self._backoff.next()))

    async def _why_unavailable(self, error: ApiError) -> Unavailable | None:
        if error.status not in (403, 404):
            return None
        try:
            # RBAC refuses even an API that does not exist.
            if await is_served(self._kube, self._watch.resource):
                return "forbidden" if error.status == 403 else None
            # A server that is still starting has not loaded its CRDs, and that must not read as deletions.
            await self._kube.check_ready()
            return None if await is_served(self._kube, self._watch.resource) else "absent"
        except ApiError:
            return None
