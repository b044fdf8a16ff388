"""What the fold knows of a sync or build pod."""

from hashlib import sha256

from msgspec import Struct

from streamer.model.conditions import clip
from streamer.model.resources import Json
from streamer.model.store import Table
from streamer.modules.channels.names import CLOUD_CONFIG_B64, JOB, TOKEN_DIGEST

_ORDINARY_WAITS = ("PodInitializing", "ContainerCreating")


class PodSeen(Struct, frozen=True):
    uid: str
    job: str
    phase: str
    # Why it failed, what it waits for, or which container runs.
    detail: str
    ready: bool
    leaving: bool
    ip: str
    cloud_config: str
    token: str = ""  # its digest


class PodGone(Struct, frozen=True):
    uid: str


POD = Table("pod", PodSeen, from_cluster=True)


def read_pod(pod: Json) -> PodSeen:
    meta, status = pod["metadata"], pod.get("status") or {}
    annotations = meta.get("annotations") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    containers = [*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())]
    phase = status.get("phase", "Pending")
    detail = _failure(status, containers) if phase == "Failed" else _progress(conditions, containers)
    return PodSeen(
        uid=meta["uid"],
        job=annotations.get(JOB, ""),
        phase=phase,
        detail=clip(" ".join(detail.split()), 600),
        ready=conditions.get("Ready", {}).get("status") == "True",
        leaving="deletionTimestamp" in meta,
        ip=status.get("podIP", ""),
        cloud_config=sha256(annotations.get(CLOUD_CONFIG_B64, "").encode()).hexdigest(),
        token=annotations.get(TOKEN_DIGEST, ""),
    )


def _cause(holder: Json) -> str:
    return ": ".join(filter(None, [holder.get("reason"), holder.get("message")]))


def _failure(status: Json, containers: list[Json]) -> str:
    if status.get("reason"):
        return _cause(status)
    for container in containers:
        ended = container.get("state", {}).get("terminated", {})
        if ended.get("exitCode"):
            cause = ended.get("message") or ended.get("reason") or "no message"
            return f"container {container['name']} exited with {ended['exitCode']}: {cause}"
    return status.get("message") or "the pod failed"


def _progress(conditions: dict[str, Json], containers: list[Json]) -> str:
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return _cause(scheduled)
    for container in containers:
        state = container.get("state", {})
        if "running" in state:
            return f"container {container['name']} is running"
        if (waiting := state.get("waiting")) and waiting.get("reason") not in _ORDINARY_WAITS:
            return f"container {container['name']} waits: {_cause(waiting)}"
    return "the pod is starting"
