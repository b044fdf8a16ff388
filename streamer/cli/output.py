"""Printing for people and for programs. Text from the cluster cannot drive the terminal."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

_COLOURS = {"True": "green", "False": "red", "Unknown": "yellow"}
_GAP = 3


def output_option(command: F) -> F:
    choices = click.Choice(["wide", "json", "yaml"])
    return click.option("-o", "--output", type=choices, help="More detail, or data for programs.")(command)


def inert(text: str) -> str:
    """Control and direction characters are spelled out, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def note(text: str) -> None:
    click.echo(inert(text), err=True)


def print_data(data: object, output: str, *, streaming: bool = False) -> None:
    """A stream is JSON lines, or YAML documents. Both are ASCII, so no escape gets through."""
    import msgspec

    plain = msgspec.to_builtins(data)
    if output == "json":
        click.echo(json.dumps(plain, indent=None if streaming else 2))
    else:
        import yaml

        click.echo(yaml.safe_dump(plain, sort_keys=False, explicit_start=streaming), nl=False)


class Status(str):
    """A cell that takes the colour of the status that it starts with."""


class Table:
    """Columns keep their width from one `print` to the next, or grow, as a watch needs."""

    def __init__(self, *headings: str, widths: Sequence[int] = ()) -> None:
        self._headings: Sequence[str] | None = headings
        self._widths = [*widths, *[0] * (len(headings) - len(widths))]
        terminal = sys.stdout.isatty()
        self._coloured = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def print(self, rows: Sequence[Sequence[str]]) -> None:
        if not rows:
            return
        if self._headings:
            rows, self._headings = [self._headings, *rows], None
        self._widths = [
            max(width, *(len(inert(row[column])) for row in rows))
            for column, width in enumerate(self._widths)
        ]
        click.echo("\n".join(map(self._line, rows)))

    def _line(self, row: Sequence[str]) -> str:
        line = ""
        for cell, width in zip(row[:-1], self._widths, strict=False):
            text = (inert(cell) or "-").ljust(width + _GAP)
            colour = self._coloured and isinstance(cell, Status) and _COLOURS.get(cell.partition(" ")[0])
            line += click.style(text, fg=colour) if colour else text
        return (line + inert(row[-1])).rstrip()
