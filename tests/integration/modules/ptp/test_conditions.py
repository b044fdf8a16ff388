"""From a node's log and metrics, through Kafka, to the PtpConfig. One streamer serves the whole file."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import dropwhile

import pytest

from streamer import upsert_ptp_condition
from streamer.stack.layout import PTP_NAMESPACE
from tests.harness import consistently, entries, entry, eventually, profile, ptp_config, summary, unique
from tests.support.ptp_daemon import locked, metrics, offset, port, process_status

# A grandmaster that only serves: it logs when something changes, and is otherwise quiet.
SERVING = {"ptp4lOpts": "-2", "ptp4lConf": "[ens1f0]\nmasterOnly 1\n[global]\n"}
SERVES = (process_status(True), port("LISTENING", "MASTER"))


@pytest.fixture(scope="module")
def streamer(start_module_streamer):
    quick = {"ptp": {"expiry_seconds": 6, "metrics_seconds": 1}, "kafka": {"session_seconds": 6}}
    return start_module_streamer(config=quick)


def clock(cluster, name=None, sidecar=False, **fields):
    node = cluster.node(sidecar=sidecar)
    return node, cluster.apply(
        ptp_config(unique("clock"), profile(name or node.name, **fields), nodes=[node.name])
    )


def ready(cluster, config):
    return (summary(cluster.get(config)) or {}).get("status")


def transitions(streamer, config, type_, node=None):
    records = streamer.topics.read("transitions", name=config["metadata"]["name"])
    return [
        r.data for r in records if r.data["node"] == node and (r.data["current"] or {}).get("type") == type_
    ]


def test_ptp4l_runs_and_stops_in_one_entry(cluster, streamer):
    node, config = clock(cluster, "GM-Profile-A", **SERVING)
    key = {"profile": "GM-Profile-A", "filename": "ptp4l.0.config"}
    node.log(*SERVES)
    cluster.wait_entry(
        config, "PTP4lRunning", **key, status="True", reason="Started", message="ptp4l is running"
    )
    node.log(process_status(False))
    stopped = cluster.wait_entry(config, "PTP4lRunning", **key, status="False")
    assert entry(cluster.get(config), "PTP4lRunning") == stopped
    assert ready(cluster, config) == "False"


def test_the_real_log_ends_running_and_names_each_crash(cluster, streamer, shared_data):
    lines = (shared_data / "ptp" / "logs" / "t-bc-four-applies.log").read_text().split("\n")[:-1]
    serving = {"name": "00-tbc-tt", "ptp4lOpts": "-2", "ptp4lConf": "[ens4f0]\nmasterOnly 1\n[global]\n"}
    receiving = {
        "name": "01-tbc-tr",
        "ptp4lOpts": "-2",
        "ptp4lConf": "[ens4f1]\nmasterOnly 0\n[global]\n",
        "phc2sysOpts": "-r -s ens4f1",
        "ts2phcOpts": "-s generic",
    }
    node = cluster.node()
    config = cluster.apply(ptp_config(unique("t-bc"), serving, receiving, nodes=[node.name]))
    eventually(lambda: node.streams)
    node.log(*lines)

    def stops():
        # The watch may bring the config while it still shows the new pod as pending.
        changes = transitions(streamer, config, "Phc2sysRunning", node.name)
        since_start = dropwhile(lambda each: each["current"]["status"] != "True", changes)
        return [each for each in since_start if each["current"]["status"] == "False"]

    def crashes():
        return [each["cause"].get("line") for each in stops() if each["current"]["reason"] != "Reconfiguring"]

    eventually(lambda: len(crashes()) >= 4)
    assert crashes() == [lines[number - 1] for number in (838, 8488, 14977, 31538)]
    assert len(stops()) == 4 + 3
    for type_, name, filename in [
        ("PTP4lRunning", "00-tbc-tt", "ptp4l.0.config"),
        ("PTP4lRunning", "01-tbc-tr", "ptp4l.1.config"),
        ("Phc2sysRunning", "01-tbc-tr", "phc2sys.1.config"),
        ("Ts2phcRunning", "01-tbc-tr", "ts2phc.1.config"),
    ]:
        cluster.wait_entry(config, type_, profile=name, filename=filename, status="True")


def test_among_50_nodes_each_fault_is_named_and_is_a_transition(cluster, streamer):
    label = unique("fleet")
    nodes = [cluster.node(labels={label: ""}) for _ in range(50)]
    config = cluster.apply(ptp_config(label, profile(label, **SERVING), label=label))
    for node in nodes:
        node.log(*SERVES)
    cluster.wait_entry(config, "PortState", status="True")

    first, second = nodes[7], nodes[31]
    first.log(port("MASTER", "FAULTY"))
    assert first.name in cluster.wait_entry(config, "PortState", status="False")["message"]
    second.log(port("MASTER", "FAULTY"))
    eventually(
        lambda: transitions(streamer, config, "PortState", second.name)[-1]["current"]["reason"] == "FAULTY"
    )
    listed = json.loads(streamer.cli("status", "-o", "json").stdout)
    faulty = {
        each["node"]
        for each in listed
        if each["subject"]["name"] == label and any(c["reason"] == "FAULTY" for c in each["conditions"])
    }
    assert faulty == {None, first.name, second.name}

    first.log(port("FAULTY", "MASTER"))
    second.log(port("FAULTY", "MASTER"))
    cluster.wait_entry(config, "PortState", status="True")
    statuses = [each["current"]["status"] for each in transitions(streamer, config, "PortState")]
    assert statuses[statuses.index("True") :] == ["True", "False", "True"]


@pytest.mark.parametrize("sidecar", [False, True], ids=["plain", "through kube-rbac-proxy"])
def test_with_log_reduce_lock_comes_and_goes_by_metrics_alone(cluster, streamer, sidecar):
    node, config = clock(cluster, sidecar=sidecar, ptpSettings={"logReduce": "true"})
    node.set_metrics(metrics())
    cluster.wait_entry(config, "LockState", process="ptp4l", status="True", reason="LOCKED")
    assert ready(cluster, config) == "True"
    node.set_metrics(metrics(state=0, nanoseconds=9000))
    cluster.wait_entry(config, "LockState", process="ptp4l", status="False", reason="FREERUN")
    assert ready(cluster, config) == "False"


def test_no_true_outlives_its_evidence_and_a_quiet_grandmaster_stays_true(cluster, streamer):
    def rotated_away(node):
        node.silence_streams()
        node.log(process_status(False))
        node.rotate_log()
        node.cut_streams()

    faults = {
        "node not ready": lambda node: node.set_ready(False),
        "node silent": lambda node: node.set_ready(None),
        "pod deleted": lambda node: node.delete_pod(),
        "pod replaced": lambda node: node.recreate_pod(),
        "container restarted": lambda node: node.restart_container(),
        "profiles applied again": lambda node: node.log(
            "I0908 10:12:04.331 624 daemon.go:1] in applyNodePTPProfiles"
        ),
        "process stopped": lambda node: node.log(process_status(False)),
        "log unreadable": lambda node: node.refuse_logs(),
        "lines rotated away": rotated_away,
    }
    clocks = {name: clock(cluster, **SERVING) for name in [*faults, "quiet"]}
    for node, _ in clocks.values():
        node.log(*SERVES)
    clocks["offsets end"], clocks["metrics end"] = clock(cluster), clock(cluster)
    faults |= {"offsets end": lambda node: None, "metrics end": lambda node: node.set_metrics(None)}
    clocks["offsets end"][0].log(*locked())
    clocks["metrics end"][0].set_metrics(metrics())

    def still_true():
        return {name for name, (_, config) in clocks.items() if ready(cluster, config) == "True"}

    def all_true():
        clocks["offsets end"][0].log(offset())
        return still_true() == clocks.keys()

    eventually(all_true)
    for name, fault in faults.items():
        fault(clocks[name][0])

    def only_the_quiet_one():
        assert still_true() == {"quiet"}
        return True

    eventually(only_the_quiet_one)
    consistently(only_the_quiet_one, 1)
    quiet = transitions(streamer, clocks["quiet"][1], "PTPServiceReady")
    assert [each["previous"]["status"] for each in quiet if each["previous"]].count("True") == 0


def test_each_fault_counts_once_across_a_silent_stream_a_clock_step_and_a_killed_owner(cluster, streamer):
    node, config = clock(cluster, **SERVING)
    node.log(*SERVES)

    def statuses():
        return [each["current"]["status"] for each in transitions(streamer, config, "PortState", node.name)]

    def flap(times):
        node.log(port("MASTER", "FAULTY"), port("FAULTY", "MASTER"))
        return lambda: statuses().count("False") >= times and statuses()[-1] == "True"

    eventually(flap(1))
    node.rotate_log()
    eventually(flap(2))
    eventually(lambda: node.streams)
    node.step_clock(-3600)
    node.silence_streams()
    eventually(flap(3))
    streamer.kill()
    flapped = flap(4)
    streamer.start()
    eventually(flapped)
    node.cut_streams()
    eventually(flap(5))
    assert [status for status in statuses() if status != "Unknown"].count("False") == 5
    cluster.wait_entry(config, "PortState", status="True")


async def test_20_concurrent_callers_and_a_running_streamer_lose_no_entry(cluster, streamer, daemon_api):
    node, config = clock(cluster, "GM-Profile-A", **SERVING)
    name, types = config["metadata"]["name"], {f"Check{number}" for number in range(20)}
    running = {"type": "PTP4lRunning", "profile": "GM-Profile-A", "filename": "ptp4l.0.config"}

    async def upsert(condition):
        await upsert_ptp_condition(daemon_api, PTP_NAMESPACE, name, condition)

    async def check(type_):
        node.log(port("MASTER", "FAULTY"), port("FAULTY", "MASTER"))  # Makes streamer write in between.
        await upsert({"type": type_, "status": "True", "reason": "Done"})

    await upsert(running | {"status": "True", "reason": "Started", "message": "ptp4l is running"})
    # Each has an event loop of its own, so they race as separate programs do.
    with ThreadPoolExecutor(len(types)) as callers:
        list(callers.map(asyncio.run, map(check, types)))
    node.log(process_status(False))
    cluster.wait_entry(config, "PTP4lRunning", status="False")

    def done(conditions):
        return {each["type"] for each in conditions if each.get("reason") == "Done"}

    assert done(entries(cluster.get(config))) == types
    assert entry(cluster.get(config), "PTP4lRunning")["status"] == "False"
    key = f"default/ptpconfigs.ptp.openshift.io/{PTP_NAMESPACE}/{name}"
    eventually(lambda: done(streamer.topics.latest("conditions")[key].data["conditions"]) == types)


def test_a_report_through_kafka_shows_and_then_expires(cluster, streamer):
    node, config = clock(cluster)
    name = config["metadata"]["name"]
    flags = ["--type=Antenna", "--status=true", "--reason=Connected", f"--node={node.name}", "--ttl=2"]
    streamer.cli("report", f"ptpconfig/{name}", "--via=kafka", *flags)
    cluster.wait_entry(config, "Antenna", status="Unknown", reason="Expired")
    reasons = [each["current"]["reason"] for each in transitions(streamer, config, "Antenna", node.name)]
    assert reasons == ["Connected", "Expired"]


def test_our_own_reports_and_those_with_the_documented_key_need_no_second_hop(cluster, streamer):
    configs = [cluster.apply(ptp_config(f"direct-{letter}")) for letter in "abc"]
    for config in configs:
        streamer.cli("report", config["metadata"]["name"], "--via=kafka", "--type=Direct", "--status=True")
        streamer.topics.report(config, {"type": "Keyed", "status": "True"}, key="ptp/cluster")
        # Of two keys in different partitions, one must hop.
        for key in ("a", "c", "d"):
            streamer.topics.report(config, {"type": f"Scattered{key}", "status": "True"}, key=key)
    for config in configs:
        for type_ in ("Direct", "Keyed", "Scattereda", "Scatteredc", "Scatteredd"):
            cluster.wait_entry(config, type_, status="True")
    hopped = b"".join(record.value or b"" for record in streamer.topics.read("facts"))
    assert [name for name in (b"Direct", b"Keyed", b"Scattered") if name in hopped] == [b"Scattered"]
