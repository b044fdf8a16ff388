"""A SeedImage's cloud-config as the file in its ISO. The order of keys changes nothing."""

import re

import yaml

from streamer.modules.channels.messages import InvalidSpec


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)
# Go's YAML readers take more words for numbers and booleans than PyYAML does: `1e3`, `0o644`, `y`.
# Calling those anything but a string has them quoted.
_Dumper.add_implicit_resolver("!ambiguous", re.compile(r"[-+.]*[0-9][\w.+-]*$|[yYnN]$"), None)


def render_cloud_config(config: object) -> bytes:
    if config is None or config == {}:
        return b""
    if not isinstance(config, dict):
        raise InvalidSpec("spec.cloud-config must be an object; write its keys directly, not in a string")
    # Under that first line, Elemental would read `stages` as cloud-init and ignore them.
    header = "" if config.get("stages") else "#cloud-config\n"
    return (header + yaml.dump(config, Dumper=_Dumper, sort_keys=True, width=1 << 20)).encode()
