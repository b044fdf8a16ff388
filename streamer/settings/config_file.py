"""The config file: YAML or JSON, however an editor saved it."""

import codecs
from pathlib import Path
from typing import Any

import yaml

from streamer.errors import StreamerError


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML lets a repeated key win in silence, which would drop half a section."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen and key.value != "<<":
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _text(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")


def read_config(path: Path) -> dict[str, Any]:
    try:
        text = _text(path.read_bytes()).rstrip("\x1a").replace("\xa0", " ")
        documents = [
            document for document in yaml.load_all(text.expandtabs(2), _Loader) if document is not None
        ]
    except OSError as error:
        raise StreamerError(f"cannot read the config file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a password.
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise StreamerError(f"{path}{where} is not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise StreamerError(f"{path} is not a YAML text file") from None
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise StreamerError(
            f"{path} must hold one mapping of settings, such as `kafka: {{bootstrap: host:9092}}`"
        )
    return {str(name): value for name, value in documents[0].items()} if documents else {}
