"""Lost data, bugs, newer formats and wrong set-ups are noticed, said, and healed where they can be."""

import json
from pathlib import Path

from tests.harness import Cluster, Topics, entries, eventually, ptp_config, unique, volume

FAST = {"STREAMER_HEARTBEAT_SECONDS": "1"}


def subjects(streamer):
    return {key.split("/")[3] for key in streamer.topics.latest("conditions")}


def last_line(replica):
    assert replica.process.wait(90) == 1
    assert "Traceback" not in replica.log
    return replica.log.splitlines()[-1]


def test_a_bug_in_a_fold_rejects_that_fact_alone_until_it_is_resubmitted(start_streamer, cluster):
    cursed, fine = unique("cursed"), unique("fine")
    env = {"BUGGY": cursed, "PYTHONPATH": Path(__file__).parent}
    streamer = start_streamer("--module", "buggy_module:BuggyVolumes", env=env)
    victim = cluster.apply(volume(cursed))
    cluster.wait_entry(cluster.apply(volume(fine)), "Ready", reason="Available")
    reject = streamer.topics.wait_for("rejects", lambda record: "Available" in record.data["value"]["text"])
    assert "ZeroDivisionError: planted" in reject.data["cause"]
    assert cursed not in subjects(streamer)
    assert not [key for key in streamer.topics.latest("state") if key.startswith("[") and cursed in key]

    streamer.env["BUGGY"] = None
    streamer.restart()
    assert "ZeroDivisionError" in streamer.cli("rejects").stdout
    streamer.cli("rejects", "--resubmit-all")
    cluster.wait_entry(victim, "Ready", reason="Available")


def test_lost_topics_are_said_and_healed_from_a_fresh_list(start_streamer, cluster):
    kept, doomed = (cluster.apply(volume(unique(name))) for name in ("kept", "doomed"))
    names = {obj["metadata"]["name"] for obj in (kept, doomed)}
    streamer = start_streamer("--module", "volumes", env=FAST)
    eventually(lambda: subjects(streamer) == names)

    streamer.topics.delete("events", "conditions")
    eventually(lambda: "their records are lost" in streamer.log, 120)
    eventually(lambda: subjects(streamer) == names, 120)
    streamer.topics.wait_for("events", name=kept["metadata"]["name"])

    streamer.stop()
    streamer.topics.delete("state")
    cluster.purge(doomed)
    streamer.start()
    eventually(lambda: subjects(streamer) == {kept["metadata"]["name"]})


def test_a_module_turned_on_later_is_filled_with_no_repeats_and_one_turned_off_shows_nothing(
    start_streamer, cluster
):
    stays, goes = (cluster.apply(volume(unique(name))) for name in ("stays", "goes"))
    streamer = start_streamer("--module", "volumes")
    for each in (stays, goes):
        cluster.wait_entry(each, "Ready", reason="Available")

    streamer.arguments = ("--module", "ptp")
    streamer.restart()
    eventually(lambda: not subjects(streamer))
    cluster.purge(goes)
    streamer.topics.wait_for("events", type="resource.deleted.v1", name=goes["metadata"]["name"])
    later = cluster.apply(volume(unique("later")))
    streamer.topics.wait_for(
        "events", lambda record: b"Available" in record.value, name=later["metadata"]["name"]
    )

    streamer.arguments = ("--module", "volumes")
    streamer.restart()
    eventually(lambda: subjects(streamer) == {obj["metadata"]["name"] for obj in (stays, later)})
    ids = [record.id for record in streamer.topics.read("events")]
    assert len(ids) == len(set(ids))


def test_a_newer_format_stops_that_worker_and_is_never_skipped(start_streamer):
    streamer = start_streamer("--module", "volumes", env=FAST)
    streamer.topics.produce("facts", b"{}", "x", {"streamer-format": "2"}, partition=1)
    for run in (1, 2):
        eventually(lambda: "has format 2, and this release reads 1" in streamer.request("GET", "/livez").text)
        assert streamer.request("GET", "/readyz").status == 503
        assert streamer.topics.read("rejects") == []
        streamer.stop()
        streamer.start(wait=False)
        eventually(lambda run=run: streamer.log.count("listening") > run)


def test_conditions_read_unknown_while_kafka_is_down_and_return_with_it(new_stack, start_streamer):
    stack = new_stack()
    cluster = Cluster(stack)
    streamer = start_streamer(stack=stack, env=FAST | {"STREAMER_STALE_SECONDS": "6"})
    config = cluster.apply(ptp_config("outage"))
    streamer.topics.report(config, {"type": "PTP4lRunning", "profile": "a", "status": "True"})
    cluster.wait_entry(config, "PTP4lRunning", status="True")
    streamer.topics.forget()

    stack.stop("kafka", kill=True)
    cluster.wait_entry(config, "PTP4lRunning", status="Unknown", reason="PipelineStalled")
    assert (streamer.request("GET", "/livez").status, streamer.request("GET", "/readyz").status) == (200, 503)
    theirs = {"type": "Custom", "status": "True", "reason": "WrittenMeanwhile"}
    cluster.patch_status(config, {"ptpStatus": {"conditions": [*entries(cluster.get(config)), theirs]}})
    missed = cluster.apply(volume("missed"))

    stack.start("kafka")
    cluster.wait_entry(config, "PTP4lRunning", status="True", timeout=120)
    cluster.wait_entry(config, "Custom", status="True")
    cluster.wait_entry(missed, "Ready", reason="Available")


def test_each_wrong_set_up_gets_one_line_that_names_the_fix(start_streamer, stack):
    nowhere = start_streamer(
        env={"STREAMER_KAFKA_BOOTSTRAP": f"127.0.0.1:{start_streamer(start=False).port}"}, wait=False
    )
    assert "cannot reach Kafka at 127.0.0.1" in last_line(nowhere)

    powerless = start_streamer(env={"KUBECONFIG": stack.kubeconfig_for("default", "default")}, wait=False)
    assert "grant" in last_line(powerless)

    prefix = f"{unique('wrong')}."
    with Topics(stack.bootstrap, prefix) as topics:
        topics.create("state", 2, {"cleanup.policy": "delete"})
        assert f"{prefix}state has cleanup.policy=delete" in last_line(
            start_streamer(prefix=prefix, wait=False)
        )
        topics.delete()
        topics.create("state", 2, {"cleanup.policy": "compact"})
        owner = json.dumps({"name": "default", "uid": "another"}).encode()
        topics.produce("state", owner, "e/cluster", {"streamer-format": "1"}, partition=0)
        assert f"{prefix}state belongs to another cluster" in last_line(
            start_streamer(prefix=prefix, wait=False)
        )
