"""Which status fields an installed CRD would keep."""

from streamer.model.resources import Json


def status_schema(crd: Json, version: str) -> Json:
    """Empty if that version has no status subresource."""
    for served in crd["spec"]["versions"]:
        if served["name"] == version and "status" in (served.get("subresources") or {}):
            root = served.get("schema", {}).get("openAPIV3Schema", {})
            return field_schema(root, ("status",)) or {}
    return {}


def field_schema(schema: Json, path: tuple[str, ...]) -> Json | None:
    """None if the API server would drop that field."""
    for step in path:
        if step in schema.get("properties", {}):
            schema = schema["properties"][step]
        elif schema.get("x-kubernetes-preserve-unknown-fields"):
            return {"x-kubernetes-preserve-unknown-fields": True}
        else:
            return None
    return schema


def item_fields(schema: Json, path: tuple[str, ...]) -> frozenset[str] | None:
    """The fields that items of the list at `path` keep: none if there is no such list, None if any."""
    found = field_schema(schema, path)
    if found is None:
        return frozenset()
    item = found.get("items", found)
    return None if item.get("x-kubernetes-preserve-unknown-fields") else frozenset(item.get("properties", {}))
