"""The sync pod and the build pod. Both pass the `restricted` Pod Security level and have no API token."""

import base64
import posixpath
import re
from typing import Any

from streamer.model.redaction import digest
from streamer.model.resources import Json, Subject
from streamer.modules.channels import names
from streamer.modules.channels.cloud_config import render_cloud_config
from streamer.modules.channels.durations import parse_duration
from streamer.modules.channels.messages import InvalidSpec
from streamer.modules.channels.options import Options
from streamer.modules.channels.output import MAX_OUTPUT_BYTES

_MAIN = ("python", "-m", "streamer.adapters.pod_main")
_URL = re.compile(r"https?://[^\s/]\S*", re.IGNORECASE)
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# An object's annotations hold 256 KiB in all, and base64 adds a third.
_MAX_CLOUD_CONFIG_BYTES = 180 << 10
_TYPE_NAMES: dict[type, str] = {str: "a string", dict: "an object"}
_BASE_ISO, _IMAGE = "/iso/base.iso", "/iso/image.iso"


def sync_pod(channel: Json, job: str, options: Options) -> Json:
    spec = channel["spec"]
    given = _ChannelOptions(spec.get("options"))
    folder = posixpath.normpath(given.text("mountPath", "/data"))
    file = posixpath.normpath(given.text("outputFile", f"{folder}/output"))
    if not (folder.startswith("/") and file.startswith(f"{folder}/")):
        raise InvalidSpec("spec.options.outputFile must be inside mountPath, an absolute path other than /")
    mounts = [{"name": "output", "mountPath": folder}]
    if spec["type"].lower() == "json":
        url = given.text("uri")
        if not _URL.fullmatch(url):
            raise InvalidSpec("spec.options.uri must be an http:// or https:// URL")
        seconds = parse_duration(given.text("timeout", "30s"), "spec.options.timeout")
        limits = (f"--seconds={seconds}", f"--max-bytes={MAX_OUTPUT_BYTES}")
        runner = _downloader("runner", options, mounts, url, file, *limits)
    else:
        runner = _container("runner", given.text("image"), mounts) | {
            "imagePullPolicy": "Always",
            **given.lists(command=str, args=str, env=dict, envFrom=dict),
        }
    display = _ours(names.DISPLAY_CONTAINER, options, mounts, "display", f"--file={file}")
    return _pod(channel, {names.JOB: job}, options, [runner], display, [{"name": "output", "emptyDir": {}}])


def build_pod(seed: Json, job: str, token: str, options: Options) -> Json:
    """The cloud-config reaches the build as a file that the kubelet fills from the pod's annotation."""
    spec = seed["spec"]
    base, config = spec.get("baseImage", "").strip(), render_cloud_config(spec.get("cloud-config"))
    if len(config) > _MAX_CLOUD_CONFIG_BYTES:
        raise InvalidSpec(f"spec.cloud-config is larger than {_MAX_CLOUD_CONFIG_BYTES >> 10} KiB; shorten it")
    mounts: list[Json] = [{"name": "iso", "mountPath": "/iso"}]
    placement = {}
    if _URL.fullmatch(base):
        fetch = _downloader("baseiso", options, mounts, base, _BASE_ISO)
    elif base and "://" not in base:
        copy = ["busybox", "sh", "-c", f"busybox cp /elemental-iso/*.iso {_BASE_ISO}"]
        fetch = _container("baseiso", base, mounts)
        fetch |= {"command": copy, "terminationMessagePolicy": "FallbackToLogsOnError"}
        if platform := spec.get("targetPlatform"):  # A node pulls the image of its own architecture.
            architecture = platform.split("/")[1]
            placement = {
                "nodeSelector": {"kubernetes.io/arch": _ARCHITECTURES.get(architecture, architecture)}
            }
    else:
        raise InvalidSpec(
            "spec.baseImage must be an ISO's http:// or https:// URL, or an image that holds one"
        )
    with_config = [*mounts, {"name": "cloud-config", "mountPath": "/cloud-config", "readOnly": True}]
    files = (f"--base={_BASE_ISO}", "--cloud-config-b64=/cloud-config/b64", f"--file={_IMAGE}")
    build = _ours("build", options, with_config, "build", *files)
    served = (f"--file={_IMAGE}", f"--name={seed['metadata']['name']}.iso", f"--port={names.SERVE_PORT}")
    serve = _ours("serve", options, mounts, "serve", *served) | {
        "env": [{"name": "DOWNLOAD_TOKEN", "value": token}],
        "ports": [{"name": "http", "containerPort": names.SERVE_PORT}],
        "readinessProbe": {"tcpSocket": {"port": names.SERVE_PORT}, "periodSeconds": 5},
    }
    annotation = {"fieldPath": f"metadata.annotations['{names.CLOUD_CONFIG_B64}']"}
    volumes: list[Json] = [
        {"name": "iso", "emptyDir": {}},
        {"name": "cloud-config", "downwardAPI": {"items": [{"path": "b64", "fieldRef": annotation}]}},
    ]
    annotations = {
        names.JOB: job,
        names.BASE_IMAGE: base,
        names.TOKEN_DIGEST: digest(token),
        names.CLOUD_CONFIG_B64: base64.b64encode(config).decode(),
    }
    pod = _pod(seed, annotations, options, [fetch, build], serve, volumes)
    pod["spec"] |= placement
    return pod


