"""`streamer ptp`."""

import click

from streamer.cli import ptp_explain


@click.group("ptp")
def command() -> None:
    """Tools for PTP."""


command.add_command(ptp_explain.command, "explain")
