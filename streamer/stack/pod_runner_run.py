"""One pod as local processes: its containers in turn, with scratch folders in place of its volumes.

It knows what streamer's pods use: one main container, `emptyDir` and `downwardAPI` volumes, literal and
`fieldRef` variables, and a TCP readiness probe. A mount path is rewritten wherever the command names it.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path
from uuid import UUID

from streamer.stack.client import ApiError, Object
from streamer.stack.stack import Stack

_VARIABLE = re.compile(r"\$\$|\$\((\w+)\)")
_MESSAGE_BYTES = 2048
_START_ERROR = 128


class PodRun:
    def __init__(self, stack: Stack, pod: Object, images: Mapping[str, Path]) -> None:
        self.pod, self._api, self._images = pod, stack.api, images
        meta, spec = pod["metadata"], pod["spec"]
        self._folder = stack.layout.pods / meta["namespace"] / meta["name"]
        # Loopback, and below the addresses that nodes get.
        self._ip = str(IPv4Address("127.1.0.0") + UUID(meta["uid"]).int % (1 << 22))
        self._containers = [*spec.get("initContainers", ()), spec["containers"][0]]
        self._states: dict[str, Object] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._removed, self._starting = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def remove(self) -> None:
        with self._starting:
            self._removed.set()
            if self._process and self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, signal.SIGKILL)
        self._thread.join()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(parents=True)
        for volume in self.pod["spec"].get("volumes", ()):
            (folder := self._folder / "volumes" / volume["name"]).mkdir(parents=True)
            for item in volume.get("downwardAPI", {}).get("items", ()):
                (folder / item["path"]).write_text(self._field(item))
        for container in self._containers:
            log = self._folder / f"{container['name']}.log"
            ended: Object = {"exitCode": self._run_container(container, log), "reason": "Completed"}
            log.with_suffix(".exit").touch()
            self._states[container["name"]] = {"terminated": ended}
            if ended["exitCode"]:
                ended["reason"] = "Error"
                if container.get("terminationMessagePolicy") == "FallbackToLogsOnError":
                    ended["message"] = log.read_bytes()[-_MESSAGE_BYTES:].decode(errors="replace")
                self._report("Failed")
                return
        self._report("Succeeded")

    def _run_container(self, container: Object, log: Path) -> int:
        command, env = self._command(container)
        with log.open("wb") as output, self._starting:
            try:
                if self._removed.is_set() or "command" not in container:
                    raise OSError("the stand-in node needs a command, since it has no image's entry point")
                process = self._process = subprocess.Popen(
                    command,
                    env=env,
                    cwd=self._folder,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=0,
                )
            except OSError as error:
                output.write(f"{error}\n".encode())
                return _START_ERROR
        self._states[container["name"]] = {"running": {}}
        self._report("Running" if container is self._containers[-1] else "Pending")
        port = container.get("readinessProbe", {}).get("tcpSocket", {}).get("port")
        while port and process.poll() is None:
            try:
                socket.create_connection((self._ip, port), timeout=1).close()
            except OSError:
                time.sleep(0.1)
            else:
                self._report("Running", ready=True)
                break
        code = process.wait()
        return code if code >= 0 else 128 - code

    def _command(self, container: Object) -> tuple[list[str], dict[str, str]]:
        places = {
            mount["mountPath"]: self._folder / "volumes" / mount["name"]
            for mount in container.get("volumeMounts", ())
        }
        path = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
        if image := self._images.get(container["image"]):
            places |= {f"/{entry.name}": entry for entry in image.iterdir() if entry.name != "bin"}
            path.insert(0, str(image / "bin"))
        mounted = re.compile(rf"(?<![\w./:-])({'|'.join(map(re.escape, places)) or '(?!)'})(?![\w.-])")
        env: dict[str, str] = {}

        def local(text: str) -> str:
            text = _VARIABLE.sub(lambda found: env.get(found[1], found[0]) if found[1] else "$", text)
            return mounted.sub(lambda found: str(places[found[1]]), text)

        for variable in container.get("env", ()):
            source = variable.get("valueFrom")
            env[variable["name"]] = self._field(source) if source else local(variable.get("value", ""))
        command = [local(word) for word in (*container.get("command", ()), *container.get("args", ()))]
        return command, {"PATH": os.pathsep.join(path), "POD_BIND_ADDRESS": self._ip, **env}

    def _field(self, source: Object) -> str:
        """The downward API, for `metadata.uid` or `metadata.annotations['key']` and their like."""
        value = self.pod["metadata"]
        for step in re.findall(
            r"\w+(?=\[|$)|(?<=\[').*(?='\])", source.get("fieldRef", {}).get("fieldPath", "")
        ):
            value = value.get(step, {})
        return value if isinstance(value, str) else ""

    def _report(self, phase: str, *, ready: bool = False) -> None:
        *steps, main = (
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": "stand-in",
                "restartCount": 0,
                "ready": ready,
                "state": self._states.get(container["name"], {"waiting": {"reason": "PodInitializing"}}),
            }
            for container in self._containers
        )
        status = {
            "phase": phase,
            "podIP": self._ip,
            "podIPs": [{"ip": self._ip}],
            "conditions": [
                {"type": "PodScheduled", "status": "True"},
                {"type": "Ready", "status": str(ready)},
            ],
            "initContainerStatuses": steps,
            "containerStatuses": [main],
        }
        # With the uid, a successor of the same name refuses the patch.
        patch = {"metadata": {"uid": self.pod["metadata"]["uid"]}, "status": status}
        while not self._removed.is_set():
            with suppress(ApiError):
                self._api.patch(self.pod, patch, "/status")
                return
            self._removed.wait(0.2)
