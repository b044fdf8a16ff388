"""A module that tells when a PersistentVolumeClaim has been Pending for too long.

PYTHONPATH=examples streamer run --module stuck_claims:StuckClaims
"""

from collections.abc import Iterable

from msgspec import Struct
from pydantic import BaseModel, Field

from streamer.model import events
from streamer.model.conditions import Finding
from streamer.model.module import Fact, Module, Part, Rendered, Routed, SubjectKind, Tick, Watch
from streamer.model.resources import Resource, Subject
from streamer.model.store import Store, Table

CLAIMS = Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim")


class Options(BaseModel):
    patience_seconds: float = Field(default=300, gt=0)


class Claim(Struct, frozen=True):
    subject: Subject
    phase: str


class ClaimGone(Struct, frozen=True):
    uid: str


CLAIM = Table("claim", Claim)
STUCK = Table("stuck", bool)


class StuckClaims(Module):
    name = "claims"
    options_type = Options
    facts = (Claim, ClaimGone)
    subjects = (SubjectKind(CLAIMS),)

    def watches(self) -> Iterable[Watch]:
        return [Watch(CLAIMS)]

    def scope_of(self, ref: str) -> str:
        return ref  # Claims share nothing, so each is a scope of its own.

    def route(self, event: events.Event) -> Iterable[Routed]:
        if event.type == events.DELETED:
            yield Routed(event.ref, ClaimGone(event.data["metadata"]["uid"]))
        elif event.type in events.RESOURCE_TYPES:
            phase = event.data.get("status", {}).get("phase", "Pending")
            yield Routed(event.ref, Claim(Subject.of(event.data), phase))

    def fold(self, store: Store, fact: Fact) -> Iterable[Part]:
        known = store.get(CLAIM)
        match fact.body:
            case Claim() as claim if claim != known:  # An object may arrive again unchanged.
                store.put(CLAIM, "", claim)
                store.delete(STUCK)
                store.cancel_timer("patience")
                if claim.phase == "Pending":
                    store.set_timer("patience", fact.at + self.options.patience_seconds)
            case Tick():
                store.put(STUCK, "", True)
            case ClaimGone(uid) if known and known.subject.uid == uid:
                store.delete(CLAIM)
                store.delete(STUCK)
                store.cancel_timer("patience")
        return [(store.scope, None)]

    def render(self, store: Store, ref: str, node: str | None) -> Rendered | None:
        claim = store.get(CLAIM)
        if claim is None:
            return None
        if store.get(STUCK):
            finding = Finding("Ready", "False", "Stuck", "no volume has been bound to it in time")
        elif claim.phase == "Pending":
            finding = Finding("Ready", "Unknown", "Pending", "waiting for a volume")
        else:
            finding = Finding("Ready", "True" if claim.phase == "Bound" else "False", claim.phase)
        return Rendered(claim.subject, [finding])
