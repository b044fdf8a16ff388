"""The settings of the CNF module."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    check_interval: float = Field(default=30.0, gt=0)
    """Seconds from the start of one round to the start of the next."""
    timeout: float | None = Field(default=None, gt=0)
    """Seconds that a pod gets to answer, login included. By default 80% of the interval, from 1 to 10."""
    modules: tuple[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$")], ...] = ()
    """The CNF's status modules to ask for, such as wan and ipsec. By default all."""
    concurrency: int = Field(default=256, ge=1)
    """The most pods to ask at once."""

    http_port: int = Field(default=80, gt=0, lt=65536)
    """The port of a pod that names no Secret."""
    https_port: int = Field(default=443, gt=0, lt=65536)
    """The port of a pod that names one."""
    cluster_domain: str = Field(default="cluster.local", pattern=r"^[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63})*$")
    """The end of the name that a pod's certificate must have."""

    max_reply_bytes: int = Field(default=8 * 2**20, ge=1024)
    """The longest reply to read."""
    max_pod_bytes: int = Field(default=64 * 1024, ge=256, le=400 * 1024)
    """The most of one pod's status to keep."""
    # The whole object passes through `events`, so it must fit in one Kafka record.
    max_bytes: int = Field(default=512 * 1024, ge=1024, le=900 * 1024)
    """The most that `status.information` may take."""

    @property
    def answer_seconds(self) -> float:
        return self.timeout or min(10.0, max(1.0, 0.8 * self.check_interval))
