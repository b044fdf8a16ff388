"""Two corrections to aiokafka 0.15's consumer, which reach into its internals."""

from typing import Any

from aiokafka.consumer import fetcher


def _contains_abort_marker(_: object, batch: Any) -> bool:
    """Kafka's cleaner leaves empty control batches. aiokafka raises on one, and never gets past it."""
    marker = next(batch, None)
    return marker is not None and bool(fetcher.ControlRecord.parse(marker.key) == fetcher.ABORT_MARKER)


def tolerate_cleaned_markers() -> None:
    fetcher.PartitionRecords._contains_abort_marker = _contains_abort_marker


def fetch_partitions_together(consumer: Any) -> None:
    """After 0.1 s with unread records, aiokafka long-polls the other partitions alone.

    The busy one then waits that whole poll out. Call this on a started consumer that is read promptly.
    """
    consumer._fetcher._prefetch_backoff = 3600
