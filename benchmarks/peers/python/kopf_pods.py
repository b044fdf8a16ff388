"""Sends each pod event to Kafka as a CloudEvent. Run by `kopf run`, with BOOTSTRAP and TOPIC set."""

import os
from datetime import UTC, datetime

import kopf
import orjson
from confluent_kafka import Producer

VERBS = {None: "added", "ADDED": "added", "MODIFIED": "updated", "DELETED": "deleted"}
TOPIC = os.environ["TOPIC"]
producer = Producer(
    {
        "bootstrap.servers": os.environ["BOOTSTRAP"],
        "enable.idempotence": True,
        "compression.type": "lz4",
        "linger.ms": 250,
        "delivery.report.only.error": True,
    }
)


@kopf.on.startup()
def tune(settings, **_):
    settings.posting.enabled = False
    settings.scanning.disabled = True


# An async event handler is kopf's cheapest kind: no thread, no diff and no stored progress.
@kopf.on.event("v1", "pods")
async def send(event, **_):
    pod, verb = event["object"], VERBS[event["type"]]
    meta = pod["metadata"]
    meta.pop("managedFields", None)
    meta.get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    for name in ("containers", "initContainers", "ephemeralContainers"):
        for container in pod["spec"].get(name, ()):
            for variable in container.get("env", ()):
                variable.pop("value", None)
    key = f"default/pods/{meta['namespace']}/{meta['name']}"
    headers = {
        "ce_specversion": "1.0",
        "ce_id": f"{meta['uid']}-{meta['resourceVersion']}-{verb}",
        "ce_source": "/clusters/default",
        "ce_type": f"dev.streamer.resource.{verb}.v1",
        "ce_subject": key,
        "ce_time": datetime.now(UTC).isoformat(),
        "content-type": "application/json",
        "ce_apiversion": pod["apiVersion"],
        "ce_kind": pod["kind"],
        "ce_namespace": meta["namespace"],
        "ce_name": meta["name"],
    }
    producer.produce(TOPIC, orjson.dumps(pod), key, headers=headers)
    producer.poll(0)
