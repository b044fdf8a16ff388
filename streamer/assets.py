"""Finds `deploy/` and `schemas/`, which a wheel carries inside the package."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parent


def asset_dir(name: Literal["deploy", "schemas"]) -> Path:
    bundled = _PACKAGE / "bundled" / name
    return bundled if bundled.is_dir() else _PACKAGE.parent / name
