"""Any timm model as a backbone, and the user's own classifiers of timm and torchvision."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from shiftkit import BackboneSpec, NetworkSpec, RecipePath, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class TimmSpec(BackboneSpec):
    """A timm model without its classifier, with the preprocessing of its weights."""

    use: str = "timm"
    implementation = "shiftkit_timm.backbone:Timm"
    takes_any_name = True

    name: str = Field(description="The model, best with its weights' tag: resnet50.tv_in1k")
    pretrained: bool = Field(True, description="Start from its weights rather than at random")
    weights: RecipePath | None = Field(
        None, description="A safetensors file of those weights, to read instead of downloading"
    )
    size: int | None = Field(
        None, ge=1, description="Scale the run's images to this side, for this model alone"
    )

    def gives(self) -> set[str]:
        return {"tokens", "prefixes"}


class ArchitectureSpec(NetworkSpec):
    has_architectures = True

    name: str = Field(description="The architecture")
    options: dict[str, Any] = Field({}, description="Keyword arguments that it is built with")


class TimmClassifierSpec(ArchitectureSpec):
    """An imported timm classifier."""

    use: str = "timm-classifier"
    implementation = "shiftkit_timm.classifier:TimmClassifier"
    library = "timm"

    @classmethod
    def recognises(cls, config: Mapping[str, Any]) -> bool:
        return "architecture" in config


class TorchvisionSpec(ArchitectureSpec):
    """An imported torchvision classifier."""

    use: str = "torchvision"
    implementation = "shiftkit_timm.torchvision_classifier:Torchvision"
    library = "torchvision"


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [TimmSpec, TimmClassifierSpec, TorchvisionSpec]
