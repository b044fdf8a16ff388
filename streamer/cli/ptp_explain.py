"""`streamer ptp explain`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamer.errors import StreamerError

if TYPE_CHECKING:
    from streamer.adapters.ptp_explain import Explanation
    from streamer.model.conditions import Condition

_PATH = click.Path(path_type=Path, allow_dash=True)
_COLOURS = {"True": "green", "False": "red", "Unknown": "yellow"}


@click.command("explain")
@click.option("--log", required=True, type=_PATH, help="A log file, a must-gather folder, or - for stdin.")
@click.option("-f", "--filename", "manifests", multiple=True, type=_PATH, help="PtpConfigs. Repeatable.")
@click.option("--node", metavar="NAME", help="The node's name, for nodeName rules and in a must-gather.")
@click.option("--label", "labels", multiple=True, metavar="K=V", help="A label of the node. Repeatable.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text", help="Default: text.")
@click.option("--html", type=_PATH, metavar="FILE", help="Also write the timeline as one web page.")
@click.option("--relock-seconds", type=float, help="How long offsets must be in range to lock. Default: 2.")
@click.option("--ignore-port", multiple=True, metavar="NAME", help="Leave a port out. Repeatable.")
@click.option("--release", metavar="4.N", help="The operator's release, if the log names no profile.")
def command(
    log: Path,
    manifests: tuple[Path, ...],
    node: str | None,
    labels: tuple[str, ...],
    output: str,
    html: Path | None,
    relock_seconds: float | None,
    ignore_port: tuple[str, ...],
    release: str | None,
) -> None:
    """Show the conditions and the timeline of one node's saved log, with no cluster.

    With neither --node nor --label, every profile given with -f applies.
    """
    import msgspec

    from streamer.adapters.manifests import read_manifests
    from streamer.adapters.ptp_explain import explain
    from streamer.adapters.saved_log import read_saved_log
    from streamer.adapters.saved_log_folder import find_in_folder
    from streamer.modules.ptp.options import Options
    from streamer.settings.load import Settings

    flags = {"relock_seconds": relock_seconds, "ignored_ports": ignore_port or None, "release": release}
    options = Settings(None, {f"ptp.{name}": value for name, value in flags.items()}).group("ptp", Options)
    objects = read_manifests(manifests)
    if manifests and not any(each["kind"] == "PtpConfig" for each in objects):
        raise StreamerError(f"there is no PtpConfig in {', '.join(map(str, manifests))}")
    if log.is_dir():
        log, found_node, gathered = find_in_folder(log, node)
        has_node = any(each["kind"] == "Node" for each in gathered)
        # Without the Node's labels, nothing says which of the cluster's PtpConfigs are this node's.
        objects = [each for each in gathered if each["kind"] == "Node" or not manifests] + objects
        node = found_node if has_node or labels else None
    pairs = {key: value for key, _, value in (label.partition("=") for label in labels)}
    result = explain(read_saved_log(log), objects, options, node, pairs)
    if output == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(result.subjects)))
    else:
        click.echo("\n".join(_text(result)))
    for note in result.notes:
        click.echo(f"note: {_inert(note)}", err=True)
    if html:
        _write_page(html, f"PTP timeline of {log.name}", result)


def _write_page(path: Path, title: str, result: "Explanation") -> None:
    from streamer.serve.web.export import timeline_page

    page = timeline_page(title, result.all_transitions, result.offsets, end=result.end)
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise StreamerError(f"cannot write {path}: {error.strerror}") from None


def _text(result: "Explanation") -> Iterator[str]:
    from streamer.model.times import format_precise

    rows = []
    for timed in result.timeline:
        previous, current, cause = timed.transition.previous, timed.transition.current, timed.transition.cause
        # Entries that come or go with nothing known would bury the story.
        if current and (current.status != "Unknown" or (previous and previous.status != "Unknown")):
            when = format_precise(timed.at).removesuffix("Z").replace("T", " ")
            rows.append(
                [
                    f"{when}{'' if '.' in when else '.000'}"[:23],
                    str(cause.line_number or "-"),
                    *_cells(current),
                ]
            )
    header = ["PROFILE", "TYPE", "PROCESS", "STATUS", "REASON", "MESSAGE"]
    yield "Timeline"
    yield from _table(["TIME (UTC)", "LINE", *header], rows)
    for each in result.subjects:
        yield ""
        yield _inert(f"PtpConfig {each.subject.namespace}/{each.subject.name}, at the end of the log")
        ordered = sorted(
            each.conditions, key=lambda one: (not one.profile, one.profile, one.type, one.process)
        )
        yield from _table(["FILE", *header], [[one.filename or "-", *_cells(one)] for one in ordered])


def _cells(condition: "Condition") -> list[str]:
    names = (condition.profile, condition.type, condition.process)
    return [*(name or "-" for name in names), condition.status, condition.reason, condition.message]


def _table(header: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    table = [header, *([_inert(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    status = header.index("STATUS")
    for row in table:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        cells[status] = click.style(cells[status], fg=_COLOURS.get(row[status]))
        yield "  ".join(cells).rstrip()


def _inert(text: str) -> str:
    """A log is other people's text, and must not drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
