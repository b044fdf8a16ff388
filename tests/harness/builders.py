"""Objects with the fewest fields that the API server accepts."""

import secrets

from streamer.stack.layout import PTP_NAMESPACE
from streamer.stack.node import running_status


def unique(stem):
    return f"{stem}-{secrets.token_hex(3)}"


def profile(name, **fields):
    """An ordinary clock that runs ptp4l alone, unless `fields` say otherwise."""
    return {"name": name, "interface": "ens1f0", "ptp4lOpts": "-2 -s", **fields}


def ptp_config(name, *profiles, nodes=(), label=None, priority=4, namespace=PTP_NAMESPACE):
    """Recommends each profile, a name or a dict, to `nodes` and to nodes that have the key `label`."""
    profiles = [profile(each) if isinstance(each, str) else each for each in profiles or [name]]
    match = [{"nodeName": node} for node in nodes] + ([{"nodeLabel": label}] if label else [])
    recommend = [{"profile": each["name"], "priority": priority, "match": match} for each in profiles]
    return {
        "apiVersion": "ptp.openshift.io/v1",
        "kind": "PtpConfig",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"profile": profiles, "recommend": recommend},
    }


def pod(name, namespace="default", *, labels=None, env=None, node=None, running=False):
    container = {"name": "main", "image": "stand-in"}
    if env:
        container["env"] = [{"name": key, "value": value} for key, value in env.items()]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"containers": [container], **({"nodeName": node} if node else {})},
        **({"status": running_status(["main"], "127.0.0.1")} if running else {}),
    }


def volume(name, **spec):
    """A PersistentVolume in a class of its own, so that only `claim(..., volume=name)` binds it."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": name,
            "hostPath": {"path": f"/volumes/{name}"},
            **spec,
        },
    }


def claim(name, volume, namespace="default"):
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": volume,
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }
