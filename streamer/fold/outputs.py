"""What folding gives, gathered until the next commit."""

from msgspec import Struct, field

from streamer.fold.conditions.rows import Contribution
from streamer.model.conditions import Condition, Details, Snapshot, Transition
from streamer.model.module import Fact, Intent, SubjectKind
from streamer.model.reports import ReportDue
from streamer.model.resources import Json, Subject

# Module, scope, table and row.
StateKey = tuple[str, str, str, str]
# Module, the intent's class and its key.
IntentId = tuple[str, type[Intent], str]


class TimedTransition(Struct, frozen=True):
    ref: str
    at: float
    transition: Transition
    details: Details | None
    # Its cause was read from a backlog, so `at` may be long past.
    replayed: bool = False


class Published(Struct, frozen=True):
    snapshot: Snapshot
    # Each condition's details, in the same order; None if no condition has any.
    details: list[Details | None] | None


class DesiredStatus(Struct, frozen=True):
    """What the cluster should show of one subject."""

    kind: SubjectKind
    subject: Subject
    conditions: list[Condition]
    generation: int | None = None
    nodes: str = ""
    status: Json | None = None
    details: Json | None = None
    report_only: str = ""
    # Its conditions are in `conditions` too, but never in the entries of the subject's own status.
    contribution: Contribution | None = None
    # False if the contribution is all that there is. `kind` then has the defaults.
    owned: bool = True

    @property
    def is_written(self) -> bool:
        """Whether the engine has anything to write."""
        return self.owned or bool(self.contribution and self.contribution.report)


class Outputs(Struct):
    """In each map the newest value replaces older ones, and None says that the thing has left."""

    state: dict[StateKey, bytes | None] = field(default_factory=dict)
    transitions: list[TimedTransition] = field(default_factory=list)
    snapshots: dict[tuple[str, str | None], Published | None] = field(default_factory=dict)
    shown: dict[str, DesiredStatus | None] = field(default_factory=dict)
    intents: dict[IntentId, Intent | None] = field(default_factory=dict)
    # Each goes through the given partition of `events`.
    reports_due: list[tuple[int, ReportDue]] = field(default_factory=list)
    rejected: list[tuple[Fact, str]] = field(default_factory=list)
    # By ref, when the batch's first change to a subject was observed.
    changed_at: dict[str, float] = field(default_factory=dict)
    evictions: int = 0
    # Whether a timer may have changed a condition or an intent.
    has_news: bool = False
