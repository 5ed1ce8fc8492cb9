"""DAPL: domain adaptation via prompt learning (Ge et al., arXiv 2202.06687)."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from shiftkit import LossSpec, PseudoLabelerSpec, Spec, hookimpl
from shiftkit_clip import PHOTO, ClipSpec, Template, TextHeadSpec

SHIFTKIT_INTERFACE = 1


class ZeroShotSpec(PseudoLabelerSpec):
    """A frozen CLIP's answer from the classes' names alone, where it is confident."""

    use: str = "zero-shot"
    implementation = "shiftkit_dapl.teacher:ZeroShot"

    clip: ClipSpec | Literal["backbone"] = Field(
        default_factory=ClipSpec,
        description="Its own model, with the options of `clip`; or 'backbone', to share the run's",
    )
    template: Template = Field(PHOTO, description="The text of a class")
    threshold: float = Field(0.5, ge=0, description="Least probability that counts")
    temperature: float = Field(1.0, gt=0, description="Divides the logits")

    def needs(self) -> set[str]:
        return {"images"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"backbone": ClipSpec} if self.clip == "backbone" else {}


class DomainCrossEntropySpec(LossSpec):
    """Cross-entropy over every domain's texts at once, where only a row's own domain is right."""

    use: str = "domain-cross-entropy"
    implementation = "shiftkit_dapl.losses:DomainCrossEntropy"

    over: Literal["all", "labelled"] = Field("all", description="The rows that it averages over")

    def needs(self) -> set[str]:
        return {"labels"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"head": TextHeadSpec}


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [ZeroShotSpec, DomainCrossEntropySpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
