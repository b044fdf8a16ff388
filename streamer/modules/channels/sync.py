"""When a channel syncs. A sync starts on a new generation or on a timer, and on nothing else."""

from msgspec import Struct
from msgspec.structs import replace

from streamer.model.conditions import Finding, Status
from streamer.model.module import Fact, Intent, Rendered, Tick
from streamer.model.resources import Json, Subject
from streamer.model.store import Store, Table
from streamer.model.times import format_time, parse_time
from streamer.modules.channels.durations import parse_duration
from streamer.modules.channels.messages import InvalidSpec, NoPod, SyncFinished, SyncPod, Versions
from streamer.modules.channels.options import Options
from streamer.modules.channels.pod_facts import POD, PodGone, PodSeen

MAX_FAILURES = 4
TYPES = ("json", "custom")

_RUNNING = "Synchronizing"
_GOOD = ("Synchronized", "ChannelDisabled")
_MAX_LABEL_LENGTH = 63
# One timer: a running sync's deadline, or else the start of the next.
_TIMER = "sync"
_CATCH_UP_SECONDS = 60


class ChannelSeen(Struct, frozen=True):
    subject: Subject
    generation: int
    created: float | None
    enabled: bool
    interval: float
    problem: str


class Sync(Struct, frozen=True):
    """The running sync, or the last one."""

    uid: str
    generation: int
    enabled: bool
    interval: float
    serial: int = 0
    started: float = 0
    pod_uid: str = ""
    reason: str = _RUNNING
    message: str = ""
    failures: int = 0
    synced_at: float | None = None
    synced_generation: int | None = None

    @property
    def job(self) -> str:
        """The time keeps a pod from before a loss of state from passing for this sync's."""
        return f"{self.serial}-{round(self.started * 1000)}"

    @property
    def running(self) -> bool:
        return self.reason == _RUNNING


CHANNEL = Table("channel", ChannelSeen, from_cluster=True)
SYNC = Table("sync", Sync)


def read_channel(channel: Json) -> ChannelSeen:
    """Options are judged when the pod is made, since redaction may have changed them here."""
    meta, spec = channel["metadata"], channel.get("spec") or {}
    enabled, interval, problem = spec.get("enabled") is not False, 3600.0, ""
    try:
        if len(meta["name"]) > _MAX_LABEL_LENGTH:
            raise InvalidSpec(f"the name labels each version; use at most {_MAX_LABEL_LENGTH} characters")
        if enabled:
            if str(spec.get("type")).lower() not in TYPES:
                raise InvalidSpec(f"spec.type is {spec.get('type', '')!r:.60}; write json or custom")
            interval = parse_duration(spec.get("syncInterval") or "1h", "spec.syncInterval")
    except InvalidSpec as error:
        problem = str(error)
    created = parse_time(meta.get("creationTimestamp"))
    return ChannelSeen(Subject.of(channel), meta.get("generation", 0), created, enabled, interval, problem)


