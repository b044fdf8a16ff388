"""The settings of the volumes module."""

from pydantic import BaseModel, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    history: int = Field(default=10, ge=0, le=100)
    """How many past phases a volume's ConditionReport keeps."""
