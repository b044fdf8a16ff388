"""Label and field selectors, evaluated here so that differing ones can share a watch."""

import re
from collections.abc import Callable

from streamer.errors import StreamerError
from streamer.model.resources import Json

Matcher = Callable[[Json], bool]

_NAME = r"[\w./-]+"
_LABEL_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_NAME})|(?P<key>{_NAME})"
    r"(?:\s*(?P<sign>==|!=|=)\s*(?P<value>[\w.-]*)|\s+(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)\s*"
)
_FIELD_TERM = re.compile(r"\s*([\w.]+)\s*(==|!=|=)\s*([^=]*?)\s*")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


def _label_term(term: str, selector: str) -> Matcher:
    found = _LABEL_TERM.fullmatch(term)
    if not found:
        raise StreamerError(
            f"cannot read {term.strip()!r} in the label selector {selector!r}; "
            "write key=value, key!=value, key in (a,b), key notin (a,b), key or !key"
        )
    key = found["absent"] or found["key"]
    if not found["sign"] and not found["word"]:
        return lambda labels: (key in labels) != bool(found["absent"])
    values = {found["value"]} if found["sign"] else {value.strip() for value in found["values"].split(",")}
    wanted = found["sign"] in ("=", "==") or found["word"] == "in"
    return lambda labels: (labels.get(key) in values) == wanted


def label_matcher(selector: str) -> Matcher:
    """A test of an object's labels."""
    if not selector.strip():
        return lambda labels: True
    terms = [_label_term(term, selector) for term in _COMMA_OUTSIDE_BRACKETS.split(selector)]
    return terms[0] if len(terms) == 1 else lambda labels: all(term(labels) for term in terms)


def _field_term(term: str, selector: str) -> Matcher:
    found = _FIELD_TERM.fullmatch(term)
    if not found:
        raise StreamerError(
            f"cannot read {term.strip()!r} in the field selector {selector!r}; write a.b=value or a.b!=value"
        )
    path, wanted, value = found[1].split("."), found[2] != "!=", found[3]

    def matches(obj: Json) -> bool:
        held: object = obj
        for step in path:
            held = held.get(step) if isinstance(held, dict) else None
        if held is None:
            # The API leaves out empty strings, false and zero.
            return (value in ("", "false", "0")) == wanted
        return ((str(held).lower() if isinstance(held, bool) else str(held)) == value) == wanted

    return matches


def object_matcher(namespace: str, labels: str, fields: str) -> Matcher | None:
    """A test of a whole object, or None if every object passes."""
    tests = [_field_term(term, fields) for term in fields.split(",")] if fields.strip() else []
    if namespace:
        tests.insert(0, lambda obj: obj["metadata"].get("namespace") == namespace)
    if labels.strip():
        has_labels = label_matcher(labels)
        tests.append(lambda obj: has_labels(obj["metadata"].get("labels") or {}))
    if len(tests) < 2:
        return tests[0] if tests else None

    def matches(obj: Json) -> bool:
        for test in tests:  # noqa: SIM110 (a generator costs more than these tests, on every pod event)
            if not test(obj):
                return False
        return True

    return matches
