"""Builds each peer once, into the user's cache. Nothing here enters streamer's own environment."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from streamer.errors import StreamerError
from streamer.stack import tools

PEERS = Path(__file__).parent / "peers"


def informer():
    source = PEERS / "informer"

    def build(folder):
        if not shutil.which("go"):
            raise StreamerError("the Go peer needs go 1.24 or later on PATH; install it, or use --no-peers")
        _run("go", "build", "-buildvcs=false", "-o", folder / "informer", ".", cwd=source, CGO_ENABLED="0")

    return _cached("informer", sorted(source.iterdir()), build) / "informer"


def python():
    """An interpreter that has kopf and Quix Streams."""
    lock = PEERS / "python" / "requirements.lock"

    def build(folder):
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin" / "pip", "install", "--quiet", "--no-compile", "--no-deps", "--requirement", lock)

    return _cached("python", [lock], build) / "bin" / "python"


def kafka_streams():
    source = PEERS / "kafka_streams"
    java = tools.java_home()

    def build(folder):
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copy(source / "pom.xml", scratch)
            options = (
                tools._proxy_options(),
                tools._trust_options(Path(scratch)),
                os.getenv("MAVEN_OPTS", ""),
            )
            _run(
                tools.conda_bin(*tools.JAVA) / "mvn",
                *("--batch-mode", "--quiet", "--strict-checksums", tools._COPY_JARS),
                f"-Dmaven.repo.local={tools.cache_dir() / 'maven'}",
                f"-DoutputDirectory={folder}",
                cwd=scratch,
                JAVA_HOME=str(java),
                MAVEN_OPTS=" ".join(("-XX:TieredStopAtLevel=1", *options)),
            )
        _run(java / "bin" / "javac", "-cp", f"{folder}/*", "-d", folder, source / "Fold.java")

    folder = _cached("kafka-streams", sorted(source.iterdir()), build)
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return [
        java / "bin" / "java",
        "-XX:+UseParallelGC",
        "-Xms1g",
        quiet,
        "-cp",
        f"{folder}:{folder}/*",
        "Fold",
    ]


def _cached(name, sources, build):
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in sources)).hexdigest()[:12]
    return tools._cached(f"bench-{name}-{digest}", f"the benchmark's {name} peer", build)


def _run(*command, cwd=None, **env):
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=3600
    )
    if result.returncode:
        raise StreamerError(f"{Path(command[0]).name} failed: {(result.stdout + result.stderr)[-800:]}")
