"""APE: attract, perturb and explore (Kim and Kim, ECCV 2020)."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat

from shiftkit import (
    AlignmentSpec,
    HeadSpec,
    NeckSpec,
    PseudoLabelerSpec,
    Spec,
    TransformSpec,
    hookimpl,
)

SHIFTKIT_INTERFACE = 1


class SphereSpec(NeckSpec):
    """A linear layer, whose output is scaled to unit length."""

    use: str = "sphere"
    implementation = "shiftkit_ape.sphere:Sphere"

    width: int | None = Field(None, ge=1, description="By default, the backbone's")


class CosineSpec(HeadSpec):
    """A prototype for each class, times features of unit length, over a temperature."""

    use: str = "cosine"
    implementation = "shiftkit_ape.sphere:Cosine"

    temperature: float = Field(0.05, gt=0, description="Divides the logits")


class MmdSpec(AlignmentSpec):
    """The squared maximum mean discrepancy between features, under a sum of Gaussian kernels."""

    use: str = "mmd"
    implementation = "shiftkit_ape.attract:Mmd"

    bandwidths: list[PositiveFloat] = Field(
        [1, 2, 5, 10], min_length=1, description="σ of each kernel"
    )
    unit_length: bool = Field(True, description="Scale features to the length that those suit")


class EntropyThresholdSpec(PseudoLabelerSpec):
    """The head's own prediction, for the rows where its entropy is low."""

    use: str = "entropy-threshold"
    implementation = "shiftkit_ape.explore:EntropyThreshold"

    threshold: float = Field(0.5, gt=0, description="Rows count below this entropy, in nats")


class PerturbSpec(TransformSpec):
    """Moves each image a fixed distance along the gradient of its prediction's entropy."""

    use: str = "perturb"
    implementation = "shiftkit_ape.perturb:Perturb"

    radius: float = Field(
        25.0, gt=0, description="In normalised pixels at 3×224×224; it follows the images' size"
    )
    entropy: Literal["higher", "lower"] = Field("higher", description="Which way it moves")
    prototype_shift: float = Field(
        0.0,
        ge=0,
        description="First move the head's rows toward higher entropy, by this share of each",
    )

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"head": HeadSpec} if self.prototype_shift else {}


class ConsistencySpec(AlignmentSpec):
    """The divergence between a batch and a changed copy of it, averaged over all elements."""

    use: str = "consistency"
    implementation = "shiftkit_ape.perturb:Consistency"
    paired = True

    form: Literal["paper", "released"] = Field(
        "paper", description="Over the classes as in APE's paper, or over features as in its code"
    )


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [SphereSpec, CosineSpec, MmdSpec, EntropyThresholdSpec, PerturbSpec, ConsistencySpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
