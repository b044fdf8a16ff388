"""Fold and render for one partition. Facts and the time go in, and outputs gather until they are drained."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec

from streamer.fold.conditions.rows import Contribution
from streamer.fold.conditions.table import CONDITION_ROWS, ConditionTable
from streamer.fold.facts import ContributeAgain, Contributed, RenderAll
from streamer.fold.intents import StandingIntents
from streamer.fold.outputs import Outputs, StateKey
from streamer.fold.rebuild import Rebuild
from streamer.fold.reports import HELD_TIMER, ReportTracker
from streamer.fold.source_timers import SourceTimers
from streamer.fold.validation import validated
from streamer.fold.watermarks import INPUTS, REPLAYED_SECONDS, SourceId, Watermarks
from streamer.model.conditions import MAX_KEYS
from streamer.model.events import Cause
from streamer.model.module import WATCHING_SCOPE, Fact, Module, Part, Rendered, Tick, check_modules
from streamer.model.reports import ReportCaps, ReportDue, Reported
from streamer.model.resources import resource_of, split_part
from streamer.model.store import TIMER_SOURCES, TIMERS, Store, Table

# Parts that have no conditions in this scope, and must still be rendered after a restore or a rebuild.
_BARE_PARTS: Table[Part] = Table("_bare", tuple[str, str | None])
_TIMERS_AT_ONCE = 500
# A due time that is converted from steady time and back may come out this much earlier.
_ROUNDING_SECONDS = 1e-6


def _row(part: Part) -> str:
    return f"{part[0]}/{part[1] or ''}"


def describe_failure(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    file = frame.filename.rpartition("/")[2]
    return f"{type(error).__name__}: {error} (in {frame.name}, {file}:{frame.lineno})"


class Processor:
    """Its callers give times on the clock of `Fact.at`. Timers and watermarks are kept in steady time."""

    def __init__(
        self,
        modules: Iterable[Module],
        max_keys: int = MAX_KEYS,
        *,
        strict: bool = False,
        report_caps: ReportCaps | None = None,
    ) -> None:
        """With `strict`, a module's exception is raised. Without it, the fact is rejected."""
        self.modules = check_modules(modules)
        for module in self.modules.values():
            module.runs_beside([other for other in self.modules.values() if other is not module])
        # Takes a fact for another scope, which may be in another partition.
        self.send: Callable[[Fact], object] = self.fold
        self.conditions = ConditionTable(self.modules.values(), max_keys)
        self.stores: dict[tuple[str, str], Store] = {}
        self.out = Outputs()
        self.rebuild = Rebuild()
        self.watermarks = Watermarks()
        # The sum of the steps that the clock has made: `Fact.at` minus steady time.
        self.clock_offset = 0.0
        self._strict = strict
        self._reports = ReportTracker(self.conditions, report_caps or ReportCaps())
        self._intents = StandingIntents()
        self._timers = SourceTimers()

    def restore(self, rows: Mapping[StateKey, bytes]) -> None:
        conditions, timers, moved = {}, [], []
        for (module, scope, table, row), raw in rows.items():
            if module not in self.modules:
                continue
            if table == CONDITION_ROWS:
                owner = self.conditions.owner(row)
                if scope == WATCHING_SCOPE and owner and owner.name != module:
                    # The kind's module has been turned on, so the contribution now goes to its scope.
                    self.out.state[module, scope, table, row] = None
                    moved.append((module, split_part(row)))
                elif owner or self.modules[module].contributes:
                    conditions[row] = raw
                continue
            if table == TIMERS.name:
                try:
                    TIMERS.decode(raw)
                except msgspec.DecodeError:  # The first release stored any due time, also one that is NaN.
                    self.out.state[module, scope, table, row] = None
                    continue
                timers.append((module, scope, row))
            self._store(module, scope).restore(table, row, raw)
        for module, scope, name in timers:
            self._queue_timer(module, self.stores[module, scope], name)
        for module, part in moved:
            self._store(module, WATCHING_SCOPE).put(_BARE_PARTS, _row(part), part)
        self.conditions.restore(conditions)
        self._reports.resume(self.stores.values())

    def resume(self, at: float, cause: Cause) -> None:
        """Renders every part, since intents are not stored and options may have changed."""
        for (name, scope), parts in self._all_parts().items():
            module = self.modules[name]

            def step(store: Store, module: Module = module, parts: list[Part] = parts) -> list[Part]:
                return [*parts, *module.resume(store, at)]

            self._run(Fact(name, scope, at, cause, RenderAll()), step)
        for ref, held in list(self.conditions.subjects.items()):
            if held.contribution and held.contribution.module not in self.modules:
                self.fold(Fact(*self.conditions.home(ref), at, cause, Contributed(ref)))

    def fold(self, fact: Fact) -> bool:
        """Returns False if it only renewed a report, or was a module's own and changed no part."""
        module, body = self.modules.get(fact.module), fact.body
        if module is None:
            self.out.rejected.append((fact, f"the module {fact.module} is not running"))
        elif type(body) is Reported:
            if conditions := self._reports.subject_of(body):
                return self._reports.take(conditions, fact, self.out)
            store = self._store(fact.module, fact.scope)
            self._reports.hold(store, fact, self.out)
            self._keep(fact, store, store.keep())
        elif type(body) is ReportDue:
            self._reports.expire(fact, self.out)
        elif type(body) is RenderAll:  # It comes back only from `rejects`, and a rebuild follows it.
            pass
        elif type(body) is Contributed:
            self.conditions.contribute(body, fact, self.out)
        elif type(body) is ContributeAgain:
            self._run(fact, lambda _: [(body.ref, None)])
        else:
            return self._run(fact, lambda store: module.fold(store, fact))
        return True

    def drain(self) -> Outputs:
        self.conditions.flush(self.out)
        self._reports.forget_gone()
        out, self.out = self.out, Outputs()
        return out

    # Rebuilds.

    def begin_rebuild(self) -> None:
        self.rebuild = self.rebuild.begin(self.modules)
        for (module, scope), store in self.stores.items():
            for table, row in store.forget_cluster_tables():
                self.out.state[module, scope, table, row] = None

    def end_rebuild(self, modules: Iterable[str] | None, at: float, cause: Cause) -> frozenset[str]:
        """Ends it for these modules, or for all. Returns those for which it had not ended before."""
        ended = self.rebuild.filling if modules is None else self.rebuild.filling.intersection(modules)
        if not ended:
            return ended
        self.rebuild = self.rebuild.filled(ended)
        for (module, scope), parts in self._all_parts().items():
            if module in ended:
                self._run(Fact(module, scope, at, cause, RenderAll()), lambda _, found=parts: found)  # type: ignore[misc]
        for module in ended:
            self._timers.wake_module(module)
        for ref, held in list(self.conditions.subjects.items()):
            if held.contribution and held.contribution.module in ended and self.conditions.owner(ref):
                self._ask_contributor(ref, at, cause)
        self.conditions.republish()
        return ended

    def held_objects(self, name: str) -> Iterator[tuple[str, str]]:
        """The ref and uid of each watched object that the module's state holds in this partition."""
        module = self.modules[name]
        watched = {watch.resource.name for watch in module.watches()}
        for ref, held in self.conditions.subjects.items():
            if resource_of(ref) in watched and self.conditions.owner(ref) is module and held.is_owned:
                yield ref, held.subject.uid
        for (owner, _), store in self.stores.items():
            if owner == name:
                with suppress(Exception):  # A module that fails here also fails to render, which is reported.
                    yield from module.held_objects(store)

    # Timers.

    def set_clock_offset(self, offset: float) -> None:
        """The clock has stepped."""
        self.clock_offset = offset
        self.conditions.set_clock_offset(offset)

    def next_due(self) -> float | None:
        """When `fire` has work to do. A timer that waits for its watermark does not count."""
        wakeup = self._timers.next_wakeup()
        times = (None if wakeup is None else wakeup + self.clock_offset, self._reports.next_due())
        return min((due for due in times if due is not None), default=None)

    def fire(self, now: float) -> bool:
        """Folds due timers whose sources have been read far enough. Returns whether there is output."""
        self._reports.send_due(now, self.out)
        steady, fired = now - self.clock_offset + (_ROUNDING_SECONDS if self.clock_offset else 0), 0
        while fired < _TIMERS_AT_ONCE and (source := self._timers.due_source(steady)):
            fired += self._fire_source(source, steady, _TIMERS_AT_ONCE)
        return bool(fired or self.out.reports_due)

    def advance(self, source: SourceId, to: float, now: float) -> bool:
        """The source has been read up to that time. Returns whether a timer fired."""
        self.watermarks.advance(source, to - self.clock_offset)
        # A keeper's next event may be later than all these timers, so none of them can wait.
        limit = _TIMERS_AT_ONCE if source[1] == INPUTS else None
        return bool(self._fire_source(source, now - self.clock_offset, limit))

    def waits_for_inputs(self, now: float) -> bool:
        """Whether a timer is due, and its module's watches and facts are not known to be read that far."""
        steady = now - self.clock_offset + _ROUNDING_SECONDS
        for module in self.modules.keys() - self.rebuild.filling:
            due = self._timers.first_due((module, INPUTS))
            if due is not None and self.watermarks.of((module, INPUTS), steady) < due <= steady:
                return True
        return False

    def _fire_source(self, source: SourceId, now: float, limit: int | None) -> int:
        module, fired = source[0], 0
        if module in self.rebuild.filling:
            return 0
        watermark = self.watermarks.of(source, now)
        while fired != limit and (popped := self._timers.pop(source, watermark)):
            (scope, name), due = popped
            # A source's timers replay with it. Others fire once, late, so no periodic one catches up.
            at = watermark if source[1] == INPUTS else due
            self._tick(module, scope, name, due, at, replayed=now - at > REPLAYED_SECONDS)
            fired += 1
        first = self._timers.first_due(source)
        if first is not None and not watermark < first <= now:
            self._timers.wake(source)
        return fired

    def _tick(self, module: str, scope: str, name: str, due: float, at: float, *, replayed: bool) -> None:
        store = self._store(module, scope)
        due = store.wall(due)
        cause = Cause(self.modules[module].context.source, f"timer/{module}/{name}/{due:.3f}")
        fact = Fact(module, scope, store.wall(at), cause, Tick(name, due), replayed)
        store.cancel_timer(name)
        if name == HELD_TIMER:
            self._reports.release(store, fact, self.out, give_up=True)
        self._keep(fact, store, store.keep())
        if name == HELD_TIMER or self.fold(fact):
            self.out.has_news = True

    def _queue_timer(self, module: str, store: Store, name: str) -> None:
        due = store.get(TIMERS, name)
        if due is None:
            self._timers.cancel(module, (store.scope, name))
        else:
            self._timers.set((module, store.get(TIMER_SOURCES, name) or INPUTS), (store.scope, name), due)

    # One fact's way through a module.

    def _store(self, module: str, scope: str) -> Store:
        store = self.stores.get((module, scope))
        if store is None:
            store = self.stores[module, scope] = Store(scope)
        store.clock_offset = self.clock_offset
        return store

    def _all_parts(self) -> dict[tuple[str, str], list[Part]]:
        parts = {where: list(store.all(_BARE_PARTS).values()) for where, store in self.stores.items()}
        for ref in self.conditions.subjects:
            rendered = self.conditions.parts(ref) if self.conditions.owner(ref) else [(ref, None)]
            parts.setdefault(self.conditions.home(ref), []).extend(rendered)
        return parts

    def _run(self, fact: Fact, step: Callable[[Store], Iterable[Part]]) -> bool:
        """All of the module's own code runs first, so that a failure leaves nothing but the reject."""
        module, store = self.modules[fact.module], self._store(fact.module, fact.scope)
        try:
            parts = dict.fromkeys(step(store))
            if module.name in self.rebuild.filling:
                for part in parts:
                    store.put(_BARE_PARTS, _row(part), part)
                parts = {}
            renders = [(part, self._render(module, store, part)) for part in parts]
            changes = store.keep()
        except Exception as error:
            store.undo()
            if self._strict:
                raise
            self.out.rejected.append((fact, f"the module {module.name} failed: {describe_failure(error)}"))
            renders, changes = [], []
        self._keep(fact, store, changes)
        if renders:
            self._apply(fact, store, renders)
        return bool(renders)

    def _render(self, module: Module, store: Store, part: Part) -> Rendered | None:
        rendered = module.render(store, *part)
        if rendered is not None:
            rendered = validated(rendered)
        if rendered and rendered.subject is None:
            store.put(_BARE_PARTS, _row(part), part)
            return rendered
        if rendered and self._is_contribution(module, part):
            if store.scope != WATCHING_SCOPE or part[1] or not rendered.resource:
                raise ValueError(f"a contribution to {part[0]} needs a resource, no node, and WATCHING_SCOPE")
            if self.conditions.owner(part[0]):
                store.put(_BARE_PARTS, _row(part), part)
                return rendered
        elif rendered and (
            self.conditions.owner(part[0]) is not module or module.scope_of(part[0]) != store.scope
        ):
            raise ValueError(f"{part[0]} was rendered in the scope {store.scope}, which does not hold it")
        if store.has(_BARE_PARTS):
            store.delete(_BARE_PARTS, _row(part))
        return rendered

    def _is_contribution(self, module: Module, part: Part) -> bool:
        return module.contributes and self.conditions.owner(part[0]) is not module

    def _contribute(self, ref: str, rendered: Rendered | None, fact: Fact) -> None:
        body = Contributed(ref)
        if rendered and rendered.subject and rendered.resource:
            keys = tuple(finding.key for finding in rendered.findings)
            contribution = Contribution(
                fact.module, rendered.resource, keys, rendered.report, rendered.in_status
            )
            body = Contributed(ref, rendered.subject, contribution, rendered.findings)
        sent = Fact(*self.conditions.home(ref), fact.at, fact.cause, body, fact.replayed)
        (self.send if self.conditions.owner(ref) else self.fold)(sent)

    def _ask_contributor(self, ref: str, at: float, cause: Cause) -> None:
        if module := self.conditions.contributor:
            self.send(Fact(module.name, WATCHING_SCOPE, at, cause, ContributeAgain(ref)))

    def _apply(self, fact: Fact, store: Store, renders: list[tuple[Part, Rendered | None]]) -> None:
        out = self.out
        if len(renders) > 1:
            renders.sort(key=lambda render: self._order(*render))
        for part, rendered in renders:
            if self._is_contribution(self.modules[fact.module], part):
                self._contribute(part[0], rendered, fact)
            else:
                for gone in self.conditions.apply(part, rendered, fact, out):
                    self._intents.set(fact.module, gone, (), out)
            self._intents.set(fact.module, part, rendered.intents if rendered else (), out)
        if self.conditions.appeared:
            self._reports.release(store, fact, out)
            self._keep(fact, store, store.keep())
        while self.conditions.replaced:
            self._ask_contributor(self.conditions.replaced.pop(), fact.at, fact.cause)

    def _order(self, part: Part, rendered: Rendered | None) -> int:
        """Orders one fact's parts so that no sum passes through a True that never held."""
        if part[1] is None:
            held = self.conditions.subjects.get(part[0])
            subject = rendered.subject if rendered else None
            stays = held is not None and subject is not None and held.subject.uid == subject.uid
            has_opinion = rendered is not None and bool(rendered.findings)
            return 3 if stays and not has_opinion else 0
        return 1 if rendered else 2

    def _keep(self, fact: Fact, store: Store, changes: list[tuple[str, str, bytes | None]]) -> None:
        module, scope = fact.module, fact.scope
        for table, row, raw in changes:
            self.out.state[module, scope, table, row] = raw
            if table in (TIMERS.name, TIMER_SOURCES.name):
                self._queue_timer(module, store, row)
        if store.is_empty():
            self.stores.pop((module, scope), None)
        else:
            self.stores[module, scope] = store
