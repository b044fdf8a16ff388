"""Where the API server is, and how to log in to it."""

import os
import ssl
import sys
import tempfile
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct

from streamer.errors import StreamerError

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Credentials(Struct, frozen=True):
    server: str
    authorization: str | None = None
    # Read again every minute, since the kubelet rotates it.
    token_file: str | None = None
    ca: str | None = None
    certificate: str | None = None
    verify: bool = True
    server_name: str | None = None
    proxy: str | None = None

    def __repr__(self) -> str:
        return f"Credentials({self.server})"

    def tls(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cadata=self.ca)
            if self.certificate:
                with tempfile.NamedTemporaryFile("w") as file:
                    file.write(self.certificate)
                    file.flush()
                    context.load_cert_chain(file.name)
        except ssl.SSLError as error:
            raise StreamerError(f"a certificate in the kubeconfig cannot be used: {error}") from None
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


async def from_configuration(configuration: Any, token_file: str | None = None) -> Credentials:
    """From kubernetes-asyncio's `Configuration`."""
    pair = [Path(path).read_text() for path in (configuration.cert_file, configuration.key_file) if path]
    login = (await configuration.auth_settings()).get("BearerToken", {})
    return Credentials(
        server=configuration.host.rstrip("/"),
        authorization=login.get("value"),
        token_file=token_file,
        ca=Path(configuration.ssl_ca_cert).read_text() if configuration.ssl_ca_cert else None,
        certificate="\n".join(pair) or None,
        verify=configuration.verify_ssl,
        server_name=configuration.tls_server_name,
        proxy=configuration.proxy,
    )


@cache
def _config_package() -> Any:
    """kubernetes-asyncio's kubeconfig reader, without the generated models.

    Its packages import all of those, which takes a second and 38 MB. So the reader is imported under
    empty stand-ins for them, which are then taken away again, and a later import is a normal one.
    """
    name = "kubernetes_asyncio"
    spec = None if name in sys.modules else find_spec(name)
    if spec is None or spec.origin is None:
        return import_module(f"{name}.config")
    folder = Path(spec.origin).parent
    top, client = ModuleType(name), ModuleType(f"{name}.client")
    top.__path__, client.__path__ = [str(folder)], [str(folder / "client")]
    sys.modules.update({name: top, client.__name__: client})
    try:
        vars(client).update(
            ApiClient=None, Configuration=import_module(f"{name}.client.configuration").Configuration
        )
        return import_module(f"{name}.config")
    finally:
        for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
            del sys.modules[loaded]


async def _from_kubeconfig(path: str, context: str | None) -> Credentials:
    config = _config_package()
    configuration = config.kube_config.Configuration()
    try:
        loader = await config.load_kube_config(path, context, configuration, persist_config=False)
        user = loader._user
        token_file = user.safe_get("tokenFile") if user and "token" not in user else None
        if token_file:
            token_file = str(Path(user.path).parent / token_file)
        return await from_configuration(configuration, token_file)
    except Exception as error:
        # A parser's text quotes the file, which holds credentials.
        cause = error if isinstance(error, config.ConfigException | OSError) else type(error).__name__
        raise StreamerError(f"cannot use the kubeconfig {path}: {cause}") from None


async def load_credentials(kubeconfig: str | None, context: str | None) -> Credentials:
    """As kubectl chooses: the given file, KUBECONFIG, ~/.kube/config, then the pod's own account."""
    home = Path.home() / ".kube" / "config"
    path = kubeconfig or os.environ.get("KUBECONFIG") or (str(home) if home.exists() else None)
    if path:
        if not any(Path(one).expanduser().is_file() for one in path.split(os.pathsep)):
            raise StreamerError(f"the kubeconfig {path} does not exist; set KUBECONFIG to one that does")
        return await _from_kubeconfig(path, context)
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host or not (_ACCOUNT / "token").exists():
        raise StreamerError("no cluster to talk to; set KUBECONFIG, or run in a pod with a service account")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Credentials(server, token_file=str(_ACCOUNT / "token"), ca=(_ACCOUNT / "ca.crt").read_text())
