"""CLIP through open_clip: a backbone, a head made of class names, and learned text contexts."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from shiftkit import BackboneSpec, HeadSpec, RecipePath, Spec, TextPromptSpec, hookimpl

SHIFTKIT_INTERFACE = 1


def _names_the_class(template: str) -> str:
    if "{class}" not in template:
        raise ValueError("it needs {class}, where each class's name goes.")
    return template


Template = Annotated[str, AfterValidator(_names_the_class)]
PHOTO = "a photo of a {class}."


class ClipSpec(BackboneSpec):
    """An open_clip model. Its features are the image tower's, projected to meet the text's."""

    use: str = "clip"
    implementation = "shiftkit_clip.backbone:Clip"

    name: str = Field(
        "ViT-B-16.openai", description="open_clip's MODEL.TAG, or the hub id of those weights"
    )
    pretrained: bool = Field(True, description="Start from its weights rather than at random")
    weights: RecipePath | None = Field(
        None, description="A safetensors file of those weights, to read instead of downloading"
    )
    config: dict[str, Any] = Field(
        {}, description="Entries of open_clip's model config to replace, for weights of your own"
    )
    size: int | None = Field(
        None, ge=1, description="Scale the run's images to this side, for this model alone"
    )

    def gives(self) -> set[str]:
        return {"tokens", "prefixes", "text"}


class TextContextSpec(TextPromptSpec):
    """Learned word embeddings before each class's name: shared ones, then its domain's own."""

    use: str = "text-context"
    implementation = "shiftkit_clip.context:TextContext"

    shared: int = Field(16, ge=0, description="How many all domains share")
    per_class: bool = Field(False, description="Give each class its own copy of those")
    own: int = Field(0, ge=0, description="How many each domain has to itself")
    template: Template = Field("{class}.", description="The words after them")
    domain_names: list[str] = Field(
        [], description="What {domain} stands for in the template: the sources, then the targets"
    )

    def per_domain(self) -> bool:
        return bool(self.own or self.domain_names)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (self.shared or self.own):
            raise ValueError("it has nothing to learn. Raise `shared` or `own`.")
        if bool(self.domain_names) != ("{domain}" in self.template):
            raise ValueError("`domain_names` and {domain} in the template go together. Give both.")
        return self


class TextHeadSpec(HeadSpec):
    """The scaled cosine between an image and a text for each class. It has no weights."""

    use: str = "text"
    implementation = "shiftkit_clip.head:TextHead"

    template: Template = Field(PHOTO, description="The text, if there is no prompt")
    prompt: str | None = Field(None, description="A text prompt that makes the texts instead")

    def needs(self) -> set[str]:
        return {"text"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.prompt: TextPromptSpec} if self.prompt else {}


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [ClipSpec, TextContextSpec, TextHeadSpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
