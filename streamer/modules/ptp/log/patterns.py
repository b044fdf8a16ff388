"""The shapes of the daemon's log lines. All are anchored, since klog errors quote other lines."""

import re

# What the kubelet puts first when asked for timestamps.
KUBELET_STAMP = r"(?:\d{4}-\d\d-\d\dT[^ \n]{1,30} )?"

_SPEAKERS = "ptp4l|phc2sys|ts2phc|synce4l|chronyd|gpsd|gpspipe|dpll|gnss|GM|T-GM|T-BC"

# Sifts out most of klog's chatter before it is decoded. Every line that we parse must pass it.
MAY_MATTER = re.compile(
    rf"{KUBELET_STAMP}(?:[IWEF][^\]]*+\] ?)?(?:(?:{_SPEAKERS}) ?(?:\[(?!\S++ \S++ adding tstamp)|cmd)"
    r"|stopping|CmdRun|Delaying|in apply|updating Node"
    r"|Profile Name|Calling apply|Failed to apply)".encode()
)
LINE = re.compile(
    KUBELET_STAMP + r"(?P<line>(?P<klog>[IWEF]\d{4} [\d:.]{8,15} +\d+ [\w.-]+:\d+\] ?)?(?P<text>.*))",
    re.ASCII | re.DOTALL,
)
TAGGED = re.compile(
    rf"(?P<process>{_SPEAKERS})"
    r" ?\[(?P<stamp>\d{1,12}(?:\.\d{1,9})?)\]:? ?"
    r"(?:\[\w+\.(?P<number>\d{1,3})\.config(?::\d)?\]:? *)?(?P<text>.*)",
    re.ASCII,
)


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


# After a process's name and tag.
OFFSET = _compile(r"([\w/.-]{1,40})(?: phc| sys| master)? +offset +(-?\d{1,18}) s(\d) +(freq.*)")
PROCESS_STATUS = _compile(r"PTP_PROCESS_STATUS:([01])\b")
PORT = _compile(r"port (\d{1,3})(?: \(([^)]{1,64})\))?: ([A-Z_]{1,16}) to ([A-Z_]{1,16}) on ")
RMS = _compile(r"(?:([\w/.-]{1,40}) +)?rms +(\d{1,18}) max +(\d{1,18}) ")
REDUCED = _compile(
    r"(?:([\w/.-]{1,40}) )??(?:master|phc|sys) offset summary: cnt=([1-9]\d{0,8}), "
    r"min=(-?\d{1,18}), max=(-?\d{1,18}), avg=(-?\d{1,18}(?:\.\d+)?)"
)
VERDICT = _compile(
    r"(?:([\w/.-]{1,40}) +)??((?:[a-z_]+ +-?\d{1,18}(?:\.\d+)? +)*)(?:(T-BC|T-GM)-STATUS +)?s?(-?\d)\s*$"
)
CLOCK_CLASS = _compile(r"CLOCK_CLASS_CHANGE +(\d{1,3})(?:\.0+)?\s*$")
HA_MEMBER = _compile(r"ptp_ha_profile (\S{1,253}) state ([01])\b")
SYNCE = _compile(r"EEC_([A-Z_]+)(?:/EEC_[A-Z_]+)? on (?:\S+ of )?(\S{1,64})")
CHRONY = _compile(r"(?:\S+Z )?(?:(Selected source)|(?:Can't synchronise: )?no selectable sources)")
PULSE_LOST = _compile(r"nmea source timed out|source ts not valid")

# After a klog header.
_NAME = r"(ptp4l|phc2sys|ts2phc|synce4l|chronyd|gpsd|gpspipe)"
COMMAND = _compile(_NAME + r" cmd: (?:.*?\w\.(\d{1,3})\.(?:config|socket))?")
STOPPING = _compile(rf"stopping {_NAME}\.\.\.")
EXITED = _compile(rf"CmdRun\(\) error (?:waiting for|starting) {_NAME}: (.{{0,200}})")
DELAYED = _compile(rf"Delaying {_NAME} startup")
PROFILE_FIELD = _compile(r"(Profile Name|Interface|PtpSettings|[A-Z]\w+(?:Opts|Conf)):(?: (.*))?$")
PROFILE_NUMBER = _compile(r"Calling applyNodePtpProfile for profile (\S{1,512}) with runID (\d{1,3})\b")
PROFILE_FAILED = _compile(r"Failed to apply profile (\S{1,512}): (.{0,300})")
MESSAGE_TAG = _compile(r"message_tag \[\w+\.(\d{1,3})\.config")
