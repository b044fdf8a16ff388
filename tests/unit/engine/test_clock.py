"""streamer's time under steps of its own clock, of Kafka's, and of all."""

import pytest


def steady(partition):
    return partition.time.now() - partition.processor.clock_offset


def started(new_partition, clocks, stored=None):
    partition = new_partition(kube=clocks.kube, stored_time=stored)
    partition.time.start(clocks.true() + clocks.api_error, clocks.monotonic)
    return partition


@pytest.mark.parametrize("step", [4, 37, -37, 3600, -1.7e9])
def test_a_step_of_our_clock_alone_is_not_followed(new_partition, clocks, step):
    partition = started(new_partition, clocks)
    clocks.monotonic, clocks.wall_error = 110, step
    partition.time.committed(clocks.true(), clocks.monotonic)
    assert partition.time.now() == steady(partition) == clocks.true()


def test_a_step_of_kafkas_clock_alone_is_not_followed_and_makes_no_report_old(new_partition, clocks):
    partition = started(new_partition, clocks)
    partition.time.committed(clocks.true() - 37, clocks.monotonic)
    assert partition.time.now() == clocks.true()
    assert partition.time.of_broker(clocks.true() - 37 - 3) == clocks.true() - 3


@pytest.mark.parametrize("step", [37, -3600])
def test_a_step_of_every_clock_moves_the_labels_and_not_the_steady_time(new_partition, clocks, step):
    partition = started(new_partition, clocks)
    clocks.monotonic, clocks.wall_error, clocks.api_error = 110, step, step
    partition.time.committed(clocks.true() + step, clocks.monotonic)
    assert (partition.time.now(), steady(partition)) == (clocks.true() + step, clocks.true())

    stored, clocks.monotonic = partition.time.stored(), 150
    successor = started(new_partition, clocks, stored)
    assert (successor.time.now(), steady(successor)) == (clocks.true() + step, clocks.true())


@pytest.mark.parametrize("error", [4, -37, 7200])
def test_a_successor_on_a_wrong_clock_keeps_the_right_time(new_partition, clocks, error):
    stored = started(new_partition, clocks).time.stored()
    clocks.monotonic, clocks.wall_error = 135, error
    successor = started(new_partition, clocks, stored)
    assert successor.time.now() == steady(successor) == clocks.true()


def test_steady_time_does_not_go_back_when_every_clock_did_while_nobody_ran(new_partition, clocks):
    first = started(new_partition, clocks)
    stored, before = first.time.stored(), steady(first)
    clocks.monotonic, clocks.wall_error, clocks.api_error = 135, -3600, -3600
    assert steady(started(new_partition, clocks, stored)) == before


def test_a_slow_commit_says_nothing_of_kafkas_clock(new_partition, clocks):
    partition = started(new_partition, clocks)
    appended_at, clocks.monotonic, clocks.wall_error = clocks.true(), 118, 3600
    partition.time.committed(appended_at, 100)
    assert partition.time.now() == clocks.true()


@pytest.mark.parametrize(("ours", "kafkas", "stays"), [(0, 0, True), (0, 37, False), (37, 37, False)])
def test_the_clocks_must_be_stored_again_after_a_step_of_either(new_partition, clocks, ours, kafkas, stays):
    partition = started(new_partition, clocks)
    partition.time.stored()
    clocks.monotonic, clocks.wall_error = 150, ours
    partition.time.committed(clocks.true() + kafkas, clocks.monotonic)
    assert partition.time.is_stored() == stays
