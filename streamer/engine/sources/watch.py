"""Turns one watch into events. It knows each object's version, and emits only what differs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import msgspec
import orjson
from msgspec import Struct
from msgspec.structs import replace

from streamer.engine.collector import MAX_EVENT_BYTES, TRUNCATED
from streamer.engine.partition import Partition
from streamer.engine.sources.object_topic import ObjectTopic
from streamer.engine.sources.watch_plan import Target
from streamer.fold.router import deliveries
from streamer.kube.watch import Unavailable
from streamer.model.events import ADDED, DELETED, UPDATED, WATCH_STATE, Event, WatchState
from streamer.model.module import Module
from streamer.model.redaction import redactor
from streamer.model.resources import Json
from streamer.model.selectors import object_matcher
from streamer.registry import redactions
from streamer.topics import cloudevent
from streamer.topics.cloudevent import Headers
from streamer.topics.formats import ROUTED
from streamer.topics.keys import subject_key
from streamer.topics.names import key_hash
from streamer.topics.state import DELETED_MARK, DROPPED, OBJECT, WATCH, ObjectRow

_RELISTED = ("ce_relisted", b"true")
_VERBS = {ADDED: "added", UPDATED: "updated", DELETED: "deleted"}

_ListInto = Callable[[Callable[[Json], None], str], Awaitable[str]]


class Position(Struct, frozen=True):
    version: str | None = None
    # Of the last complete list; empty before the first.
    signature: str = ""


# No plan has this signature, so a watch that returns lists again.
DROPPED_POSITION = msgspec.json.encode(Position(signature=DROPPED))


class WatchSource:
    """`known` has an encoded `ObjectRow` for each object, by its ref."""

    def __init__(
        self,
        target: Target,
        partition: Partition,
        known: dict[str, bytes],
        stored: bytes | None,
        objects: ObjectTopic,
    ) -> None:
        services, resource = partition.services, target.watch.resource
        self.watch, self.known, self._objects = target.watch, known, objects
        if known:
            objects.compare_soon()  # They may have got tombstones while nothing watched them.
        self._resource, self._partition, self._buffer = resource, partition, partition.buffer
        self._cluster, self._source = services.context.cluster, services.context.source.encode()
        general = services.settings.general
        self.redact = redactor(resource.name, general.redact, redactions(general.modules))
        self._ref_start = f"{resource.name}/"
        self._kind_headers = [
            ("ce_apiversion", resource.api_version.encode()),
            ("ce_kind", resource.kind.encode()),
        ]
        self._want(target)
        self._stored = msgspec.json.decode(stored, type=Position) if stored else Position()
        self._written: Position | None = None
        # Whether modules get every object of the next list, though `events` gets only the difference.
        self._refill = self._stored.signature != target.signature
        # Set if `events` gets every object too. It makes their ids new.
        self._id_suffix = ""
        self.position = None if self._refill else self._stored.version
        self._unlisted: set[str] = set()
        self._state = ""
        # Set once the kind is listed or its watch has resumed, or it is known to be unavailable.
        self.current = asyncio.Event()
        # While new wants are being filled: the objects that the watch has brought since they changed.
        self._newer: set[str] | None = None
        # Whether a module may hold objects from this watch, which would go stale without it.
        self.has_delivered = bool(known) or stored not in (None, DROPPED_POSITION)

    def _want(self, target: Target) -> None:
        self.target = target
        tests = [(module, object_matcher(w.namespace, w.labels, w.fields)) for module, w in target.wants]
        self._module_tests = [(module.name, test) for module, test in tests if module]
        self._other_tests = [test for module, test in tests if not module]
        self._all_wanted = any(test is None for _, test in tests)
        self.modules = {module.name: module for module, _ in target.wants if module}
        # Those of them that want it only through `Watching`.
        self.at_run_time = {
            name: module
            for name, module in self.modules.items()
            if all(watch.resource.name != self._resource.name for watch in module.watches())
        }
        # As they were last told.
        self.failing: bool | None = None

    def retarget(self, target: Target, list_into: _ListInto) -> Callable[[], Awaitable[None]]:
        """Takes other wants for the same watch, which goes on. Needs a position.

        The result fills them from a list at that position, so that no other module waits for a list.
        """
        assert self.position
        self._want(target)
        self._refill, self._newer = True, set()
        return partial(self._fill, self._newer, list_into, self.position)

    async def _fill(self, newer: set[str], list_into: _ListInto, at: str) -> None:
        def take(obj: Json) -> None:
            if self._newer is newer and (ref := self._ref(obj)) not in newer:
                row = self._row(ref)
                self._seen(ref, obj, row, relisted=True, changed=row is None)

        await list_into(take, at)
        if self._newer is newer:  # Otherwise the watch has listed by itself.
            self._refill, self._newer = False, None
            self._store(Position(self.position, self.target.signature))
            self._tell(self.at_run_time.values(), WatchState("synced"))

    def set_failing(self, cause: str) -> None:
        """Tells the modules that want it at run time. With no cause, the watch works."""
        if self.failing != bool(cause) and (cause or (self.position and not self._refill)):
            self.failing = bool(cause)
            self._tell(self.at_run_time.values(), WatchState("failing" if cause else "synced", cause=cause))

    def refill(self, *, republish: bool) -> None:
        """Call it while the watch is stopped. With `republish`, `events` gets every object again too."""
        self._refill, self._state, self.position, self.failing = True, "", None, None
        self._id_suffix = f"-{self._partition.collector.new_id()}" if republish else ""
        self.current.clear()

    async def room(self) -> None:
        await self._buffer.wait_for_capacity()

    def list_begins(self) -> None:
        self._unlisted, self._newer = set(self.known), None
        # Objects are about to be newer than the old position, so a successor must list too.
        self._store(Position(None, "" if self._refill and not self.known else self._stored.signature))

    def listed(self, obj: Json) -> None:
        meta, ref = obj["metadata"], self._ref(obj)
        self._unlisted.discard(ref)
        row = self._row(ref)
        unchanged = row is not None and row.version == meta["resourceVersion"] and row.uid == meta["uid"]
        if not unchanged or self._refill:
            relisted = row is not None or bool(self._stored.signature)
            self._seen(ref, obj, row, relisted=relisted, changed=not unchanged)

    async def list_ends(self, version: str) -> None:
        if self._stored.signature:
            self._partition.stats.relists[self._resource.name] += 1
        await self._drop_unlisted()
        self._refill, self._id_suffix, self._state = False, "", ""
        self.has_delivered, self.failing = True, False
        self._store(Position(version, self.target.signature))
        self._announce(WatchState("synced"))

    async def unavailable(self, why: Unavailable) -> None:
        if self._state != why:
            self._newer = None
            self._store(Position(None, self._stored.signature))
            if why == "absent":
                self._unlisted = set(self.known)
                await self._drop_unlisted()
            self._announce(WatchState(why))

    def watching(self) -> None:
        self.current.set()

    def rewound(self) -> None:
        self._refill = True

    def changed(self, obj: Json, deleted: bool) -> None:
        ref = self._ref(obj)
        row = self._row(ref)
        if self._newer is not None:
            self._newer.add(ref)
        if not deleted:
            self._seen(ref, obj, row)
        elif row is not None:
            self.redact(obj)
            self._gone(ref, obj, row)

    def advanced(self, version: str) -> None:
        self._store(Position(version, self._stored.signature))

    def _ref(self, obj: Json) -> str:
        """The same as `Resource.ref_of`, with less work for each pod event."""
        meta = obj["metadata"]
        return f"{self._ref_start}{meta.get('namespace', '')}/{meta['name']}"

    def _row(self, ref: str) -> ObjectRow | None:
        raw = self.known.get(ref)
        return None if raw is None else ObjectRow.decode(raw)

    def _store(self, position: Position) -> None:
        if position != self._written:
            self._buffer.rows[WATCH + self.target.name] = msgspec.json.encode(position)
        self._stored = self._written = position
        self.position = position.version

    def _announce(self, state: WatchState) -> None:
        self._state = state.state
        self._tell(self.modules.values(), state)
        self._buffer.after_commit(self.current.set)

    def _tell(self, modules: Iterable[Module], state: WatchState) -> None:
        ref, now = self._resource.ref(self.watch.namespace, ""), self._partition.time.now()
        for module in modules:
            revisions = self.target.revisions_of(module) if module.name in self.at_run_time else ()
            event = Event(
                WATCH_STATE, ref, now, replace(state, revisions=revisions), f"watch/{self.target.name}"
            )
            self._partition.dispatcher.route(module, event)
        self._buffer.commit_now()

    async def _drop_unlisted(self) -> None:
        while self._unlisted:
            ref = self._unlisted.pop()
            row = ObjectRow.decode(self.known[ref])
            self._gone(ref, self._resource.stub(ref, row.uid, row.version), row, relisted=True)
            await self._buffer.wait_for_capacity()

    def _seen(
        self, ref: str, obj: Json, row: ObjectRow | None, *, relisted: bool = False, changed: bool = True
    ) -> None:
        version, uid = obj["metadata"]["resourceVersion"], obj["metadata"]["uid"]
        matching = [name for name, test in self._module_tests if test is None or test(obj)]
        wanted = self._all_wanted or matching or any(test and test(obj) for test in self._other_tests)
        self.redact(obj)
        if row is not None and (row.uid != uid or not wanted):
            last = obj if row.uid == uid else self._resource.stub(ref, row.uid, row.version)
            self._gone(ref, last, row, relisted=relisted)
            row = None
        if not wanted:
            return
        key, at = subject_key(self._cluster, ref), self._partition.time.now()
        type_, hashed, held_by = (UPDATED, row.key_hash, row.modules) if row else (ADDED, key_hash(key), ())
        if changed or self._id_suffix:
            event_id = f"{uid}-{version}-{_VERBS[type_]}{'' if changed else self._id_suffix}"
            self._emit(type_, event_id, key, hashed, obj, at, relisted)
        else:
            event_id = f"{uid}-{version}-listed"
        if matching or held_by:
            held_by = self._hand_over(Event(type_, ref, at, obj, event_id), matching, held_by)
        if (new_row := ObjectRow(version, uid, hashed, held_by)) != row:
            self._buffer.rows[OBJECT + ref] = self.known[ref] = new_row.encode()

    def _gone(self, ref: str, obj: Json, row: ObjectRow, *, relisted: bool = False) -> None:
        meta, at = obj["metadata"], self._partition.time.now()
        event_id = f"{meta['uid']}-{meta['resourceVersion']}-{_VERBS[DELETED]}"
        self._emit(DELETED, event_id, subject_key(self._cluster, ref), row.key_hash, obj, at, relisted)
        del self.known[ref]
        self._buffer.rows[OBJECT + ref] = None
        if row.modules and (off := self._hand_over(Event(DELETED, ref, at, obj, event_id), [], row.modules)):
            self._buffer.rows[f"{OBJECT}{ref}{DELETED_MARK}{row.uid}"] = row._replace(modules=off).encode()

    def _hand_over(self, event: Event, matching: list[str], held_by: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the modules that hold the object afterwards. One that is off keeps what it held."""
        running, holders = self._partition.processor.modules, dict.fromkeys(matching)
        for name, delivered in deliveries(event, holders, held_by):
            if name in running:
                self._partition.dispatcher.route(running[name], delivered)
            else:
                holders[name] = None
        return tuple(holders)

    def _emit(
        self, type_: str, event_id: str, key: bytes, hashed: int, obj: Json, at: float, relisted: bool
    ) -> None:
        partition = self._partition
        value, extensions = encoded = self.encode(obj)
        headers = cloudevent.headers(type_, event_id, self._source, at, key)
        headers += extensions
        headers += (_RELISTED, ROUTED) if relisted else (ROUTED,)
        self._buffer.records.add(
            partition.topics.events, hashed % partition.topics.partitions, key, value, headers
        )
        if self._objects.writable:
            if type_ == DELETED:
                self._objects.delete(self._ref(obj), key, hashed)
            else:
                self._objects.write(self._ref(obj), key, hashed, obj, at, encoded)
        self._buffer.commit_after_linger()
        partition.stats.events[self._resource.name] += 1

    def encode(self, obj: Json) -> tuple[bytes, Headers]:
        """A redacted object as a record's value, and the extensions that describe it."""
        meta = obj["metadata"]
        headers = [
            *self._kind_headers,
            ("ce_namespace", meta.get("namespace", "").encode()),
            ("ce_name", meta["name"].encode()),
        ]
        try:
            value = orjson.dumps(obj)
        except orjson.JSONEncodeError:  # It is nested deeper than orjson goes.
            value = b""
        if not 0 < len(value) <= MAX_EVENT_BYTES:
            value = orjson.dumps(self._resource.stub(self._ref(obj), meta["uid"], meta["resourceVersion"]))
            headers.append(TRUNCATED)
        return value, headers
