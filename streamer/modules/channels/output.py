"""What a sync pod prints: a JSON array of versions. It is taken whole or not at all."""

import json
import re

import orjson

from streamer.model.resources import Json

# The kubelet rotates a log at 10 MiB, its own framing included, and then serves only the rest.
MAX_OUTPUT_BYTES = 4 << 20

_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")
_MAX_NAME_LENGTH = 253
_SPEC_FIELDS = {"version": str, "type": str, "minVersion": str, "metadata": dict, "upgradeContainer": dict}
_IMAGE_FIELDS = {"container": "upgradeImage", "iso": "uri"}


class InvalidOutput(ValueError):
    """Its text quotes nothing from the output but names, since a custom image may print anything."""


def parse_output(raw: bytes) -> dict[str, Json]:
    """Each version's spec by its name. Fields that a ManagedOSVersion lacks are left out."""
    entries = _decode(raw)
    if not isinstance(entries, list):
        raise InvalidOutput("the output is not a JSON array of versions")
    specs: dict[str, Json] = {}
    for number, entry in enumerate(entries, 1):
        name, spec = _read_entry(entry, f"entry {number}")
        if specs.setdefault(name, spec) != spec:
            raise InvalidOutput(f"entry {number} gives {name} a second, different spec")
    return specs


def with_channel_settings(spec: Json, channel_spec: Json) -> Json:
    """A version's spec under its channel's `upgradeContainer` and `registry`."""
    spec = dict(spec)
    if container := channel_spec.get("upgradeContainer"):
        spec["upgradeContainer"] = container
    field = _IMAGE_FIELDS.get(spec.get("type", "").lower())
    image = spec.get("metadata", {}).get(field)
    if (registry := channel_spec.get("registry")) and isinstance(image, str) and "://" not in image:
        spec["metadata"] = {**spec["metadata"], field: f"{registry.rstrip('/')}/{image.lstrip('/')}"}
    return spec


def _decode(raw: bytes) -> object:
    if len(raw) > MAX_OUTPUT_BYTES:
        raise InvalidOutput(f"the output is larger than {MAX_OUTPUT_BYTES >> 20} MiB")
    try:
        text = raw.decode(json.detect_encoding(raw)).rstrip()
    except UnicodeDecodeError as error:
        raise InvalidOutput(
            f"the output is not Unicode text at byte {error.start}; save it as UTF-8"
        ) from None
    if not text:
        raise InvalidOutput("the output is empty; a channel with no versions prints []")
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if error.pos >= len(text) or "end of data" in error.msg:
            raise InvalidOutput(f"the output is cut short after {len(text)} characters") from None
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidOutput(f"the output is not JSON: {error.msg} at {place}") from None


def _read_entry(entry: object, where: str) -> tuple[str, Json]:
    if not isinstance(entry, dict):
        raise InvalidOutput(f"{where} is not an object")
    metadata, spec = entry.get("metadata"), entry.get("spec")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(name, str):
        raise InvalidOutput(f"{where} has no metadata.name")
    if len(name) > _MAX_NAME_LENGTH or not _NAME.fullmatch(name):
        raise InvalidOutput(f"{where} is named {name!r:.80}; use lowercase letters, digits, '-' and '.'")
    if not isinstance(spec, dict):
        raise InvalidOutput(f"{where} ({name}) has no spec")
    kept = {field: spec[field] for field in _SPEC_FIELDS if spec.get(field) is not None}
    for field, value in kept.items():
        if not isinstance(value, _SPEC_FIELDS[field]):
            wanted = "a string" if _SPEC_FIELDS[field] is str else "an object"
            raise InvalidOutput(f"{where} ({name}): spec.{field} must be {wanted}")
    try:
        orjson.dumps({"spec": kept})
    except orjson.JSONEncodeError:
        raise InvalidOutput(f"{where} ({name}) is nested too deeply") from None
    return name, kept