class _ChannelOptions:
    """`spec.options`, whose keys match in any case. An error never quotes a value."""

    def __init__(self, options: object) -> None:
        if not isinstance(options, dict | None):
            raise InvalidSpec("spec.options must be an object")
        self._values = {
            key.lower(): value for key, value in (options or {}).items() if value not in (None, "")
        }

    def text(self, name: str, default: str | None = None) -> str:
        value = self._values.get(name.lower(), default)
        if not isinstance(value, str):
            raise InvalidSpec(f"spec.options.{name} {'is required' if value is None else 'must be a string'}")
        return value.strip()

    def lists(self, **item_types: type) -> dict[str, list[Any]]:
        found = {name: self._values[name.lower()] for name in item_types if name.lower() in self._values}
        for name, value in found.items():
            if not isinstance(value, list) or not all(isinstance(item, item_types[name]) for item in value):
                raise InvalidSpec(
                    f"spec.options.{name} must be a list, each item {_TYPE_NAMES[item_types[name]]}"
                )
        return found


def _literal(text: str) -> str:
    """The kubelet expands `$(NAME)` in arguments and values."""
    return text.replace("$", "$$")


def _container(name: str, image: str, mounts: list[Json]) -> Json:
    return {
        "name": name,
        "image": image,
        "volumeMounts": mounts,
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _ours(name: str, options: Options, mounts: list[Json], *arguments: str) -> Json:
    container = _container(name, options.image, mounts)
    container["securityContext"]["readOnlyRootFilesystem"] = True
    return container | {
        "command": list(_MAIN),
        "args": [_literal(argument) for argument in arguments],
        # Not for a custom image, whose log could carry a secret into the pod's status.
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _downloader(name: str, options: Options, mounts: list[Json], url: str, file: str, *limits: str) -> Json:
    """The URL goes by `env`, which is never published, since it can hold a password."""
    env = {**options.download_env, "DOWNLOAD_URL": url}
    container = _ours(name, options, mounts, "download", f"--file={file}", *limits)
    return container | {"env": [{"name": key, "value": _literal(value)} for key, value in env.items()]}


def _pod(
    owner: Json, annotations: Json, options: Options, steps: list[Json], last: Json, volumes: list[Json]
) -> Json:
    subject = Subject.of(owner)
    user = {} if options.run_as_user == "auto" else {"runAsUser": options.run_as_user}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": subject.namespace,
            "name": subject.name,
            "labels": {names.POD_FOR_LABEL: subject.kind},
            "annotations": annotations,
            "ownerReferences": [names.owner_reference(subject)],
        },
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 2,
            "imagePullSecrets": [{"name": name} for name in options.image_pull_secrets],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}, **user},
            "initContainers": steps,
            "containers": [last],
            "volumes": volumes,
        },
    }
