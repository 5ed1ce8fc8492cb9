"""Any timm classifier as a backbone."""

from pydantic import Field

from shiftkit import BackboneSpec, RecipePath, Spec, hookimpl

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


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [TimmSpec]