class Syncs:
    def __init__(self, options: Options) -> None:
        self._options = options

    def fold(self, store: Store, fact: Fact) -> None:
        body, sync = fact.body, store.get(SYNC)
        if isinstance(body, ChannelSeen):
            store.put(CHANNEL, "", body)
            if sync is None or (sync.uid, sync.generation) != (body.subject.uid, body.generation):
                self._take_spec(store, body, sync, fact.at)
        elif sync is None:
            return
        elif not sync.running:
            if isinstance(body, Tick):
                self._start(store, replace(sync, failures=sync.failures % MAX_FAILURES), fact.at)
        elif outcome := self._outcome(store, sync, body):
            self._finish(store, sync, *outcome, fact.at)
        elif isinstance(body, PodSeen) and body.job == sync.job:
            store.put(SYNC, "", replace(sync, pod_uid=body.uid))

    def resume(self, store: Store, at: float) -> None:
        """Our own downtime must not fail a sync whose pod has long succeeded."""
        sync = store.get(SYNC)
        if store.get(CHANNEL) is None:
            self.forget(store)
        elif sync and sync.running:
            store.set_timer(_TIMER, max(store.timer(_TIMER) or 0, at + _CATCH_UP_SECONDS))

    def forget(self, store: Store) -> None:
        store.delete(CHANNEL)
        store.delete(SYNC)
        store.cancel_timer(_TIMER)

    def render(self, store: Store) -> Rendered | None:
        channel, sync, pod = store.get(CHANNEL), store.get(SYNC), store.get(POD)
        if channel is None or sync is None:
            return None
        owner, message = channel.subject, sync.message
        intents: list[Intent] = []
        if pod and not (sync.running and pod.job == sync.job):
            intents.append(NoPod(owner.namespace, owner.name, pod.uid))
            pod = None
        if sync.running and not sync.enabled:
            message = "retiring the versions of a disabled channel"
            intents.append(Versions(owner, sync.generation, sync.job, None))
        elif sync.running and pod and pod.phase == "Succeeded":
            message = "applying the pod's output"
            intents.append(Versions(owner, sync.generation, sync.job, pod.uid))
        elif sync.running:
            message = pod.detail if pod else "the pod is starting"
            if not sync.pod_uid:
                intents.append(SyncPod(owner, sync.generation, sync.job))
        ready: Status = "True" if sync.reason in _GOOD else "False"
        details = {"failures": str(sync.failures)} if sync.failures else None
        # Elemental's operator leaves its count behind, which would never change again.
        status: Json = {"failedSynchronizationAttempts": None}
        if sync.synced_at is not None:
            status["lastSyncedTime"] = format_time(sync.synced_at)
            status["syncedGeneration"] = sync.synced_generation
        return Rendered(
            owner,
            [Finding("Ready", ready, sync.reason, message, details=details)],
            intents,
            generation=channel.generation,
            created=channel.created,
            status=status,
        )

    def _take_spec(self, store: Store, channel: ChannelSeen, last: Sync | None, at: float) -> None:
        sync = Sync(channel.subject.uid, channel.generation, channel.enabled, channel.interval)
        if last:
            sync = replace(sync, serial=last.serial)
            if last.uid == sync.uid:
                sync = replace(sync, synced_at=last.synced_at, synced_generation=last.synced_generation)
        if channel.problem:
            self._finish(store, sync, "InvalidConfiguration", channel.problem, at)
        else:
            self._start(store, sync, at)

    def _start(self, store: Store, sync: Sync, at: float) -> None:
        store.put(SYNC, "", replace(sync, serial=sync.serial + 1, started=at, pod_uid="", reason=_RUNNING))
        store.set_timer(_TIMER, at + self._options.sync_timeout_seconds)

    def _outcome(self, store: Store, sync: Sync, body: object) -> tuple[str, str] | None:
        """The reason and message with which this fact ends the running sync."""
        match body:
            case SyncFinished(job=sync.job):
                return body.reason, body.message
            case PodSeen(job=sync.job, phase="Failed"):
                return "FailedToSync", body.detail
            case PodGone(uid=sync.pod_uid) if sync.pod_uid:
                return "FailedToSync", "the pod was deleted before its output was applied"
            case Tick():
                pod = store.get(POD)
                where = f" ({pod.detail})" if pod and pod.job == sync.job and pod.phase != "Succeeded" else ""
                return "FailedToSync", f"not finished after {self._options.sync_timeout_seconds:g} s{where}"
        return None

    def _finish(self, store: Store, sync: Sync, reason: str, message: str, at: float) -> None:
        due = None
        if reason in _GOOD:
            sync = replace(sync, failures=0)
        if reason == "Synchronized":
            sync = replace(sync, synced_at=at, synced_generation=sync.generation)
            outlasted = at >= sync.started + sync.interval
            due = (at if outlasted else sync.started) + sync.interval
        elif reason in ("FailedToSync", "FailedToCreatePod"):
            sync = replace(sync, failures=sync.failures + 1)
            if sync.failures < MAX_FAILURES:
                due = at + self._options.retry_seconds * 2 ** (sync.failures - 1)
                message += f"; trying again at {format_time(due)}"
            else:
                due = at + sync.interval
                message += f"; resting until {format_time(due)} or a change of the spec"
        store.put(SYNC, "", replace(sync, reason=reason, message=message))
        if due is None:
            store.cancel_timer(_TIMER)
        else:
            store.set_timer(_TIMER, due)
