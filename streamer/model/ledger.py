"""The books of one partition's subjects: opening, closing, storing and publishing them."""

from collections.abc import Iterable, Mapping

import msgspec

from streamer.model.book import OWN, Book
from streamer.model.conditions import Snapshot
from streamer.model.module import Fact, Module, Part, Rendered, SubjectKind
from streamer.model.outputs import Outputs, Published, Shown
from streamer.model.pages import NodePage, SubjectPage

# The table whose rows are pages, keyed by `<ref>` or `<ref>/<node>`.
PAGES = "_pages"

_encode = msgspec.json.Encoder().encode
_decode_subject = msgspec.json.Decoder(SubjectPage).decode
_decode_node = msgspec.json.Decoder(NodePage).decode


class Ledger:
    def __init__(self, modules: Iterable[Module], max_keys: int) -> None:
        self._kinds: dict[str, tuple[Module, SubjectKind]] = {
            kind.resource.name: (module, kind) for module in modules for kind in module.subjects
        }
        self.summary_types = {kind.summary for _, kind in self._kinds.values()}
        self._max_keys = max_keys
        self.books: dict[str, Book] = {}
        self._touched: dict[str, Book] = {}
        self._rendered: set[str] = set()

    def keeps(self, resource: str) -> bool:
        return resource in self._kinds

    def owner(self, ref: str) -> Module:
        return self._kinds[ref.partition("/")[0]][0]

    def restore(self, rows: Mapping[str, bytes]) -> None:
        nodes: dict[str, dict[str, NodePage]] = {}
        for row, raw in rows.items():
            if row.count("/") == 3:
                ref, _, node = row.rpartition("/")
                nodes.setdefault(ref, {})[node] = _decode_node(raw)
        for ref, raw in rows.items():
            if ref.count("/") == 2 and (owned := self._kinds.get(ref.partition("/")[0])):
                page = _decode_subject(raw)
                book = Book.restored(ref, owned[1], self._max_keys, page, nodes.get(ref, {}))
                self._touched[ref] = self.books[ref] = book

    def parts(self, ref: str) -> list[Part]:
        return [(ref, node or None) for node, sheet in self.books[ref].sheets.items() if sheet.rendered]

    def touch(self, book: Book) -> None:
        self._touched[book.ref] = book

    def apply(self, part: Part, rendered: Rendered | None, fact: Fact, out: Outputs) -> list[Part]:
        """Gives the parts that went with a subject that is gone."""
        ref, node = part
        book = self.books.get(ref)
        subject = rendered.subject if rendered else None
        if node is not None:
            if book and rendered and subject:
                book.render(node, rendered, fact, out)
            elif book and node in book.sheets and book.sheets[node].rendered:
                book.remove_node(node, fact, out)
            if book:
                self.touch(book)
            return []
        gone: list[Part] = []
        if book and (subject is None or subject.uid != book.subject.uid):
            gone = self.parts(ref)
            self._close(book, fact, out)
            book = None
        if rendered and subject:
            if book is None:
                kind = self._kinds[ref.partition("/")[0]][1]
                book = self.books[ref] = Book(ref, kind, subject, self._max_keys)
            book.generation, book.created = rendered.generation, rendered.created
            book.status, book.details = rendered.status, rendered.details
            book.rendered = True
            self._rendered.add(ref)
            book.render(OWN, rendered, fact, out)
            self.touch(book)
        return gone

    def _close(self, book: Book, fact: Fact, out: Outputs) -> None:
        book.close(fact, out)
        module = self.owner(book.ref)
        for node in book.to_store | book.to_publish:
            out.state[module.name, module.scope_of(book.ref), PAGES, _row(book.ref, node)] = None
            out.snapshots[book.ref, node or None] = None
        out.shown[book.ref] = None
        del self.books[book.ref]
        self._touched.pop(book.ref, None)

    def republish(self) -> None:
        for book in self.books.values():
            book.to_publish.update(book.sheets)
            self.touch(book)

    def flush(self, out: Outputs) -> None:
        """Only a batch's last state of each part is stored and published."""
        for ref, book in self._touched.items():
            module = self.owner(ref)
            scope = module.scope_of(ref)
            for node in book.to_store:
                sheet = book.sheets.get(node)
                page = book.page() if node == OWN else sheet.page() if sheet else None
                out.state[module.name, scope, PAGES, _row(ref, node)] = _encode(page) if page else None
            whole = _published(book, OWN) if book.to_publish or ref in self._rendered else None
            for node in book.to_publish:
                out.snapshots[ref, node or None] = whole if node == OWN else _published(book, node)
            if book.rendered and whole:
                out.shown[ref] = _shown(book, whole)
            book.to_store.clear()
            book.to_publish.clear()
        self._touched.clear()
        self._rendered.clear()


def _row(ref: str, node: str) -> str:
    return f"{ref}/{node}" if node else ref


def _published(book: Book, node: str) -> Published | None:
    if node == OWN:
        entries = [(total.shown, total.details) for total in book.totals.values()]
    elif sheet := book.sheets.get(node):
        entries = [(cell.shown, cell.details) for cell in sheet.cells.values() if cell.shown]
    else:
        return None
    details = [details for _, details in entries]
    snapshot = Snapshot(book.subject, node or None, [condition for condition, _ in entries])
    return Published(snapshot, details if any(details) else None)


def _shown(book: Book, whole: Published) -> Shown:
    ready, nodes = book.true_nodes()
    count = f"{ready}/{nodes}" if nodes else ""
    return Shown(
        book.kind, book.subject, whole.snapshot.conditions, book.generation, count, book.status, book.details
    )
