"""Waits until the cluster shows what a scene should lead to."""

import time
from collections.abc import Callable
from typing import Any

from streamer.errors import StreamerError
from streamer.stack.client import Api, Object

_PATIENCE_SECONDS = 90


class Shown:
    def __init__(self, api: Api, check_alive: Callable[[], None] = lambda: None) -> None:
        self._api, self.check_alive = api, check_alive

    def conditions(self, subject: Object) -> list[Object]:
        """Every condition about `subject`, on itself or in its ConditionReport."""
        current = self._api.request("GET", self._api.path(subject))
        reports = self._api.request("GET", self._api.collection("streamer.dev/v1alpha1", "ConditionReport"))
        uid = current["metadata"]["uid"]
        holders = [current, *(each for each in reports["items"] if each["spec"]["subject"].get("uid") == uid)]
        conditions = []
        for status in (holder.get("status", {}) for holder in holders):
            conditions += status.get("ptpStatus", {}).get("conditions", [])
            conditions += status.get("entries", []) + status.get("conditions", [])
        return conditions

    def expect(self, subject: Object, **fields: Any) -> None:
        """Wait for a condition with these fields."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not any(each.items() >= fields.items() for each in self.conditions(subject)):
            self.check_alive()
            if time.monotonic() > deadline:
                wanted = ", ".join(f"{name} {value}" for name, value in fields.items())
                raise StreamerError(
                    f"{subject['kind']} {subject['metadata']['name']} shows no condition with {wanted} "
                    f"after {_PATIENCE_SECONDS} s; see streamer's log"
                )
            time.sleep(0.2)
