"""What an object loses before it leaves the process, or reaches a module."""

import hashlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from streamer.errors import StreamerError
from streamer.model.resources import PODS, Json

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_CLOUD_CONFIG_ANNOTATION = "elemental.cattle.io/cloud-config-b64"
_CLOUD_CONFIG = "cloud-config"
# A seed image's download link opens the image, and so its cloud-config.
LINK_FIELDS = ("downloadURL", "checksumURL", "downloadToken")
_DIGESTED = {
    "configmaps": [("data", _CLOUD_CONFIG), ("binaryData", _CLOUD_CONFIG)],
    "seedimages.elemental.cattle.io": [("spec", _CLOUD_CONFIG), *(("status", name) for name in LINK_FIELDS)],
}
_CONTAINER_LISTS = ("containers", "initContainers", "ephemeralContainers")
_STEP = re.compile(r"""\.?(?:([\w*-]+)|\[(\*)\]|\["([^"]+)"\]|\['([^']+)'\])""")
_NEEDED = [
    ("apiVersion",),
    ("kind",),
    *(("metadata", f) for f in ("name", "namespace", "uid", "resourceVersion")),
]

Path = tuple[str, ...]


def parse_rule(rule: str) -> tuple[str, Path]:
    """`[<resource>:]a.b[*]["c.d/e"]` as the resource's name ("" for all) and the steps."""
    scoped = re.fullmatch(r"([a-z0-9.-]+):(.*)", rule)
    resource, text = scoped.groups() if scoped else ("", rule)
    steps, position = [], 0
    while position < len(text) and (step := _STEP.match(text, position)):
        steps.append(next(filter(None, step.groups())))
        position = step.end()
    if position < len(text) or not steps:
        raise StreamerError(
            f'cannot read {rule!r}; write a path such as pods:metadata.annotations["example.com/key"]'
        )
    for needed in _NEEDED:
        if len(steps) <= len(needed) and all(
            step in ("*", name) for step, name in zip(steps, needed, strict=False)
        ):
            raise StreamerError(f"{rule!r} would remove {'.'.join(needed)}, which names the object")
    return resource, tuple(steps)


def _remove(holder: Any, path: Path) -> None:
    step, rest = path[0], path[1:]
    if isinstance(holder, list):
        if step == "*" and not rest:
            holder.clear()
        for item in holder:
            _remove(item, rest if step == "*" else path)
    elif isinstance(holder, dict):
        for name in list(holder) if step == "*" else [step]:
            if rest:
                _remove(holder.get(name), rest)
            else:
                holder.pop(name, None)


def digest(value: object) -> str:
    raw = value.encode() if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    return f"sha256:{hashlib.sha256(raw).hexdigest()}"


def _strip_pod(pod: Json) -> None:
    spec = pod.get("spec") or {}
    for name in _CONTAINER_LISTS:
        for container in spec.get(name, ()):
            for variable in container.get("env", ()):
                variable.pop("value", None)


def _strip_anywhere(obj: Json) -> None:
    """Templates and custom resources hold containers, and copies of metadata, at any depth."""
    pending: list[Any] = [obj]
    while pending:
        held = pending.pop()
        if type(held) is list:
            pending += [item for item in held if type(item) in (dict, list)]
            continue
        held.pop(_LAST_APPLIED, None)
        for name, value in held.items():
            if type(value) in (dict, list):
                pending.append(value)
                if name.lower() in ("env", "envs"):
                    _strip_env(value)
            elif name == _CLOUD_CONFIG_ANNOTATION and held is not obj["metadata"].get("annotations"):
                held[name] = digest(value)


def _strip_env(env: Json | list[Any]) -> None:
    if isinstance(env, dict):
        env.update({name: "" for name, value in env.items() if not isinstance(value, dict)})
        return
    for index, variable in enumerate(env):
        if isinstance(variable, str):
            env[index] = variable.partition("=")[0]
        elif isinstance(variable, dict):
            for name in [name for name in variable if name.lower() == "value"]:
                del variable[name]


def _hide_build_config(obj: Json, annotations: Json) -> None:
    """The Elemental operator of 2023 also puts that very text in the build command."""
    text = annotations[_CLOUD_CONFIG_ANNOTATION]
    annotations[_CLOUD_CONFIG_ANNOTATION] = digest(text)
    if text and obj.get("kind") == PODS.kind:
        for name in _CONTAINER_LISTS:
            for container in obj.get("spec", {}).get(name, ()):
                for field in container.keys() & {"command", "args"}:
                    container[field] = [word.replace(text, digest(text)) for word in container[field]]


def redactor(resource: str, rules: Sequence[str] = ()) -> Callable[[Json], None]:
    """A function that redacts, in place, an object of the resource with that name."""
    paths = [path for scope, path in map(parse_rule, rules) if scope in ("", resource)]
    strip = _strip_pod if resource == PODS.name else _strip_anywhere
    digested = _DIGESTED.get(resource, ())

    def redact(obj: Json) -> None:
        meta = obj["metadata"]
        meta.pop("managedFields", None)
        if annotations := meta.get("annotations"):
            annotations.pop(_LAST_APPLIED, None)
            if _CLOUD_CONFIG_ANNOTATION in annotations:
                _hide_build_config(obj, annotations)
        for section, name in digested:
            if name in (holder := obj.get(section) or {}):
                holder[name] = digest(holder[name])
        strip(obj)
        for path in paths:
            _remove(obj, path)

    return redact
