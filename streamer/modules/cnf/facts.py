"""What the CNF module hears, keeps and wants. The names of classes and fields are a stored format."""

from ipaddress import ip_address

from msgspec import Struct

from streamer.model.module import Intent
from streamer.model.resources import PODS, Json, Resource, Subject

CNF_STATUSES = Resource("batch.sdewan.akraino.org", "v1alpha1", "cnfstatuses", "CNFStatus")
STATUS_NAMESPACE, STATUS_NAME = "sdewan-system", "cnf-status"
STATUS_REF = CNF_STATUSES.ref(STATUS_NAMESPACE, STATUS_NAME)
PURPOSE_LABEL, ACCOUNT_LABEL, CERTIFICATE_LABEL = "sdewanPurpose", "cnf-account-secret", "cnf-cert-secret"

ANSWERED = "dev.streamer.cnf.status.v1"
NOT_AVAILABLE = "Not Available"


class Cnf(Struct, frozen=True, omit_defaults=True):
    """A CNF pod. It holds the names of its Secrets, never their content."""

    namespace: str
    name: str
    uid: str
    node: str = ""
    purpose: str = ""
    ip: str = ""
    ended: bool = False
    account_secret: str = ""
    certificate_secret: str = ""
    restarts: int = 0

    @classmethod
    def of(cls, pod: Json) -> "Cnf":
        meta, status = pod["metadata"], pod.get("status") or {}
        labels = meta.get("labels") or {}
        return cls(
            namespace=meta["namespace"],
            name=meta["name"],
            uid=meta.get("uid", ""),
            node=(pod.get("spec") or {}).get("nodeName", ""),
            purpose=labels.get(PURPOSE_LABEL, ""),
            ip=status.get("podIP", ""),
            ended=status.get("phase") in ("Succeeded", "Failed"),
            account_secret=labels.get(ACCOUNT_LABEL, ""),
            certificate_secret=labels.get(CERTIFICATE_LABEL, ""),
            restarts=sum(each.get("restartCount", 0) for each in status.get("containerStatuses") or ()),
        )

    @property
    def ref(self) -> str:
        return PODS.ref(self.namespace, self.name)

    @property
    def subject(self) -> Subject:
        return Subject("v1", PODS.kind, self.namespace, self.name, self.uid)

    def obstacle(self) -> tuple[str, str] | None:
        """Why no request may go to this pod, as a reason and a message."""
        if self.ended:  # Its address may be another pod's by now.
            return "PodEnded", "the pod has ended"
        if not self.ip:
            return "NoAddress", "the pod has no IP address"
        if not _is_pod_address(self.ip):
            return "NoAddress", f"{self.ip!r} cannot be a pod's own address"
        return None


def _is_pod_address(text: str) -> bool:
    try:
        address = ip_address(text)
    except ValueError:
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return not ("%" in text or address.is_link_local or address.is_multicast or address.is_unspecified)


class CnfGone(Struct, frozen=True):
    ref: str
    uid: str


class CnfsListed(Struct, frozen=True):
    pass


class Answer(Struct, frozen=True):
    """The data of `cnf.status.v1`. `status` is what the CNFStatus shows for this pod."""

    subject: Subject
    ticket: int
    reachable: bool
    reason: str
    message: str
    status: str = NOT_AVAILABLE


class StatusObject(Struct, frozen=True):
    uid: str
    generation: int | None


class StatusObjectGone(Struct, frozen=True):
    uid: str


class Ask(Intent, frozen=True):
    """This pod should be asked, once. Its answer quotes the ticket, and the intent then leaves."""

    cnf: Cnf
    ticket: int

    @property
    def key(self) -> str:
        return self.cnf.ref


class CreateStatusObject(Intent, frozen=True):
    """The CNFStatus should exist."""

    @property
    def key(self) -> str:
        return STATUS_REF
