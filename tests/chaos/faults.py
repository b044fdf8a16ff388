"""The faults. Each one is undone before its function returns."""

import os
import signal
import time

from tests.chaos.rig import wait
from tests.chaos.witness import PODS

SESSION_SECONDS = 3


def _victim(rig, random):
    """The first partition's owner holds the watches, so it is hit most."""
    return rig.owner(0) if random.random() < 0.6 else random.choice(rig.wanted)


def kill(rig, random):
    replica = _victim(rig, random)
    replica.remove(kill=True)
    time.sleep(random.uniform(0, 1))
    replica.add()


def terminate(rig, random):
    replica = _victim(rig, random)
    replica.remove()
    replica.add()


def scale(rig, random):
    """From two replicas to three, or back."""
    if len(rig.wanted) < len(rig.replicas):
        next(replica for replica in rig.replicas if not replica.wanted).add()
    else:
        _victim(rig, random).remove()


def _until_replaced(rig, replica, random):
    """Past the session timeout, and until another replica has taken over, if one can."""
    time.sleep(SESSION_SECONDS)
    wait(lambda: rig.owner(0) is not replica, 5, 0.25)
    time.sleep(random.uniform(1, 2))


def freeze(rig, random):
    replica = _victim(rig, random)
    replica.freeze()
    _until_replaced(rig, replica, random)
    replica.thaw()


def isolate(rig, random):
    """One replica keeps running while its bytes are held, so its last writes arrive after its successor's."""
    replica = _victim(rig, random)
    proxies = random.choice([[replica.kafka], [replica.kafka, replica.api]])
    for proxy in proxies:
        proxy.hold()
    _until_replaced(rig, replica, random)
    for proxy in proxies:
        proxy.mend()


def _restart(rig, random, server):
    rig.stack.stop(server, kill=random.random() < 0.6)
    rig.stack.start(server)


def _pause(rig, random, server):
    pid = rig.stack.pids[server]
    os.kill(pid, signal.SIGSTOP)
    time.sleep(random.uniform(1, SESSION_SECONDS + 3))
    os.kill(pid, signal.SIGCONT)


def restart_kafka(rig, random):
    _restart(rig, random, "kafka")


def restart_apiserver(rig, random):
    _restart(rig, random, "apiserver")


def freeze_kafka(rig, random):
    _pause(rig, random, "kafka")


def freeze_apiserver(rig, random):
    _pause(rig, random, "apiserver")


def _some_proxies(rig, random):
    replicas = random.choice([rig.replicas, [rig.owner(0)]])
    sides = random.choice([["kafka"], ["api"], ["kafka", "api"]])
    return [getattr(replica, side) for replica in replicas for side in sides]


def cut(rig, random):
    proxies = _some_proxies(rig, random)
    for _ in range(random.randint(1, 4)):
        for proxy in proxies:
            proxy.cut()
        time.sleep(random.uniform(0.1, 0.8))


def blackhole(rig, random):
    """streamer has to find out for itself that these connections are dead, unless the run is a short one."""
    proxies = _some_proxies(rig, random)
    for proxy in proxies:
        proxy.blackhole()
    time.sleep(random.uniform(1, 4))
    for proxy in proxies:
        proxy.mend()
        if rig.impatient:
            proxy.cut()


def compact(rig, random):
    """etcd forgets what happened while no replica could watch, so their watches get a 410."""
    for replica in rig.replicas:
        replica.api.refuse()
    time.sleep(random.uniform(1, 2))
    pods = rig.witness.history[PODS]
    start = len(pods)
    wait(lambda: sum(step.deleted for step in pods[start:]) >= 2, 30)
    rig.witness.compact()
    for replica in rig.replicas:
        replica.api.mend()


# Faults of different groups can happen at once.
GROUPS = (
    (kill, freeze, scale, terminate, isolate),
    (restart_kafka, restart_apiserver, freeze_kafka, freeze_apiserver),
    (cut, blackhole, compact),
)


def _deck(faults, random):
    while True:
        yield from random.sample(faults, len(faults))


def rounds(random, count):
    """At least `count` faults, up to three at once. No kind comes again until the rest of its group have."""
    decks = [_deck(group, random) for group in GROUPS]
    while count > 0:
        drawn = [
            deck for deck, chance in zip(decks, (0.95, 0.6, 0.8), strict=True) if random.random() < chance
        ]
        if drawn:
            count -= len(drawn)
            yield [next(deck) for deck in drawn]
