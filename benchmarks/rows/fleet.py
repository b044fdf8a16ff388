"""One hub replica and thousands of simulated sites, on a real broker.

Each site has a topic of its own and 39 conditions on three subjects, and sends the real uplink's records
with a heartbeat every 15 s. One process plays all sites, and its time to encode and send them is counted.
"""

import asyncio
import itertools
import re
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import orjson
import psutil
from aiokafka.admin import NewTopic
from playwright.async_api import async_playwright

from benchmarks.checks import require
from benchmarks.figures import Figure
from benchmarks.topics import log_bytes
from streamer.fleet.settings import FLEET_PREFIX, fleet_settings
from streamer.kafka import clients
from streamer.kafka.store import KafkaStore
from streamer.kafka.writer import PendingRecords
from streamer.settings.groups import Kafka
from streamer.stack.layout import Options
from streamer.topics.names import SITE_CONFIG
from tests.harness import Streamer
from tests.harness.runner import COMMAND
from tests.support.chromium import launch_options, prepare_playwright
from tests.support.sites import SimulatedSite

OPTIONS = Options(full_jit=True)
_PREFIX = "streamer."
_SUBJECTS = ("boundary", "ordinary", "backup")
_TYPES = ("PTPServiceReady", *(f"Check{number}" for number in range(12)))
_HEARTBEAT_SECONDS = _SCRAPE_SECONDS = 15
_REST_SECONDS = 45
_FAULTS = 10
_PATIENCE_SECONDS = 300


