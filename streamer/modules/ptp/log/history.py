"""Boils an old stretch of log down to what still holds, so that its faults and locks are not news again."""

from collections.abc import Hashable, Iterable

from streamer.modules.ptp.observations import (
    Apply,
    Clock,
    ClockClass,
    HaMember,
    Observation,
    Port,
    Process,
    Profiles,
)


class History:
    def __init__(self) -> None:
        self._latest: dict[Hashable, Observation] = {}

    def add(self, observations: Iterable[Observation]) -> None:
        for observation in observations:
            if isinstance(observation, Apply) and observation.phase == "stopped":
                self._latest.clear()
            if key := _thing(observation):
                self._latest.pop(key, None)
                self._latest[key] = observation

    def standing(self) -> list[Observation]:
        return list(self._latest.values())


def _thing(observation: Observation) -> Hashable:
    match observation:
        case Apply(phase=phase):
            return phase
        case Profiles():
            return "profiles"
        case Process(process=process, number=number):
            return "process", process, number
        case Port(number=number, port=port):
            return "port", number, port
        case Clock(process=process, number=number, interface=interface, ttl_seconds=None):
            return "clock", process, number, interface
        case ClockClass(number=number):
            return "class", number
        case HaMember(profile=profile):
            return "member", profile
    return None
