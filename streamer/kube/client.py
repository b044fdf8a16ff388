"""Requests to the API server through kubernetes-asyncio, each with a deadline.

Answers are taken as raw bytes, since the library's models would cost several times the CPU. The library
takes a second to import, so that happens when the first client is made.
"""

import asyncio
import copy
import os
import re
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import aiohttp
import orjson

from streamer import __version__
from streamer.errors import StreamerError, TransientError
from streamer.kube.server_clock import ServerClock
from streamer.model.permissions import Permission
from streamer.model.resources import Json
from streamer.pacing import RateLimit
from streamer.settings.groups import Api

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

Params = Mapping[str, str | int]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_REQUEST_SECONDS = 30
_CONNECT_SECONDS = 10
_RENEW_SECONDS = 5
_THROTTLED_ATTEMPTS = 4
# The refusal of a patch quotes the whole object, which nobody has redacted.
_QUOTED_OBJECT = re.compile(r'Invalid value: "(\{|map\[).*[]}]": ', re.DOTALL)


class ApiError(TransientError):
    """`status` is the HTTP status, or 0 if no answer came. `details` is the Status object, if one came."""

    def __init__(
        self, status: int, message: str, details: Json | None = None, retry_after: float = 0, fix: str = ""
    ) -> None:
        super().__init__(message, fix)
        self.status, self.details, self.retry_after = status, details, retry_after

    @classmethod
    def of(cls, status: int, body: bytes, retry_after: str = "") -> "ApiError":
        details = None
        with suppress(orjson.JSONDecodeError):
            details = orjson.loads(body)
        if not isinstance(details, dict):
            details = None
        message = details.get("message") if details else body[:200].decode(errors="replace").strip()
        message = _QUOTED_OBJECT.sub("", str(message))
        fix = {401: "renew the credentials", 403: "grant that in RBAC (deploy/ has the roles)"}.get(
            status, ""
        )
        wait = min(float(retry_after), 60) if retry_after.isdecimal() else 0
        return cls(status, f"the API server answered {status}: {message}", details, wait, fix)


def _describe(failure: Exception) -> str:
    if isinstance(failure, TimeoutError):
        return "no answer in time"
    if isinstance(failure, aiohttp.ClientConnectorError) and not isinstance(failure, aiohttp.ClientSSLError):
        if failure.errno and failure.errno > 0:
            return os.strerror(failure.errno)
        return failure.strerror or type(failure.os_error).__name__
    return str(failure) or type(failure).__name__


