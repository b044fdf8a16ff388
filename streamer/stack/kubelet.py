"""The one process that stands in for every node of a stack: it serves pods' logs and daemons' metrics.

A pod other than a daemon's has its log in `pods/<namespace>/<pod>/<container>.log`. A file
`<container>.exit` beside it says that the container has ended, which ends a follow.
"""

import asyncio
import resource
import secrets
import ssl
import sys
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from typing import Any

import psutil
import uvloop
from aiohttp import web

from streamer.stack.container_log import ContainerLog, End
from streamer.stack.inotify import watch_folder
from streamer.stack.layout import PTP_NAMESPACE
from streamer.stack.log_endpoint import send_log
from streamer.stack.node import DAEMON_CONTAINER, METRICS_PORT, SECURE_METRICS_PORT
from streamer.stack.processes import is_alive
from streamer.stack.stack import Stack

_NODE_BITS = 9


@dataclass
class _Node:
    name: str
    ip: str
    log: ContainerLog
    pod: str | None = None
    refusing: bool = False
    sites: list[web.TCPSite] = field(default_factory=list)


class Kubelet:
    def __init__(self, stack: Stack) -> None:
        self._stack, self._layout, self._plan = stack, stack.layout, stack.layout.load()
        self._nodes: dict[str, _Node] = {}
        self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._tls.load_cert_chain(self._layout.pki / "node.pem")
        self._metrics = _runner(web.get("/metrics", self._serve_metrics))

    async def start(self) -> None:
        watch_folder(self._layout.logs, self._changed)
        await self._metrics.setup()
        runner = _runner(
            web.get("/healthz", _healthy),
            web.get("/containerLogs/{namespace}/{pod}/{container}", self._serve_log),
            web.post("/nodes/{node}/{action}", self._control),
        )
        await runner.setup()
        await web.TCPSite(
            runner, "127.0.0.1", self._plan.ports["node"], ssl_context=self._tls, backlog=1024
        ).start()

    def _changed(self, filename: str) -> None:
        for name in [filename.removesuffix(".log")] if filename else self._nodes:
            if node := self._nodes.get(name):
                node.log.poll()

    async def _serve_log(self, request: web.Request) -> web.StreamResponse:
        namespace, pod, container = (request.match_info[part] for part in ("namespace", "pod", "container"))
        if (namespace, container) == (PTP_NAMESPACE, DAEMON_CONTAINER):
            for node in self._nodes.values():
                if node.pod == pod:
                    if node.refusing:
                        raise web.HTTPInternalServerError(text="this node serves no logs for now")
                    node.log.poll()
                    return await send_log(request, node.log)
        path = self._layout.pods / namespace / pod / f"{container}.log"
        if not path.resolve().is_relative_to(self._layout.pods):
            raise web.HTTPNotFound
        log, exit_file = ContainerLog(path), path.with_suffix(".exit")

        async def feed() -> None:
            while not exit_file.exists():
                await asyncio.sleep(0.05)
                log.poll()
            log.poll()
            log.end_streams(End.CLOSED)

        ended = exit_file.exists()
        log.poll()
        feeder = asyncio.create_task(feed())
        try:
            return await send_log(request, log, ended=ended)
        finally:
            feeder.cancel()
            log.close()

    async def _serve_metrics(self, request: web.Request) -> web.Response:
        if request.secure:
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            await asyncio.to_thread(self._authorize, token)
        ip = request.get_extra_info("sockname", ("",))[0]
        node = next((node for node in self._nodes.values() if node.ip == ip), None)
        if node is None or node.pod is None:
            raise web.HTTPServiceUnavailable
        try:
            body = (self._layout.metrics / f"{node.name}.prom").read_bytes()
        except FileNotFoundError:
            raise web.HTTPNotFound from None
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})

    def _authorize(self, token: str) -> None:
        """Ask the API server what kube-rbac-proxy asks: whose token is it, and may they get /metrics."""

        def review(api: str, spec: dict[str, Any]) -> Any:
            return self._stack.api.request("POST", f"/apis/{api}", {"spec": spec})["status"]

        identity = review("authentication.k8s.io/v1/tokenreviews", {"token": token}) if token else {}
        if not identity.get("authenticated"):
            raise web.HTTPUnauthorized
        question = {
            "user": identity["user"]["username"],
            "groups": identity["user"].get("groups", []),
            "nonResourceAttributes": {"path": "/metrics", "verb": "get"},
        }
        if not review("authorization.k8s.io/v1/subjectaccessreviews", question)["allowed"]:
            raise web.HTTPForbidden

    async def _control(self, request: web.Request) -> web.Response:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(given, f"Bearer {self._plan.token}".encode()):
            raise web.HTTPUnauthorized
        name, action, arguments = (
            request.match_info["node"],
            request.match_info["action"],
            await request.json(),
        )
        if action == "join" and name not in self._nodes:
            self._nodes[name] = _Node(name, self._free_ip(), ContainerLog(self._layout.logs / f"{name}.log"))
        node = self._nodes.get(name)
        if node is None:
            raise web.HTTPNotFound(text=f"there is no node {name}")
        log = node.log
        log.poll()  # Lines appended before this request come before its effect.
        match action:
            case "join":
                await self._listen(node, sidecar=arguments["sidecar"])
            case "leave":
                await _close_sites(node)
                log.end_streams(End.CUT)
                log.close()
                del self._nodes[name]
            case "pod":
                if node.pod not in (None, arguments["name"]):
                    log.restart()
                    log.previous = None
                node.pod = arguments["name"]
            case "restart":
                log.restart()
            case "rotate":
                log.rotate()
            case "silence":
                log.silenced |= log.streams
            case "cut":
                log.end_streams(End.CUT)
            case "refuse":
                node.refusing = arguments["refuse"]
                if node.refusing:
                    log.end_streams(End.CUT)
            case "step":
                log.step_clock(arguments["seconds"])
        return web.json_response({"ip": node.ip, "streams": len(log.streams)})

    def _free_ip(self) -> str:
        """The addresses derive from a port that this process holds, so no other stack has them."""
        first = IPv4Address("127.0.0.0") + (self._plan.ports["node"] << _NODE_BITS)
        taken = {node.ip for node in self._nodes.values()}
        for index in range(1, (1 << _NODE_BITS) - 1):
            if (ip := str(first + index)) not in taken:
                return ip
        raise web.HTTPConflict(text=f"a stack holds at most {len(taken)} nodes")

    async def _listen(self, node: _Node, *, sidecar: bool) -> None:
        """With the sidecar, a real node offers its metrics through kube-rbac-proxy only."""
        await _close_sites(node)
        ports = {SECURE_METRICS_PORT: self._tls} | ({} if sidecar else {METRICS_PORT: None})
        for port, tls in ports.items():
            site = web.TCPSite(self._metrics, node.ip, port, ssl_context=tls)
            node.sites.append(site)
            try:
                await site.start()
            except OSError as error:  # Another program has the port on every address. Logs still work.
                print(f"node {node.name} has no metrics on port {port}: {error}", flush=True)


async def _close_sites(node: _Node) -> None:
    while node.sites:
        await node.sites.pop().stop()


async def _healthy(request: web.Request) -> web.Response:
    return web.Response(text="ok")


def _runner(*routes: web.RouteDef) -> web.AppRunner:
    app = web.Application()
    app.add_routes(routes)
    return web.AppRunner(app, access_log=None, handler_cancellation=True)


async def _serve(stack: Stack, owner: int | None) -> None:
    await Kubelet(stack).start()
    if owner is None:
        await asyncio.Event().wait()
    elif psutil.pid_exists(owner):
        process = psutil.Process(owner)
        while is_alive(process):
            await asyncio.sleep(1)
    stack.down()


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    uvloop.run(_serve(Stack(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None))
