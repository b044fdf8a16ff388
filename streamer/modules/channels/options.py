"""The settings group `channels`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from streamer import __version__


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    # Empty for all of them.
    namespaces: list[str] = []
    image: str = Field(f"streamer:{__version__}", pattern=r"^\S+$")
    image_pull_secrets: list[str] = []
    # `auto` leaves it to the image or to the cluster, as OpenShift requires.
    run_as_user: Annotated[int, Field(gt=0)] | Literal["auto"] = 65532
    # For the containers that download, such as HTTPS_PROXY.
    download_env: dict[str, str] = {}
    retry_seconds: float = Field(4, gt=0, allow_inf_nan=False)
    sync_timeout_seconds: float = Field(900, gt=0, allow_inf_nan=False)