class KubeClient:
    """Use it as an async context manager. Every failure is an ApiError."""

    def __init__(
        self,
        credentials: "Configuration",
        renew: "Callable[[], Awaitable[Configuration]] | None" = None,
        writes_per_second: float = 50,
    ) -> None:
        """`renew` is called after a 401, and gives other credentials to try."""
        self.writes = RateLimit(writes_per_second)
        self._renew, self._renewed_at = renew, time.monotonic()
        self._headers = {"User-Agent": f"streamer/{__version__}", "Accept-Encoding": "identity"}
        self._clock = ServerClock()
        # The newest is in use. Older ones may still hold open watches.
        self._clients: list[Any] = []
        self._certificates: tuple[str | None, str | None] | None = None
        self._use(credentials)

    def _use(self, credentials: "Configuration") -> None:
        from kubernetes_asyncio.client import ApiClient

        certificates = credentials.cert_file, credentials.ssl_ca_cert
        self.credentials = copy.copy(credentials)
        self.server, self.ca_file = str(credentials.host).rstrip("/"), credentials.ssl_ca_cert
        if certificates == self._certificates:
            return
        # Each watch and each log holds a connection, and at a limit the next request would wait silently.
        self.credentials.connection_pool_maxsize = 0
        try:
            self._clients.append(ApiClient(self.credentials))
        except (ssl.SSLError, OSError) as error:
            raise StreamerError(f"a certificate in the kubeconfig cannot be used: {error}") from None
        self._certificates = certificates

    @classmethod
    async def connect(cls, settings: Api) -> Self:
        from streamer.kube.kubeconfig import load_configuration

        load = partial(load_configuration, settings.kubeconfig, settings.context)
        return cls(await load(), load, settings.writes_per_second)

    @classmethod
    async def from_api(cls, api: Any) -> Self:
        """From kubernetes-asyncio's ApiClient, or any of its API classes. That client stays open."""
        theirs = getattr(api, "api_client", api)
        kube = cls(theirs.configuration)
        kube._headers = theirs.default_headers | kube._headers
        return kube

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for client in self._clients:
            await client.close()

    def now(self) -> float:
        """The time on the API server's clock, which all who use the cluster share."""
        return self._clock.now()

    def authorization(self) -> str | None:
        """The Authorization header of our last request, if we log in with a token."""
        key, prefix = (
            each.get("BearerToken") for each in (self.credentials.api_key, self.credentials.api_key_prefix)
        )
        return f"{prefix} {key}" if key and prefix else key or None

    async def _renewed(self) -> bool:
        """After a 401: whether there are other credentials to try."""
        if not self._renew or time.monotonic() - self._renewed_at < _RENEW_SECONDS:
            return False
        self._renewed_at = time.monotonic()
        try:
            self._use(await self._renew())
        except StreamerError:
            return False
        return True

    @asynccontextmanager
    async def _answer(
        self,
        method: str,
        path: str,
        params: Params | None,
        body: object,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            for may_renew in (True, False):
                logins = (await self.credentials.auth_settings()).values()
                sent = (
                    self._headers | headers | {each["key"]: each["value"] for each in logins if each["value"]}
                )
                asked_at = time.monotonic()
                response: aiohttp.ClientResponse = await self._clients[-1].rest_client.request(
                    method,
                    self.server + path,
                    params,
                    sent,
                    body,
                    _preload_content=False,
                    _request_timeout=timeout,
                )
                async with response:
                    self._clock.note(response.headers.get("Date", ""), asked_at, time.monotonic())
                    if response.status < 300:
                        yield response
                        return
                    error = ApiError.of(
                        response.status, await response.read(), response.headers.get("Retry-After", "")
                    )
                if not (error.status == 401 and may_renew and await self._renewed()):
                    raise error
        except (aiohttp.ClientError, TimeoutError) as failure:
            raise ApiError(0, f"cannot reach the API server at {self.server}: {_describe(failure)}") from None

    async def request(
        self,
        method: str,
        path: str,
        *,
        params: Params | None = None,
        body: object = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        paced: bool = True,
        seconds: float = _REQUEST_SECONDS,
        parse: Callable[[bytes], Json] = orjson.loads,
    ) -> Json:
        """A write waits for the global rate limit unless `paced` is off. A 429 is retried when it says."""
        headers = {"Accept": accept, "Content-Type": content_type}
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
        attempts = 0
        while True:
            if paced and method != "GET":
                await self.writes.wait()
            try:
                async with self._answer(method, path, params, body, headers, timeout) as response:
                    return parse(await response.read())
            except orjson.JSONDecodeError:
                raise ApiError(0, f"{self.server} did not answer as an API server does") from None
            except ApiError as error:
                attempts += 1
                if error.status != 429 or attempts == _THROTTLED_ATTEMPTS:
                    raise
                self.writes.hold(error.retry_after or 1)
                await asyncio.sleep(error.retry_after or 1)

    def open(
        self, path: str, params: Params | None = None, *, idle_seconds: float | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """A long answer, whose body is not read yet."""
        timeout = aiohttp.ClientTimeout(
            sock_connect=_CONNECT_SECONDS, connect=_CONNECT_SECONDS, sock_read=idle_seconds
        )
        return self._answer("GET", path, params, None, {}, timeout)

    @asynccontextmanager
    async def stream(
        self, path: str, params: Params | None = None, *, idle_seconds: float | None
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """The body of one. Read it with `iter_any()`: its lines may be longer than `readline` allows."""
        async with self.open(path, params, idle_seconds=idle_seconds) as response:
            yield response.content

    async def get(self, path: str, params: Params | None = None) -> Json:
        return await self.request("GET", path, params=params)

    async def find(self, path: str) -> Json | None:
        """None for a 404."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def check_ready(self) -> None:
        timeout = aiohttp.ClientTimeout(total=_CONNECT_SECONDS)
        async with self._answer("GET", "/readyz", None, None, {}, timeout):
            pass

    async def pages(
        self,
        path: str,
        params: Params | None = None,
        *,
        size: int = 500,
        parse: Callable[[bytes], Json] = orjson.loads,
        at: str = "",
    ) -> AsyncIterator[Json]:
        """A list, now or at that version. Items of built-in kinds lack `kind` and `apiVersion`."""
        every_page = {**(params or {}), "limit": size}
        query = every_page | ({"resourceVersion": at, "resourceVersionMatch": "Exact"} if at else {})
        while True:
            page = await self.request("GET", path, params=query, seconds=120, parse=parse)
            token = page["metadata"].get("continue")
            yield page
            if not token:
                return
            query = every_page | {"continue": token}

    async def create(self, path: str, obj: Json) -> Json:
        return await self.request("POST", path, body=obj, params={"fieldValidation": "Strict"})

    async def patch(self, path: str, patch: object, content_type: str = MERGE_PATCH) -> Json:
        """Strict, so that a field which the CRD lacks is refused and not dropped."""
        return await self.request(
            "PATCH", path, body=patch, content_type=content_type, params={"fieldValidation": "Strict"}
        )

    async def delete(self, path: str, uid: str) -> bool:
        """Deletes that very object. False if it is gone already, or if another has its name."""
        try:
            await self.request("DELETE", path, body={"preconditions": {"uid": uid}})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True

    async def allowed(self, verb: str, resource: str, namespace: str = "", name: str = "") -> bool:
        """`resource` is as in `pods/log` or `ptpconfigs.ptp.openshift.io/status`."""
        review = {"spec": {"resourceAttributes": Permission(verb, resource, namespace, name).attributes()}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool((await self.request("POST", path, body=review, paced=False))["status"]["allowed"])
