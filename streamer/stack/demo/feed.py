"""Prints transitions as they reach Kafka."""

import asyncio
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import click
import msgspec

from streamer.errors import StreamerError
from streamer.kafka.reader import Record, read_topic
from streamer.kafka.topics import Topics
from streamer.model.conditions import Transition
from streamer.settings.groups import Kafka

_COLOURS = {"True": "green", "False": "red", "Unknown": "yellow"}


@contextmanager
def printing_transitions(bootstrap: str) -> Iterator[None]:
    """From now until the block ends, those of whole subjects; the messages name the nodes."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        printer = pool.submit(asyncio.run, _follow(Kafka(bootstrap=bootstrap), time.time(), stop))
        try:
            yield
        finally:
            stop.set()
        printer.result()


async def _follow(settings: Kafka, since: float, stop: threading.Event) -> None:
    try:
        async with read_topic(settings, Topics(settings).transitions) as reader:
            reader.seek(await reader.offsets_at(since))
            while not stop.is_set():
                for record in await reader.poll(0.3):
                    _print(record)
    except StreamerError as error:
        click.echo(f"Transitions are no longer shown here: {error}", err=True)


def _print(record: Record) -> None:
    transition = msgspec.json.decode(record.value or b"", type=Transition)
    condition = transition.current
    if transition.node is not None or condition is None:
        return
    what = condition.type
    if not what.endswith(("Running", "Ready")) and condition.process:
        what += f" {condition.process}"
    clock = time.strftime("%H:%M:%S", time.localtime(record.timestamp / 1000))
    status = click.style(f"{condition.status:<7}", fg=_COLOURS[condition.status])
    head = f"  {clock}  {transition.subject.name:<12} {what:<20}"
    click.echo(f"{_inert(head)} {status} {_inert(f'{condition.reason:<13} {condition.message}').rstrip()}")


def _inert(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
