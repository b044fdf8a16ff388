"""Logging, to standard error. Values are quoted, so text from the cluster cannot forge a line."""

import logging
import sys
from typing import Any

import structlog


def _render_text(_: object, __: str, entry: Any) -> str:
    head = f"{entry.pop('timestamp')} {entry.pop('level'):<7} {_inert(str(entry.pop('event')))}"
    trace = entry.pop("exception", None)
    fields = "".join(f" {name}={_value(value)}" for name, value in entry.items() if value not in (None, ""))
    return head + fields + ("".join(f"\n  {_inert(line)}" for line in trace.splitlines()) if trace else "")


def _inert(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _value(value: object) -> str:
    text = str(value)
    return text if text.isprintable() and " " not in text and '"' not in text else repr(text)


def configure_logging(level: str = "warning", form: str = "text") -> None:
    number = logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer() if form == "json" else _render_text,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(number),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # aiokafka logs every retry, and its debug lines hold whole requests, SASL's among them.
    logging.getLogger("aiokafka").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL + 1)
    logging.getLogger("asyncio").setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
