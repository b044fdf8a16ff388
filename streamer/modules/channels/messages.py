"""What passes between the fold and the keepers: intents one way, observations the other."""

from typing import Literal

from msgspec import Struct

from streamer.model.module import Intent
from streamer.model.resources import Subject

SYNC_FINISHED = "dev.streamer.channels.sync-finished.v1"
BUILD_BLOCKED = "dev.streamer.channels.build-blocked.v1"

SyncReason = Literal[
    "Synchronized", "ChannelDisabled", "FailedToSync", "FailedToCreatePod", "InvalidConfiguration"
]


class InvalidSpec(ValueError):
    """No retry helps until the spec changes. The text names the field and the fix."""


class SyncFinished(Struct, frozen=True):
    job: str
    reason: SyncReason
    message: str


class BuildBlocked(Struct, frozen=True):
    """The build pod cannot be made."""

    job: str
    reason: Literal["PodCreationFailure", "InvalidConfiguration"]
    message: str


class _ForOwner(Intent, frozen=True):
    """A spec can hold credentials, so the keeper reads it from the cluster, at this generation only."""

    owner: Subject
    generation: int

    @property
    def key(self) -> str:
        return f"{self.owner.kind}/{self.owner.namespace}/{self.owner.name}"


class SyncPod(_ForOwner, frozen=True):
    """This sync has a pod."""

    job: str


class Versions(_ForOwner, frozen=True):
    """The channel's versions are those that this pod printed. A disabled channel has no pod, and none."""

    job: str
    pod_uid: str | None


class BuildPod(_ForOwner, frozen=True):
    """This build has a pod with the spec's cloud-config."""

    job: str
    # Changes when the pod or its cloud-config does, so that the keeper looks again.
    last_seen: str


class DownloadLink(_ForOwner, frozen=True):
    """The status has the link to this pod's image, which the version `lacking` did not."""

    pod_uid: str
    lacking: str


class RetriggerReset(_ForOwner, frozen=True):
    """`spec.retriggerBuild` is false again."""


class NoPod(Intent, frozen=True):
    namespace: str
    name: str
    uid: str

    @property
    def key(self) -> str:
        return self.uid
