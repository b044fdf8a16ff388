"""One subject's conditions: each part's findings and reports, their sums, and the changes to both."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from streamer.model.conditions import Condition, Details, Finding, Key, Transition, advance
from streamer.model.module import Doubt, Fact, Rendered, SubjectKind
from streamer.model.outputs import Outputs, TimedTransition
from streamer.model.pages import Cell, Claim, NodePage, SubjectPage, Total
from streamer.model.resources import Json, Subject
from streamer.model.retention import Retention
from streamer.model.sheet import Sheet, believed, is_overtaken, knows_better
from streamer.model.tally import Tally

OWN = ""  # the subject's own part, where a node's name would stand


class Book:
    __slots__ = (
        "_rank",
        "_retention",
        "_tallies",
        "created",
        "details",
        "generation",
        "kind",
        "max_keys",
        "ref",
        "rendered",
        "sheets",
        "status",
        "subject",
        "summary_key",
        "to_publish",
        "to_store",
        "totals",
    )

    def __init__(self, ref: str, kind: SubjectKind, subject: Subject, max_keys: int) -> None:
        self.ref, self.kind, self.subject, self.max_keys = ref, kind, subject, max_keys
        self.summary_key: Key = (kind.summary, "", "", "")
        self.sheets: dict[str, Sheet] = {OWN: Sheet()}
        self.totals: dict[Key, Total] = {}
        # A restored book lacks the four below until its own part is rendered again.
        self.rendered = False
        self.generation: int | None = None
        self.created: float | None = None
        self.status: Json | None = None
        self.details: Json | None = None
        self.to_store: set[str] = {OWN}
        self.to_publish: set[str] = {OWN}
        self._tallies: dict[Key, Tally] = {}
        self._retention = Retention()
        self._rank = 0

    @classmethod
    def restored(
        cls, ref: str, kind: SubjectKind, max_keys: int, page: SubjectPage, nodes: Mapping[str, NodePage]
    ) -> "Book":
        book = cls(ref, kind, page.subject, max_keys)
        book.sheets = {OWN: Sheet(page.own)} | {node: Sheet(stored) for node, stored in nodes.items()}
        book.totals = {total.shown.key: total for total in page.totals}
        for node, sheet in book.sheets.items():
            for key in sheet.cells.keys() & book.totals.keys():
                book._tally(key).set(node, book._member(node, sheet, sheet.cells[key]))
        for key, total in sorted(book.totals.items(), key=lambda item: item[1].rank):
            book._rank = total.rank
            if key != book.summary_key:
                book._retention.heard(key, total.rank, derived=book._is_derived(key))
        book.to_store.clear()
        book.to_publish.clear()
        return book

    def page(self) -> SubjectPage:
        return SubjectPage(self.subject, self.sheets[OWN].page(), list(self.totals.values()))

    def true_nodes(self) -> tuple[int, int]:
        tally = self._tallies.get(self.summary_key)
        return tally.true_nodes() if tally else (0, 0)

    def claims(self) -> Iterable[tuple[str, Key, Claim]]:
        for node, sheet in self.sheets.items():
            yield from ((node, key, cell.claim) for key, cell in sheet.cells.items() if cell.claim)

    def claim(self, node: str, key: Key) -> Claim | None:
        sheet = self.sheets.get(node)
        cell = sheet.cells.get(key) if sheet else None
        return cell.claim if cell else None

    # What modules find.

    def render(self, node: str, rendered: Rendered, fact: Fact, out: Outputs) -> None:
        sheet = self.sheets.get(node) or self.sheets.setdefault(node, Sheet())
        findings = {finding.key: finding for finding in rendered.findings}
        sheet.summary = rendered.summary
        redoubted = rendered.doubt is not None and rendered.doubt != sheet.doubt
        if redoubted or not sheet.rendered:
            # A doubt outlives its cause: an old report is no fresher once the node is back.
            sheet.doubt, sheet.rendered = rendered.doubt or sheet.doubt, True
            self.to_store.add(node)
        for key in [key for key, cell in sheet.cells.items() if cell.derived and key not in findings]:
            if key != self.summary_key or not sheet.summary:
                self._derive(node, sheet, key, None, fact, out)
        for key, finding in findings.items():
            self._derive(node, sheet, key, finding, fact, out)
        if redoubted:
            self._apply_doubt(node, sheet, fact, out)
        self._summarise(node, sheet, fact, out)

    def remove_node(self, node: str, fact: Fact, out: Outputs) -> None:
        sheet = self.sheets[node]
        gone = Doubt(fact.at, "NodeGone", f"{node} no longer has this subject")
        if node != OWN and sheet.rendered:
            self._doubt_own_claims(sheet, gone, fact, out)
        for key, cell in list(sheet.cells.items()):
            cell.derived = cell.claim = None
            self._settle(node, sheet, key, fact, out)
        if node != OWN:
            self.sheets.pop(node, None)
        self.to_store.add(node)
        self.to_publish.add(node)

    def close(self, fact: Fact, out: Outputs) -> None:
        """Every entry leaves in one step, without passing through the sums of ever fewer nodes."""
        for node, sheet in self.sheets.items():
            for cell in sheet.cells.values():
                self._changed(node, cell.shown, None, cell.details, fact.at, fact, out)
        for total in self.totals.values():
            self._changed(OWN, total.shown, None, total.details, fact.at, fact, out)
        self.to_store.update(self.sheets)
        self.to_publish.update(self.sheets)

    def _derive(
        self, node: str, sheet: Sheet, key: Key, new: Finding | None, fact: Fact, out: Outputs
    ) -> None:
        cell = sheet.cells.get(key)
        if cell is None:
            if new is None:
                return
            cell = sheet.cells[key] = Cell(key)
        elif cell.derived == new:
            shown = key in self.totals and node in self._tallies[key].members
            # An evicted entry returns when it changes or when there is room, so it evicts nothing in turn.
            if shown or (key not in self.totals and len(self.totals) >= self.max_keys):
                return
        if new and new.status != "Unknown":
            cell.claim = None
            if node != OWN and (own := self.sheets[OWN].cells.get(key)) and own.claim:
                own.claim = None
                self._settle(OWN, self.sheets[OWN], key, fact, out, add_up=False)
        elif cell.derived and cell.derived.status != "Unknown":
            cell.lost_at = fact.at
        cell.derived = new
        self._settle(node, sheet, key, fact, out, heard=new is not None)

    def _summarise(self, node: str, sheet: Sheet, fact: Fact, out: Outputs) -> None:
        if sheet.summary:
            findings = {
                key: finding
                for key, cell in sheet.cells.items()
                if key != self.summary_key
                and (finding := cell.derived if node == OWN else sheet.effective(cell))
            }
            try:
                summary = sheet.summary(findings)
            except Exception as error:
                summary = Finding(self.kind.summary, "Unknown", "ModuleFailed", "see `streamer rejects`")
                out.rejected.append((fact, f"the module {fact.module} cannot sum up {self.ref}: {error!r}"))
            self._derive(node, sheet, self.summary_key, summary, fact, out)

    def _apply_doubt(self, node: str, sheet: Sheet, fact: Fact, out: Outputs) -> None:
        for key in [key for key, cell in sheet.cells.items() if cell.claim]:
            self._settle(node, sheet, key, fact, out)
        if node != OWN and sheet.doubt:
            self._doubt_own_claims(sheet, sheet.doubt, fact, out)

    def _doubt_own_claims(self, sheet: Sheet, doubt: Doubt, fact: Fact, out: Outputs) -> None:
        """A report that names no node may have come from this one if it has that key, or is the only one."""
        own = self.sheets[OWN]
        for key, cell in list(own.cells.items()):
            if cell.claim and (key in sheet.cells or len(self.sheets) == 2):
                cell.claim = replace(cell.claim, finding=believed(cell.claim, doubt))
                self._settle(OWN, own, key, fact, out)

    # What operands report.

    def report(self, node: str, claim: Claim, fact: Fact, out: Outputs, *, heard: bool = True) -> None:
        key = claim.finding.key
        sheet = self.sheets.get(node) or self.sheets.setdefault(node, Sheet())
        cell = sheet.cells.get(key)
        if cell and (knows_better(cell, claim) or is_overtaken(cell, claim)):
            return
        if cell and cell.claim and cell.claim.finding == claim.finding and self._is_plain(node, sheet):
            cell.claim = claim  # The usual report, which only renews.
            self.to_store.add(node)
            self._rank_as_heard(key, cell)
            return
        if node == OWN and len(self.sheets) > 1:
            if self._nodes_know_better(key, claim):
                return
            if len(self.sheets) == 2:
                only = next(other for name, other in self.sheets.items() if name != OWN)
                claim = replace(claim, finding=believed(claim, only.doubt))
        if cell is None:
            cell = sheet.cells[key] = Cell(key)
        cell.claim = claim
        self._settle(node, sheet, key, fact, out, heard=heard)
        if node != OWN:
            self._summarise(node, sheet, fact, out)

    def _is_plain(self, node: str, sheet: Sheet) -> bool:
        """Whether a report reads as it was sent, with no doubt and no other node to weigh."""
        return sheet.doubt is None and (node != OWN or len(self.sheets) == 1)

    def _nodes_know_better(self, key: Key, claim: Claim) -> bool:
        tally = self._tallies.get(key)
        return any(
            knows_better(self.sheets[node].cells[key], claim) for node in (tally.members if tally else ())
        )

    def expire(self, node: str, expired: Claim, fact: Fact, out: Outputs) -> None:
        key, sheet = expired.finding.key, self.sheets[node]
        if sheet.rendered or not self._is_derived(key):
            self.report(node, expired, fact, out, heard=False)
            return
        # A node that the module does not have would keep the others' sum Unknown for ever.
        sheet.cells[key].claim = None
        self._settle(node, sheet, key, fact, out)
        if not sheet.cells:
            del self.sheets[node]

    # From cells to what is shown.

    def _tally(self, key: Key) -> Tally:
        return self._tallies.get(key) or self._tallies.setdefault(key, Tally())

    def _member(self, node: str, sheet: Sheet, cell: Cell) -> Finding | None:
        return sheet.effective(cell) if node == OWN or cell.shown else None

    def _is_derived(self, key: Key) -> bool:
        return any(self.sheets[node].cells[key].derived for node in self._tallies[key].members)

    def _settle(
        self,
        node: str,
        sheet: Sheet,
        key: Key,
        fact: Fact,
        out: Outputs,
        *,
        heard: bool = False,
        add_up: bool = True,
    ) -> None:
        """Shows one changed cell on its node and in the sum."""
        cell = sheet.cells[key]
        finding = sheet.effective(cell)
        self.to_store.add(node)
        if finding is None:
            del sheet.cells[key]
        if key not in self.totals:
            if finding is None:
                return
            self._make_room(key, fact, out)
            self.sheets[node], heard = sheet, True  # making room may have emptied this very sheet
            self._readmit(key, node, fact, out)
        if node != OWN:
            self._show_on_node(node, cell, finding, fact, out)
        self._tally(key).set(node, finding)
        if add_up:
            self._add_up(key, fact, out)
        if heard and key != self.summary_key:
            self._rank_as_heard(key, cell)

    def _rank_as_heard(self, key: Key, cell: Cell) -> None:
        self._rank += 1
        self.totals[key].rank = self._rank
        derived = bool(cell.derived) or (len(self.sheets) > 1 and self._is_derived(key))
        self._retention.heard(key, self._rank, derived=derived)
        self.to_store.add(OWN)

    def _readmit(self, key: Key, besides: str, fact: Fact, out: Outputs) -> None:
        """An evicted key returns for all its nodes at once, or one node's True would hide another's False."""
        for node, sheet in self.sheets.items():
            if node != besides and (cell := sheet.cells.get(key)) and cell.derived:
                if node != OWN:
                    self._show_on_node(node, cell, cell.derived, fact, out)
                self._tally(key).set(node, cell.derived)

    def _show_on_node(self, node: str, cell: Cell, finding: Finding | None, fact: Fact, out: Outputs) -> None:
        old, details = cell.shown, finding.details if finding else cell.details
        cell.shown = advance(old, cell.key, finding, fact.at) if finding else None
        if cell.shown is not old or details != cell.details:
            cell.details = details
            self._changed(node, old, cell.shown, details, finding.at if finding else None, fact, out)

    def _add_up(self, key: Key, fact: Fact, out: Outputs) -> None:
        tally, total = self._tallies[key], self.totals.get(key)
        finding = tally.total()
        own = tally.members.get(OWN)
        if own and len(tally.members) > 1 and self.sheets[OWN].cells[key].claim and own.status != "Unknown":
            finding = self._with_own_report(tally, own)
        if finding is None:
            del self._tallies[key]
            self._retention.forget(key)
            if total:
                del self.totals[key]
                self._changed(OWN, total.shown, None, total.details, None, fact, out)
        elif total is None:
            total = self.totals[key] = Total(advance(None, key, finding, fact.at), 0, finding.details)
            self._changed(OWN, None, total.shown, finding.details, finding.at, fact, out)
        else:
            old, total.shown = total.shown, advance(total.shown, key, finding, fact.at)
            if total.shown is not old or total.details != finding.details:
                total.details = finding.details
                self._changed(OWN, old, total.shown, finding.details, finding.at, fact, out)

    @staticmethod
    def _with_own_report(tally: Tally, own: Finding) -> Finding | None:
        """A report on the whole subject speaks for its nodes only while none of them can."""
        tally.set(OWN, None)
        nodes_know = tally.has_evidence()
        tally.set(OWN, own)
        return tally.total() if nodes_know else own

    def _make_room(self, newcomer: Key, fact: Fact, out: Outputs) -> None:
        while len(self.totals) >= self.max_keys and (key := self._retention.victim(newcomer)):
            tally = self._tallies[key]
            resummarise = []
            for node in list(tally.members):
                sheet = self.sheets[node]
                cell = sheet.cells[key]
                if node != OWN:
                    self._show_on_node(node, cell, None, fact, out)
                    if cell.claim and cell.derived:
                        resummarise.append(node)
                cell.claim = None
                if cell.derived is None:
                    del sheet.cells[key]
                if not sheet.cells and not sheet.rendered and node != OWN:
                    del self.sheets[node]
                tally.set(node, None)
                self.to_store.add(node)
            self._add_up(key, fact, out)
            out.evictions += 1
            for node in resummarise:
                self._summarise(node, self.sheets[node], fact, out)

    def _changed(
        self,
        node: str,
        old: Condition | None,
        new: Condition | None,
        details: Details | None,
        at: float | None,
        fact: Fact,
        out: Outputs,
    ) -> None:
        self.to_store.add(node)
        self.to_publish.add(node)
        if old is new or (old and new and old.status == new.status and old.reason == new.reason):
            return
        out.changed_at.setdefault(self.ref, fact.at)
        transition = Transition(self.subject, node or None, old, new, fact.cause)
        out.transitions.append(TimedTransition(self.ref, fact.at if at is None else at, transition, details))
