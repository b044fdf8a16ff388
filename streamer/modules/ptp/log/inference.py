"""Guesses profiles from what their processes did, for a saved log that never names them."""

from collections.abc import Iterable

from streamer.modules.ptp.observations import Clock, NumberedProfile, Observation, Port, Process, Profiles
from streamer.modules.ptp.profiles import Profile

_STARTED_BY_A_PROFILE = ("ptp4l", "phc2sys", "ts2phc", "synce4l", "chronyd")


def infer_profiles(observations: Iterable[Observation]) -> Profiles:
    by_number: dict[int, list[Process | Port | Clock]] = {}
    for each in observations:
        if isinstance(each, Process | Port | Clock):
            by_number.setdefault(each.number, []).append(each)
    numbered = (NumberedProfile(number, _profile(number, by_number[number])) for number in sorted(by_number))
    return Profiles(tuple(numbered), complete=True)


def _profile(number: int, seen: list[Process | Port | Clock]) -> Profile:
    changes = [each for each in seen if isinstance(each, Port)]
    clocks = {(each.process, each.interface) for each in seen if isinstance(each, Clock)}
    speakers = {each.process for each in seen if not isinstance(each, Port)}
    if speakers & {"dpll", "gnss", "T-GM", "gpsd", "gpspipe"}:
        speakers.add("ts2phc")
    names = {each.port: each.interface or f"port {each.port}" for each in changes}
    receiving = {names[each.port] for each in changes if each.state in ("SLAVE", "UNCALIBRATED")}
    phc2sys_clocks = {interface for process, interface in clocks if process == "phc2sys"}
    steers = "phc2sys" in speakers and (not phc2sys_clocks or "CLOCK_REALTIME" in phc2sys_clocks)
    return Profile(
        name=f"profile-{number}",
        processes=tuple(name for name in _STARTED_BY_A_PROFILE if name in speakers),
        ports=tuple(names.get(port, f"port {port}") for port in range(1, max(names, default=0) + 1)),
        receives=bool(receiving) or ("ptp4l", "") in clocks,
        receiving_ports=tuple(sorted(receiving)),
        clock_type=next((verdict for verdict in ("T-BC", "T-GM") if verdict in speakers), ""),
        phc2sys_flags=("system",) if steers else (),
    )