class _Hub(Streamer):
    subcommand = "hub"

    @property
    def cpu_seconds(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    @property
    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6

    async def status(self, *arguments):
        return (await asyncio.to_thread(self.cli, "status", "--fleet", *arguments, check=False)).stdout

    async def until_shown(self, count, status):
        """Until the table has that many sites whose subjects all have the status."""

        def shown(text):
            rest = re.search(r"(?m)^(\d+) more", text) if status == "True" else None
            row = f" {len(_SUBJECTS) * (status == 'True')}/{len(_SUBJECTS)} ready +{status} "
            return len(re.findall(row, text)) + int(rest[1] if rest else 0)

        async with asyncio.timeout(_PATIENCE_SECONDS):
            while shown(await self.status()) != count:
                await asyncio.sleep(2)

    @asynccontextmanager
    async def watching(self):
        """Gives a function that waits for a line of `status --fleet --watch`."""
        process = await asyncio.create_subprocess_exec(
            *COMMAND, "status", "--fleet", "--watch", env=self._environment(), stdout=asyncio.subprocess.PIPE
        )

        async def line_with(*words):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                async for line in process.stdout:
                    if set(words) <= set(line.decode().split()):
                        return
            require(False, "`status --watch` ended")

        try:
            yield line_with
        finally:
            process.kill()
            await process.communicate()

    async def keep_scraping(self, seconds):
        """As Prometheus does. Each scrape's duration is added to `seconds`."""
        async with aiohttp.ClientSession(self.url, raise_for_status=True) as session:
            while True:
                began = time.monotonic()
                async with session.get("/metrics") as response:
                    await response.read()
                seconds.append(time.monotonic() - began)
                await asyncio.sleep(_SCRAPE_SECONDS)


class _Sites:
    def __init__(self, count, producer):
        names = (f"site-{number:04}" for number in range(count))
        self.all = [SimulatedSite(name, f"{_PREFIX}site.{name}", types=_TYPES) for name in names]
        self.silent = set()
        self._producer, self._lock = producer, asyncio.Lock()

    async def create_topics(self, settings):
        async with clients.admin(settings) as admin:
            for start in range(0, len(self.all), 250):
                wanted = [NewTopic(site.topic, 1, 1, None, SITE_CONFIG) for site in self.all[start:][:250]]
                answer = await admin.create_topics(wanted, timeout_ms=_PATIENCE_SECONDS * 1000)
                require(not any(code for _, code, _ in answer.topic_errors), "a topic was refused")
            while len(await admin.list_topics()) < len(self.all):
                await asyncio.sleep(1)
        await self._producer.client.force_metadata_update()

    async def send(self, sites, make):
        """`make` gives one site's records. Sites go a hundred at a time, so that heartbeats get a turn."""
        for start in range(0, len(sites), 100):
            async with self._lock:
                pending = PendingRecords(self._producer, time.time)
                for record in itertools.chain.from_iterable(map(make, sites[start : start + 100])):
                    pending.add(record.topic, 0, record.key, record.value, record.headers)
                await pending.send()

    async def keep_beating(self):
        turns, due = _HEARTBEAT_SECONDS * 4, time.monotonic()
        for turn in itertools.cycle(range(turns)):
            ours = [site for site in self.all[turn::turns] if site.encoder and site not in self.silent]
            await self.send(ours, SimulatedSite.heartbeat)
            due += 0.25
            await asyncio.sleep(due - time.monotonic())


def _connect(site):
    for subject in _SUBJECTS:
        site.set(subject, "True")
    site.history.clear()
    return site.connect({"region": f"r{int(site.name[-2:])}"})


def _setting(status, subjects=_SUBJECTS):
    return lambda site: [record for subject in subjects for record in site.set(subject, status)]


async def _seconds(work):
    began = time.monotonic()
    await work
    return time.monotonic() - began


async def _count_history(store, total):
    """Returns once `total` transitions of the sites are in the history. Each must be there once."""
    seen = set()
    async with store.read(store.topics.transitions) as reader, asyncio.timeout(_PATIENCE_SECONDS):
        while len(seen) < total:
            async for records in reader.catch_up():
                ids = [
                    (each.key, dict(each.headers)["ce_id"]) for each in records if b"/sites." not in each.key
                ]
                due = len(seen) + len(ids)
                seen.update(ids)
                require(len(seen) == due <= total, "a transition is in the history twice")
            await asyncio.sleep(0.2)


async def _burst(hub, sites, store):
    total = len(sites.all) * len(_SUBJECTS) * len(_TYPES)
    began, used = time.monotonic(), hub.cpu_seconds
    sending = await _seconds(sites.send(sites.all, _setting("False")))
    await hub.until_shown(len(sites.all), "False")
    shown = time.monotonic() - began
    await _count_history(store, total)
    note = (
        f"sending took {sending:.0f} s, and the hub {hub.cpu_seconds - used:.0f} s of CPU; "
        f"all were read back from the history, once each, after {time.monotonic() - began:.0f} s"
    )
    items = (item for item in orjson.loads(await hub.status("-ojson")) if item["subject"]["kind"] != "Site")
    found = sum(each["status"] == "False" for item in items for each in item["conditions"])
    require(found == total, f"`status -o json` shows {found} of {total} changes")
    return Figure(f"{total:,} changes, until `status --fleet` shows all", "s", [shown], at_most=60, note=note)


async def _faults(hub, sites, line_with):
    waits = []
    for number, site in enumerate(sites.all[1 : _FAULTS + 1]):
        await sites.send([site], _setting("True"))
        await line_with(site.name, "True")
        await asyncio.sleep(number / _FAULTS)  # So that the faults meet each phase of the hub's round.
        began = time.monotonic()
        await sites.send([site], _setting("False", _SUBJECTS[:1]))
        await line_with(site.name, "False")
        waits.append(time.monotonic() - began)
    work = f"one fault, until `status --fleet --watch` prints it; the slowest of {_FAULTS}"
    return Figure(
        work, "s", [max(waits)], at_most=2, note=f"the median is {sorted(waits)[_FAULTS // 2]:.2f} s"
    )


def _hub_bytes(stack):
    own = _PREFIX + FLEET_PREFIX
    return sum(size for topic, size in log_bytes(stack).items() if topic.startswith(own))


async def _silence_and_rest(stack, hub, sites, line_with):
    quiet = sites.all[0]
    sites.silent.add(quiet)
    stored = _hub_bytes(stack)
    began, used = time.monotonic(), hub.cpu_seconds
    await sites.send([quiet], SimulatedSite.heartbeat)
    await asyncio.sleep(_REST_SECONDS)
    cores = (hub.cpu_seconds - used) / (time.monotonic() - began)
    daily = (_hub_bytes(stack) - stored) / 1e6 * 86_400 / (time.monotonic() - began)
    await line_with(quiet.name, "Unknown", "SiteSilent")
    seconds = time.monotonic() - began
    require((await hub.status()).count("SiteSilent") == 1, "a site that sends heartbeats reads as silent")
    return [
        Figure("a silent site, until it reads Unknown", "s", [seconds], at_most=75),
        Figure("the hub at rest", "cores", [cores], at_most=0.25),
        Figure("the same: written to its own topics", "MB a day", [daily]),
    ]


async def _page(hub, sites):
    async def load(page):
        await page.goto(hub.url)
        await page.get_by_role("table").get_by_role("link", name=sites.all[1].name).wait_for()

    prepare_playwright()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(**launch_options())
        waits = []
        for _ in range(3):
            page = await browser.new_page()
            waits.append(await _seconds(load(page)))
            await page.close()
    return Figure("the page in Chromium, until it lists the sites", "s", waits, at_most=3)


async def _measure(stack, hub, count):
    settings, scrapes = Kafka(bootstrap=stack.bootstrap), []
    async with clients.producer(settings) as producer, asyncio.TaskGroup() as tasks:
        sites = _Sites(count, producer)
        await sites.create_topics(settings)
        await asyncio.to_thread(hub.start)
        beside = [tasks.create_task(each) for each in (sites.keep_beating(), hub.keep_scraping(scrapes))]
        await sites.send(sites.all, _connect)
        await hub.until_shown(count, "True")
        yield await _burst(hub, sites, KafkaStore(fleet_settings(settings)))
        yield Figure("`status --fleet`", "s", [await _seconds(hub.status()) for _ in range(3)], at_most=3)
        yield await _page(hub, sites)
        async with hub.watching() as line_with:
            await line_with(sites.all[-1].name)
            yield await _faults(hub, sites, line_with)
            for figure in await _silence_and_rest(stack, hub, sites, line_with):
                yield figure
        beside.pop().cancel()
        yield Figure("a scrape of the hub's `/metrics`", "s", scrapes)
        yield Figure("the hub's peak memory", "MB", [hub.peak_megabytes], at_most=1000)
        await asyncio.to_thread(hub.stop)
        yield Figure("a restart of the hub, until ready", "s", [await _seconds(asyncio.to_thread(hub.start))])
        beside.pop().cancel()


async def fleet(stack, plan):
    env = {"STREAMER_KAFKA_PARTITIONS": None, "STREAMER_HUB_MANAGED_CLUSTERS": "false"}
    hub = _Hub(stack, prefix=_PREFIX, env=env, admin=True)
    try:
        for server in ("apiserver", "etcd", "node"):
            stack.stop(server, kill=True)
        return [figure async for figure in _measure(stack, hub, plan.size(3500))]
    finally:
        hub.close()
