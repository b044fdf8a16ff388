"""Works out which process started or ended, and why.

The line that gives the cause of an exit names no file, and from 4.21 no status line may follow it.
So an ending waits briefly for a line that says whose it was.
"""

from dataclasses import dataclass
from typing import Literal

from streamer.modules.ptp.observations import Process

_WAIT_FOR_STATUS = 0.5
_WAIT_FOR_RESTART = 3.0  # The daemon starts a crashed process again after 1 s, and names its file then.


@dataclass(frozen=True, slots=True)
class _Ending:
    process: str
    state: Literal["reconfiguring", "exited"]
    detail: str
    line: str
    at: float


class Processes:
    def __init__(self) -> None:
        self.expected: dict[str, set[int]] = {}
        self.applying = False
        self._up: dict[tuple[str, int], bool] = {}
        self._endings: list[_Ending] = []
        self._commanded: set[tuple[str, int]] = set()
        self._status_due: set[tuple[str, int]] = set()

    def forget(self) -> None:
        self._up.clear()
        self._endings.clear()
        self._commanded.clear()
        self._status_due.clear()

    def numbers(self, process: str) -> list[int]:
        """The files that a line which names only the process may be about."""
        owner = "ts2phc" if process in ("gpsd", "gpspipe") else process
        heard = {number for name, number in self._up if name in (process, owner)}
        return sorted(heard | self.expected.get(owner, set()))

    def heard(self, process: str, number: int) -> list[Process]:
        """Quotes no line: it could be any, even one with the site's coordinates."""
        # Last words may trail the news of an exit, since they come on another stream.
        if (process, number) in self._up or self.applying:
            return []
        self._up[process, number] = True
        return [Process(process, number, "heard")]

    def started(self, process: str, number: int, line: str, *, certain: bool) -> list[Process]:
        """A command line is `certain` to be a new run. A status line may only repeat the level."""
        self.applying = False
        ending = self._take(process) if certain else None
        changes = (
            self._end(ending, number, ending.line) if ending and self._up.get((process, number), True) else []
        )
        if certain:
            # With no status lines, a clean exit leaves no trace but the next start.
            if self._up.get((process, number)) and (process, number) in self._commanded:
                changes.append(Process(process, number, "stopped", line=line))
            self._commanded.add((process, number))
            self._status_due.add((process, number))
        elif (process, number) in self._status_due:
            self._status_due.remove((process, number))
            if self._up.get((process, number)):
                return changes  # The command line has told of this start.
        self._up[process, number] = True
        return [*changes, Process(process, number, "started", line=line)]

    def stopping(self, process: str, line: str, now: float) -> None:
        self._endings = [*self._endings[-15:], _Ending(process, "reconfiguring", "", line, now)]

    def exited(self, process: str, detail: str, line: str, now: float) -> None:
        if not any(each.process == process and each.state == "reconfiguring" for each in self._endings):
            state: Literal["reconfiguring", "exited"] = "reconfiguring" if self.applying else "exited"
            self._endings = [*self._endings[-15:], _Ending(process, state, detail, line, now)]

    def down(self, process: str, number: int, line: str) -> list[Process]:
        ending = self._take(process)
        if not self._up.get((process, number), True):
            return []
        if ending:
            return self._end(ending, number, line)
        self._up[process, number] = False
        return [Process(process, number, "reconfiguring" if self.applying else "stopped", line=line)]

    def settle(self, now: float) -> list[Process]:
        """Gives up waiting to be told whose each ending was."""
        changes: list[Process] = []
        for ending in list(self._endings):
            process = ending.process
            running = [number for number in self.numbers(process) if self._up.get((process, number), True)]
            if now - ending.at < (_WAIT_FOR_RESTART if len(running) > 1 else _WAIT_FOR_STATUS):
                continue
            self._endings.remove(ending)
            if len(running) == 1:
                changes += self._end(ending, running[0], ending.line)
            elif not self.applying:
                for number in running:
                    self._up.pop((process, number), None)
                    changes.append(Process(process, number, "unknown", ending.detail, ending.line))
        return changes

    def _take(self, process: str) -> _Ending | None:
        ending = next((each for each in self._endings if each.process == process), None)
        if ending:
            self._endings.remove(ending)
        return ending

    def _end(self, ending: _Ending, number: int, line: str) -> list[Process]:
        self._up[ending.process, number] = False
        return [Process(ending.process, number, ending.state, ending.detail, line)]
