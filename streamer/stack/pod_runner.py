"""Has a stand-in node run streamer's sync and build pods as local processes.

Nothing isolates them: whoever can write a channel on the stack runs commands as you. So it runs only
where a test or the demo starts it, as `with PodRunner(stack):` or `python -m streamer.stack.pod_runner DIR`.
"""

import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from streamer.modules.channels.names import POD_FOR_LABEL
from streamer.stack.client import ApiError, Object
from streamer.stack.pod_runner_run import PodRun
from streamer.stack.stack import Stack

_POLL_SECONDS = 0.2


class PodRunner:
    def __init__(
        self, stack: Stack, node: str = "pod-runner", images: Mapping[str, Path] | None = None
    ) -> None:
        """`images` gives folders that stand for images' files. Any other image is this machine."""
        self.started: list[Object] = []
        self._stack, self._node_name, self._images = stack, node, images or {}
        self._runs: dict[tuple[str, str], PodRun] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._node = self._stack.node(self._node_name, daemon=False)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        for run in self._runs.values():
            run.remove()
        with suppress(ApiError):  # The stack may be down already.
            for run in self._runs.values():
                self._finish_deleting(run.pod)
            self._node.remove()

    def _watch(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            with suppress(ApiError):  # The API server is away, or a pod went between two requests.
                self._reconcile()

    def _reconcile(self) -> None:
        api = self._stack.api
        listed = api.request("GET", "/api/v1/pods", labelSelector=POD_FOR_LABEL)["items"]
        pods = [{"apiVersion": "v1", "kind": "Pod", **pod} for pod in listed]
        staying = {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}
        for place, run in list(self._runs.items()):
            if run.pod["metadata"]["uid"] not in staying:
                self._runs.pop(place).remove()
        for pod in pods:
            meta, node = pod["metadata"], pod["spec"].get("nodeName")
            if meta["uid"] not in staying:
                if node == self._node_name:
                    self._finish_deleting(pod)
            elif not node:
                binding = {
                    "metadata": {"name": meta["name"], "uid": meta["uid"]},
                    "target": {"kind": "Node", "name": self._node_name},
                }
                api.request("POST", f"{api.path(pod)}/binding", binding)
                self.started.append(pod)
                self._runs[meta["namespace"], meta["name"]] = PodRun(self._stack, pod, self._images)

    def _finish_deleting(self, pod: Object) -> None:
        api, options = (
            self._stack.api,
            {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}},
        )
        api.request("DELETE", api.path(pod), options)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), PodRunner(Stack(sys.argv[1])):
        signal.pause()
