"""The interface for a module's I/O: a keeper brings intents about, and the engine is its host."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Generic, Protocol, TypeVar

from msgspec import Struct
from pydantic import BaseModel

from streamer.clock import Clock
from streamer.kube.client import KubeClient
from streamer.model.module import Context, Intent
from streamer.model.resources import Json
from streamer.settings.load import Settings
from streamer.stores import open_store
from streamer.topics.store import TopicStore

I = TypeVar("I", bound=Intent)  # noqa: E741
T = TypeVar("T")


@dataclass
class Services:
    """Shared by the whole process."""

    settings: Settings
    context: Context
    kube: KubeClient
    # Handlers of incoming HTTP calls, by the unguessable last step of their URL. Each gets the caller's
    # address and the body, and returns the HTTP status.
    callbacks: dict[str, Callable[[str, bytes], Awaitable[int]]] = field(default_factory=dict)
    clock: Clock = field(default_factory=Clock)
    # The URL at which other replicas reach this one's callbacks. The HTTP server sets it.
    callback_address: str = ""

    @cached_property
    def store(self) -> TopicStore:
        return open_store(self.settings, creating=True, clock=self.clock.now)


class Reading(Protocol):
    """A source that a keeper reads, such as a log. Timers that name it wait for its watermark.

    An `age` is in seconds before now. Time never goes back within one source.
    """

    def advance(self, age: float = 0.0) -> None:
        """All that happened up to that time has been observed. Call it after each read, even an empty one."""

    def observe(self, type_: str, ref: str, data: Struct, *, age: float = 0.0, urgent: bool = True) -> None:
        """Advances the watermark to the event's time, and then does what `Host.observe` does."""


class Host(Protocol):
    """The task that owns an intent's scope. Calls with no `await` between them share a transaction."""

    services: Services

    def observe(self, type_: str, ref: str, data: Struct, *, urgent: bool = True) -> None:
        """Produces `dev.streamer.<module>.<what>.v1` to `events` under the key `ref`, and routes it.

        An urgent event is committed at once. Others linger, so that they share a transaction, and one that
        changes no part waits for the next heartbeat.
        """

    def reading(
        self, name: str, *, patience: float, stalled: Callable[[], None]
    ) -> AbstractContextManager[Reading]:
        """Holds a source of this module open. After a start, the module is unconfirmed until it advances.

        `stalled` is called once when the watermark has stood still for `patience` seconds. Time in which
        streamer did not run, could not commit or could not reach the API server does not count.
        """

    async def room(self) -> None:
        """Returns when more may be observed. Await it before each read, so that an outage buffers nothing."""

    def save(self, intent: Intent, position: object) -> None:
        """Stores how far this intent has got, with the next commit. It is deleted with the intent."""

    def saved(self, intent: Intent, position_type: type[T]) -> T | None: ...

    def is_fresh(self) -> bool:
        """Whether the module's state is known to be up to date. Write no True while it is not."""

    async def confirm(self) -> None:
        """Returns once Kafka has shown that this task still owns the scope.

        Kafka does not fence API writes, so await it before a write that no resourceVersion guards,
        and before retrying one that met a conflict.
        """


class Keeper(ABC, Generic[I]):
    """Brings about the intents of one class, for one partition. It sees committed intents only."""

    intent: ClassVar[type[Intent]]
    # The module's options. A keeper that reads them declares this again, with their type.
    options: BaseModel | None

    def __init__(self, host: Host, options: BaseModel | None) -> None:
        self.host, self.options = host, options
        self.kube = host.services.kube

    @abstractmethod
    async def keep(self, intent: I) -> None:
        """Runs as a task, which is cancelled when the intent changes or leaves, or the partition moves.

        It may return once the intent holds. If it raises, that is logged and it runs again, with backoff.
        """

    async def release(self, intent: I) -> None:
        """The intent has left. Do not rely on this call, since a crash skips it."""

    async def close(self) -> None:
        """The partition's task stops. Its intents still stand, and pass to the next owner."""


class StallMarker(ABC):
    """Turns the True conditions that a module's keepers wrote Unknown, while the module is stalled.

    It runs on every replica, and has only the API server: the store may be what is down.
    """

    def __init__(self, services: Services) -> None:
        self.kube = services.kube

    @abstractmethod
    async def mark(self, unknown: Json, is_stalled: Callable[[], bool]) -> None:
        """`unknown` has the fields to set. If it raises ApiError, it runs again."""
