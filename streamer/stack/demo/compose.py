"""What the services `kubernetes` and `story` of docker-compose.yml run. They share the stack's folder."""

import signal
import sys
from pathlib import Path

import click
import yaml

from streamer.assets import asset_dir
from streamer.errors import StreamerError
from streamer.stack import control_plane
from streamer.stack.demo.shown import Shown
from streamer.stack.demo.story import play_story
from streamer.stack.layout import NAMESPACE
from streamer.stack.stack import Stack

_TOKEN_SECONDS = 365 * 86_400

_directory = click.option("--dir", "directory", type=click.Path(path_type=Path), required=True)


@click.group()
def services() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


@services.command()
@_directory
def cluster(directory: Path) -> None:
    """Run a Kubernetes API, and leave streamer a kubeconfig with the rights that deploy/ gives it."""
    stack = Stack(directory)
    kubeconfig = stack.directory / "streamer.kubeconfig"
    kubeconfig.unlink(missing_ok=True)
    try:
        stack.up(owned=True, kafka=False)
        for file in sorted((asset_dir("deploy") / "base").glob("*rbac.yaml")):
            for obj in yaml.safe_load_all(file.read_bytes()):
                stack.apply(obj)
        token = stack.token(NAMESPACE, "streamer", _TOKEN_SECONDS)
        control_plane.write_kubeconfig(kubeconfig, stack.layout, stack.ports["apiserver"], token)
        click.echo("The Kubernetes API is up.")
        signal.pause()
    finally:
        stack.down()


@services.command()
@_directory
@click.option("--speed", type=click.FloatRange(0, min_open=True), default=1)
def story(directory: Path, speed: float) -> None:
    """Play the story, then keep the simulated clocks running."""
    stack = Stack(directory)
    with play_story(stack, Shown(stack.api), speed, click.echo):
        click.echo("The story is over. The clocks run on, and the page has the whole timeline.")
        signal.pause()


if __name__ == "__main__":
    try:
        services()
    except StreamerError as error:
        sys.exit(f"error: {error}")
