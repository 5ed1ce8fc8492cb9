"""Image classifiers of Hugging Face transformers, from the hub or a folder."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from shiftkit import NetworkSpec, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class TransformersSpec(NetworkSpec):
    """An imported transformers image classifier."""

    use: str = "transformers"
    implementation = "shiftkit_transformers.classifier:Transformers"
    install = "shiftkit[transformers]"
    library = "transformers"

    config: str = Field(description="Its config.json")

    @classmethod
    def recognises(cls, config: Mapping[str, Any]) -> bool:
        return "model_type" in config and "architecture" not in config


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [TransformersSpec]
