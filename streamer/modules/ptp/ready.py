"""The rule for PTPServiceReady."""

import re
from collections.abc import Mapping

from streamer.model.conditions import Details, Finding, Key
from streamer.modules.ptp.findings import Assessment
from streamer.modules.ptp.profiles import names_profile

READY = "PTPServiceReady"
# A standard condition takes no other reason, and a report may have supplied this one.
_REASON = re.compile(r"[A-Za-z](?:[A-Za-z0-9_,:]{0,100}[A-Za-z0-9_])?")


def ready(
    profiles: Mapping[str, Assessment], findings: Mapping[Key, Finding], details: Details | None = None
) -> Finding:
    """Sums up one PtpConfig's profiles on one node."""
    spares = [spare for each in profiles.values() for spare in each.spares]
    faults: list[tuple[str, Finding]] = []
    degraded = [each.degraded for each in profiles.values() if each.degraded]
    for name, assessment in profiles.items():
        label = f"{name}: " if len(profiles) > 1 else ""
        spare = any(names_profile(each, name) for each in spares)
        for finding in (findings[key] for key in assessment.needed if key in findings):
            if finding.status != "True" and not spare:
                faults.append((label, finding))
            elif finding.status != "True" or finding.reason == "Degraded":
                degraded.append(label + finding.message)
    if faults:
        label, first = min(faults, key=lambda fault: fault[1].status != "False")
        reason = first.reason if _REASON.fullmatch(first.reason) else "NotReady"
        return Finding(READY, first.status, reason, label + (first.message or first.type), details=details)
    if degraded:
        return Finding(READY, "True", "Degraded", "; ".join(degraded[:3]), details=details)
    return Finding(READY, "True", "Ready", "PTP is ready", details=details)
