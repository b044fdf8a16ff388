"""The settings of the PTP module."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, IPvAnyNetwork


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    namespace: str = "openshift-ptp"
    """Where the PTP operator keeps its PtpConfigs and daemon pods."""
    release: str | None = Field(default=None, pattern=r"^\d+\.\d+$")
    """The operator's release, such as "4.15". It decides file numbers until the daemon's log does."""

    logs: bool = True
    """Follow the daemons' logs."""
    metrics: bool = True
    """Poll the daemons' metrics."""
    proxy: bool = True
    """Subscribe to each node's cloud-event-proxy, where there is one and it can call back."""

    max_followed_logs: int = Field(default=50, ge=0)
    """The most logs to follow at once. Each one costs the API server CPU."""
    relock_seconds: float = Field(default=2.0, ge=0)
    """How long offsets must stay in range before FREERUN turns LOCKED. 0 behaves like the proxy."""
    expiry_seconds: float = Field(default=30.0, gt=0)
    """How long evidence that should repeat is believed without a repeat."""
    summary_seconds: float = Field(default=10.0, gt=0)
    """How often offsets are summed up and sent."""
    ignored_ports: tuple[str, ...] = ()
    """Interfaces that PortState leaves out. Shell patterns such as ens2f* work."""

    metrics_seconds: float = Field(default=5.0, gt=0)
    """How often each daemon's metrics are polled."""
    metrics_access: Literal["auto", "plain", "rbac-proxy"] = "auto"
    """Poll the daemon's own port, go through kube-rbac-proxy with our token, or use what answers."""
    metrics_port: int = Field(default=9091, gt=0, lt=65536)
    """The daemon's plain metrics port, unless its container declares one named metrics."""
    metrics_ca_file: str | None = None
    """The CA that signed kube-rbac-proxy's certificate. Unset: OpenShift's service CA, else the cluster's."""
    metrics_server_name: str | None = None
    """The name in that certificate. Unset: ptp-monitor-service.<namespace>.svc."""
    metrics_send_token_unverified: bool = False
    """Send our token to kube-rbac-proxy without checking its certificate. An impostor would get it."""

    callback_url: str | None = Field(default=None, pattern=r"^https?://[^\s/?#@]+(/[^\s?#]*)?$")
    """Where a node's cloud-event-proxy reaches this very replica, such as http://10.128.0.7:8080."""
    proxy_seconds: float = Field(default=10.0, gt=0)
    """How often each proxy's subscriptions are checked and its state is polled."""
    proxy_networks: list[IPvAnyNetwork] = Field(default_factory=list)
    """Where a proxy's calls come from, if the network rewrites its node's address."""
