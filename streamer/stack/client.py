"""A small blocking client for setting a stack up: to its API server, and to its stand-in node."""

import http.client
import select
import ssl
import threading
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import orjson

from streamer.errors import StreamerError

Object = dict[str, Any]


class ApiError(StreamerError):
    """`status` is the HTTP status, or 0 when there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def _encode(body: Any) -> bytes:
    """A manifest read from YAML may hold what JSON lacks, such as numbers for keys."""
    return orjson.dumps(body, default=str, option=orjson.OPT_NON_STR_KEYS)


class Client:
    """Keeps one connection for each thread."""

    def __init__(self, name: str, port: int, ca: Path, token: str) -> None:
        self._name, self._port, self._token = name, port, token
        self._tls = ssl.create_default_context(cafile=ca)
        self._local = threading.local()

    def request(
        self, method: str, path: str, body: Any = None, content_type: str = "application/json", **query: Any
    ) -> Any:
        """The answer as JSON, or as bytes when it is something else."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        target = f"{path}?{urlencode(query)}" if query else path
        connection = self._connection()
        try:
            connection.request(method, target, None if body is None else _encode(body), headers)
            response = connection.getresponse()
            raw = response.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise ApiError(0, f"{self._name} does not answer ({error}); is the stack up?") from error
            raise
        answer = orjson.loads(raw) if "json" in response.getheader("Content-Type", "") else raw
        if response.status >= 400:
            cause = answer.get("message") if isinstance(answer, dict) else raw.decode(errors="replace")
            raise ApiError(response.status, f"{self._name} refused {method} {path}: {cause}")
        return answer

    def answers(self, path: str) -> bool:
        try:
            self.request("GET", path)
        except ApiError:
            return False
        return True

    def _connection(self) -> http.client.HTTPSConnection:
        if not hasattr(self._local, "connection"):
            self._local.connection = http.client.HTTPSConnection(
                "127.0.0.1", self._port, context=self._tls, timeout=60
            )
        connection: http.client.HTTPSConnection = self._local.connection
        if connection.sock:
            poller = select.poll()
            poller.register(connection.sock, select.POLLIN)
            if poller.poll(0):  # An idle connection is readable only when the server has closed it.
                connection.close()
        return connection


class Api(Client):
    """Addresses objects of any kind by their `apiVersion`, `kind` and `metadata`."""

    def __init__(self, port: int, ca: Path, token: str) -> None:
        super().__init__("the API server", port, ca, token)
        self._resources: dict[tuple[str, str], Object] = {}

    def collection(self, api_version: str, kind: str, namespace: str | None = None) -> str:
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        if (api_version, kind) not in self._resources:
            for found in self.request("GET", root)["resources"]:
                if "/" not in found["name"]:
                    self._resources[api_version, found["kind"]] = found
        resource = self._resources.get((api_version, kind))
        if resource is None:
            raise ApiError(404, f"the API server has no kind {kind} in {api_version}; install its CRD")
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace and resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}"

    def path(self, obj: Object) -> str:
        metadata = obj["metadata"]
        collection = self.collection(obj["apiVersion"], obj["kind"], metadata.get("namespace") or "default")
        return f"{collection}/{quote(metadata['name'], safe=':')}"

    def apply(self, obj: Object) -> Object:
        """Create or update by server-side apply, then write the `status` too if there is one."""
        applied: Object = self.request(
            "PATCH", self.path(obj), obj, "application/apply-patch+yaml", fieldManager="stack", force="true"
        )
        return self.patch(obj, {"status": obj["status"]}, "/status") if obj.get("status") else applied

    def patch(self, obj: Object, patch: Object, subresource: str = "") -> Object:
        patched: Object = self.request(
            "PATCH", self.path(obj) + subresource, patch, "application/merge-patch+json"
        )
        return patched

    def delete(self, obj: Object) -> None:
        """Delete with no grace period, since no kubelet would end one. What is gone already is no error."""
        try:
            self.request("DELETE", self.path(obj), gracePeriodSeconds=0)
        except ApiError as error:
            if error.status != 404:
                raise

    def serves(self, crd: Object) -> bool:
        spec = crd["spec"]
        version = next(version["name"] for version in spec["versions"] if version["served"])
        try:
            self.request("GET", self.collection(f"{spec['group']}/{version}", spec["names"]["kind"]), limit=1)
        except ApiError:
            return False
        return True
