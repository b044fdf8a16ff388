"""`streamer ptp`."""

import click

from streamer.cli import ptp_explain, ptp_extend_crd


@click.group("ptp")
def command() -> None:
    """Tools for PTP."""


command.add_command(ptp_explain.command, "explain")
command.add_command(ptp_extend_crd.command, "extend-crd")
