"""The value of `agent.encoder`. It lies outside `nn` so that reading a config needs no torch."""

from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, model_validator

from rltrack.plugin.options import Options


class EncoderChoice(BaseModel):
    """An encoder's name, with its options beside it."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


def takes_encoder(config: type[Options]) -> bool:
    """A plugin may have an option `encoder` of its own, which is none of rltrack's business."""
    field = config.model_fields.get("encoder")
    return field is not None and EncoderChoice in (field.annotation, *get_args(field.annotation))
