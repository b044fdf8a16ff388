"""Why a broker cannot be reached. aiokafka's bootstrap gives one error for every cause."""

import asyncio
import socket
import ssl
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streamer.settings.groups import Kafka

_SECONDS = 3


async def why_unreachable(settings: Kafka, connection: dict[str, Any]) -> str | None:
    """The cause and its fix, from one more try at the first broker. None if that tells nothing."""
    arguments = dict(connection)
    host, port, _ = collect_hosts(arguments.pop("bootstrap_servers"), randomize=False)[0]
    try:
        async with asyncio.timeout(_SECONDS):
            broker = await create_conn(host, port, **arguments)
            try:
                await broker.send(MetadataRequest([]))
            finally:
                broker.close()
    except (OSError, errors.KafkaError) as error:
        return _explain(settings, error)
    return None


def _explain(settings: Kafka, error: Exception) -> str | None:
    match error:
        case socket.gaierror():
            return "the name does not resolve; check STREAMER_KAFKA_BOOTSTRAP"
        case ConnectionRefusedError():
            return "the connection is refused; start the broker, or check STREAMER_KAFKA_BOOTSTRAP"
        case ssl.SSLCertVerificationError():
            return (
                f"its certificate is not trusted ({error.verify_message}); "
                "set STREAMER_KAFKA_CA_FILE to its CA, and call it by a name that the certificate has"
            )
        case errors.SaslAuthenticationFailed():
            return (
                f"it refuses the {settings.sasl_mechanism} login of {settings.username}; "
                "check STREAMER_KAFKA_USERNAME and the password"
            )
        case errors.UnsupportedSaslMechanismError() | errors.IllegalSaslStateError():
            return f"it does not offer {settings.sasl_mechanism} there; check STREAMER_KAFKA_SASL_MECHANISM"
        case errors.KafkaConnectionError() | ssl.SSLError() | ConnectionError():
            return f"it hangs up; check whether that listener {' or '.join(_suspects(settings))}"
    return None


def _suspects(settings: Kafka) -> list[str]:
    if not settings.uses_tls:
        suspects = ["needs TLS (STREAMER_KAFKA_TLS)"]
    elif settings.cert_file:
        suspects = ["speaks TLS", "trusts our certificate (STREAMER_KAFKA_CERT_FILE)"]
    else:
        suspects = ["speaks TLS", "needs a client certificate (STREAMER_KAFKA_CERT_FILE)"]
    return suspects + ([] if settings.sasl_mechanism else ["needs a login (STREAMER_KAFKA_SASL_MECHANISM)"])
