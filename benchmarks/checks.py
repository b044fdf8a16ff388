"""What a contestant's output must be. It is worked out here, with none of streamer's or a peer's code."""

from collections import Counter, defaultdict

import orjson


class WrongOutput(Exception):
    """A contestant lost, repeated or changed something, so its figures mean nothing."""


def require(holds, complaint):
    if not holds:
        raise WrongOutput(complaint)


def redacted(pod):
    pod = orjson.loads(orjson.dumps(pod))
    del pod["metadata"]["managedFields"]
    for container in pod["spec"]["containers"]:
        for variable in container.get("env", ()):
            variable.pop("value", None)
    return pod


def check_pod_events(who, records, written, verb):
    """`written` has each pod's redacted JSON, less its version, and that version, by Kafka key."""
    seen = set()
    for record in records:
        key = record.key.decode()
        require(key in written and key not in seen, f"{who} sent a repeat or a stray for {key}")
        seen.add(key)
        text, version = written[key]
        pod = orjson.loads(text)
        meta = pod["metadata"]
        meta["resourceVersion"] = str(version)
        require(orjson.loads(record.value) == pod, f"{who} sent other data than the redacted pod for {key}")
        headers = {name: value.decode() for name, value in record.headers}
        expected = {
            "ce_specversion": "1.0",
            "ce_id": f"{meta['uid']}-{version}-{verb}",
            "ce_source": "/clusters/default",
            "ce_type": f"dev.streamer.resource.{verb}.v1",
            "ce_subject": key,
            "content-type": "application/json",
            "ce_apiversion": "v1",
            "ce_kind": "Pod",
            "ce_namespace": meta["namespace"],
            "ce_name": meta["name"],
        }
        right = expected.items() <= headers.items() and "ce_time" in headers
        require(right, f"{who} sent wrong attributes for {key}: {headers}")
    require(len(seen) == len(written), f"{who} sent {len(seen)} of {len(written)} pods")


def _gist(condition):
    fields = ("type", "profile", "filename", "process", "status", "reason", "message")
    return condition and tuple(condition[name] for name in fields)


class ReferenceFold:
    """The upsert and the fair eviction, written for plainness."""

    def __init__(self, most_keys):
        self._most_keys = most_keys
        self._subjects = defaultdict(dict)  # In each, the least recently heard comes first.

    def fold(self, subject, condition, cause):
        """The transitions, as (subject, previous, current, id of the cause)."""
        held, new, transitions = self._subjects[subject], _gist(condition), []
        old = held.pop(new[:4], None)
        if len(held) >= self._most_keys:
            counts = Counter(key[3] for key in [*held, new])
            victim = next(key for key in held if counts[key[3]] == max(counts.values()))
            transitions.append((subject, held.pop(victim), None, cause))
        held[new[:4]] = new
        if old is None or old[4:6] != new[4:6]:
            transitions.append((subject, old, new, cause))
        return transitions


def check_transitions(who, records, expected):
    """Each subject's transitions, once each and in order."""
    found = [
        (data["subject"]["name"], _gist(data["previous"]), _gist(data["current"]), data["cause"]["id"])
        for data in (orjson.loads(record.value) for record in records)
    ]
    require(len(found) == len(expected), f"{who} sent {len(found)} transitions, not {len(expected)}")
    for got, wanted in zip(
        *(sorted(each, key=lambda one: one[0]) for each in (found, expected)), strict=True
    ):
        require(got == wanted, f"{who} sent {got} where {wanted} was due")
