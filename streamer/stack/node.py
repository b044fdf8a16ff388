"""A stand-in node as its user sees it: the Node and daemon pod, and the faults that they can have."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from streamer.stack.client import Api, ApiError, Client, Object
from streamer.stack.layout import PTP_NAMESPACE, Layout

DAEMON_CONTAINER = "linuxptp-daemon-container"
METRICS_PORT = 9091
SECURE_METRICS_PORT = 8443
PROXY_PORT = 9043


class Node:
    def __init__(self, name: str, layout: Layout, api: Api, kubelet: Client, *, sidecar: bool) -> None:
        self.name = name
        self.log_file = layout.logs / f"{name}.log"
        self.metrics_file = layout.metrics / f"{name}.prom"
        self.sidecar = sidecar
        self.ip = ""
        self.pod: Object = {}
        self._layout, self._api, self._kubelet = layout, api, kubelet
        self._node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}

    def join(self, labels: Mapping[str, str]) -> None:
        standard = {"kubernetes.io/hostname": self.name[:63].rstrip(".-"), "kubernetes.io/os": "linux"}
        # The API server judges the name before any file is made from it.
        node = self._api.apply(
            {**self._node, "metadata": {"name": self.name, "labels": {**standard, **labels}}}
        )
        self.log_file.touch()
        self.ip = self._tell("join", sidecar=self.sidecar)["ip"]
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._layout.load().ports["node"]}},
        }
        if not any(each["status"] == "True" for each in node["status"].get("conditions", [])):
            status["conditions"] = [_ready("True")]
        self._api.patch(self._node, {"status": status}, "/status")

    def log(self, *lines: str | bytes) -> None:
        with self.log_file.open("ab") as file:
            encoded = (line.encode() if isinstance(line, str) else line for line in lines)
            file.write(b"".join(line.removesuffix(b"\n") + b"\n" for line in encoded))

    def set_metrics(self, text: str | None) -> None:
        """Serve this text from now on. With None, the endpoint answers 404."""
        if text is None:
            self.metrics_file.unlink(missing_ok=True)
            return
        draft = self.metrics_file.with_suffix(".new")
        draft.write_text(text)
        draft.replace(self.metrics_file)

    def set_ready(self, ready: bool | None) -> None:
        """None is Unknown, which a cluster shows for a node that has stopped reporting."""
        status = "Unknown" if ready is None else str(ready)
        self._api.patch(self._node, {"status": {"conditions": [_ready(status)]}}, "/status")

    def create_pod(self) -> Object:
        """Run a daemon pod unless one runs. A new pod has a new name and uid."""
        pods = self._api.request(
            "GET",
            self._api.collection("v1", "Pod", PTP_NAMESPACE),
            labelSelector="app=linuxptp-daemon",
            fieldSelector=f"spec.nodeName={self.name}",
        )["items"]
        name = pods[0]["metadata"]["name"] if pods else f"linuxptp-daemon-{secrets.token_hex(4)}"
        self._tell("pod", name=name)
        if pods:
            self.pod = {"apiVersion": "v1", "kind": "Pod", **pods[0]}
        else:
            self.pod = self._api.apply(self._daemon_pod(name))
        return self.pod

    def delete_pod(self) -> None:
        if self.pod:
            self._api.delete(self.pod)
        self._tell("pod", name=None)
        self.pod = {}

    def recreate_pod(self) -> Object:
        self.delete_pod()
        return self.create_pod()

    def restart_container(self, exit_code: int = 1) -> None:
        """End the daemon's container and start the next. Its log so far becomes the `previous` one."""
        self._tell("restart")
        statuses = self._api.request("GET", self._api.path(self.pod))["status"]["containerStatuses"]
        old = next(status for status in statuses if status["name"] == DAEMON_CONTAINER)
        ended = {
            "exitCode": exit_code,
            "reason": "Error" if exit_code else "Completed",
            "startedAt": old["state"].get("running", {}).get("startedAt"),
            "finishedAt": _now(),
            "containerID": old["containerID"],
        }
        old.update(_running(DAEMON_CONTAINER, old["restartCount"] + 1), lastState={"terminated": ended})
        self.pod = self._api.patch(self.pod, {"status": {"containerStatuses": statuses}}, "/status")

    def rotate_log(self) -> None:
        """Open streams go on; a new one no longer gets the lines so far."""
        self._tell("rotate")

    def silence_streams(self) -> None:
        """The log streams that are open now stay open and carry nothing more."""
        self._tell("silence")

    def cut_streams(self) -> None:
        self._tell("cut")

    def refuse_logs(self, refuse: bool = True) -> None:
        """Cut the open streams and fail new ones, until called with False."""
        self._tell("refuse", refuse=refuse)

    def step_clock(self, seconds: float) -> None:
        """Move the clock that stamps this node's log lines."""
        self._tell("step", seconds=seconds)

    @property
    def streams(self) -> int:
        """How many clients follow the log now."""
        return int(self._tell("count")["streams"])

    def remove(self) -> None:
        with suppress(ApiError):  # It may have been removed already.
            self.delete_pod()
            self._tell("leave")
        self._api.delete(self._node)
        self.log_file.unlink(missing_ok=True)
        self.set_metrics(None)

    def _tell(self, action: str, **arguments: Any) -> Any:
        return self._kubelet.request("POST", f"/nodes/{self.name}/{action}", arguments)

    def _daemon_pod(self, name: str) -> Object:
        """A pod shaped like those of the PTP operator's DaemonSet."""
        containers = [
            _container("kube-rbac-proxy", {"https": SECURE_METRICS_PORT}),
            _container(DAEMON_CONTAINER, {}),
        ]
        if self.sidecar:
            proxy = _container("cloud-event-proxy", {"metrics-port": METRICS_PORT, "api-port": PROXY_PORT})
            containers.insert(0, proxy | {"args": ["--api-version=2.0", f"--api-port={PROXY_PORT}"]})
        labels = {"app": "linuxptp-daemon", "role": "ptp", "nodeName": self.name.partition(".")[0][:63]}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": PTP_NAMESPACE, "labels": labels},
            "spec": {
                "nodeName": self.name,
                "hostNetwork": True,
                "hostPID": True,
                "serviceAccountName": "linuxptp-daemon",
                "terminationGracePeriodSeconds": 0,
                "containers": containers,
            },
            "status": running_status([container["name"] for container in containers], self.ip),
        }


def running_status(containers: list[str], ip: str) -> Object:
    """What a kubelet reports for a pod that has just started."""
    types = ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    return {
        "phase": "Running",
        "hostIP": ip,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": _now(),
        "conditions": [{"type": type_, "status": "True", "lastTransitionTime": _now()} for type_ in types],
        "containerStatuses": [_running(name, 0) for name in sorted(containers)],
    }


def _container(name: str, ports: dict[str, int]) -> Object:
    listed = [{"name": port_name, "containerPort": port} for port_name, port in ports.items()]
    return {"name": name, "image": "stand-in", "ports": listed}


def _running(name: str, restarts: int) -> Object:
    return {
        "name": name,
        "image": "stand-in",
        "imageID": "stand-in",
        "containerID": f"stand-in://{secrets.token_hex(16)}",
        "ready": True,
        "started": True,
        "restartCount": restarts,
        "state": {"running": {"startedAt": _now()}},
    }


def _ready(status: str) -> Object:
    reason = {"True": "KubeletReady", "False": "KubeletNotReady", "Unknown": "NodeStatusUnknown"}[status]
    times = {"lastHeartbeatTime": _now(), "lastTransitionTime": _now()}
    return {"type": "Ready", "status": status, "reason": reason, **times}


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
