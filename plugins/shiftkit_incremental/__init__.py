"""The baselines of class- and domain-incremental learning."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from shiftkit import HeadSpec, LossSpec, MemorySpec, PromptSpec, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class ReservoirSpec(MemorySpec):
    """Keeps an even sample of all the labelled images that it has been fitted on."""

    use: str = "reservoir"
    implementation = "shiftkit_incremental.reservoir:Reservoir"
    fitted = True

    size: int = Field(1000, ge=0, description="Most images kept")

    def fit_needs(self) -> set[str]:
        return {"images", "labels"}


class ClosedFormSpec(HeadSpec):
    fitted = True

    stand_in: bool = Field(
        False, description="A linear classifier answers while it trains, so that features can learn"
    )

    def fit_needs(self) -> set[str]:
        return {"labels"}


class ClassMeansSpec(ClosedFormSpec):
    """The cosine to each class's mean feature, over all that it has been fitted on."""

    use: str = "class-means"
    implementation = "shiftkit_incremental.closed_form:ClassMeans"

    scale: float = Field(20.0, gt=0, description="From cosines to logits; it changes no label")


class RandomRidgeSpec(ClosedFormSpec):
    """RanPAC's head: ridge regression on a wide random projection of all it has been fitted on."""

    use: str = "random-ridge"
    implementation = "shiftkit_incremental.closed_form:RandomRidge"

    width: int = Field(10_000, ge=1, description="Of the projection; it stores width² doubles")
    ridge: float | None = Field(None, gt=0, description="By default, chosen anew at each fit")
    scale: float = Field(10.0, gt=0, description="From scores to logits; it changes no label")


class PromptPoolSpec(PromptSpec):
    """L2P's pool: an image takes the prompts with the nearest keys, and the head reads those."""

    use: str = "prompt-pool"
    implementation = "shiftkit_incremental.pool:PromptPool"

    size: int = Field(10, ge=1, description="Prompts in the pool")
    chosen: int = Field(4, ge=1, description="How many an image takes")
    length: int = Field(10, ge=1, description="Tokens in each")

    def needs(self) -> set[str]:
        return {"tokens"}

    def trained_by(self, name: str) -> Mapping[str, object]:
        return {"use": "pool-match", "pool": name}

    @model_validator(mode="after")
    def _has_enough(self) -> Self:
        if self.chosen > self.size:
            raise ValueError("`chosen` is more than the pool's `size`. Lower it.")
        return self


class PoolMatchSpec(LossSpec):
    """Minus the sum of the cosines between an image and the keys that it chose from a pool."""

    use: str = "pool-match"
    implementation = "shiftkit_incremental.pool:PoolMatch"

    pool: str = Field("pool", description="The prompt whose keys it trains")

    def needs(self) -> set[str]:
        return {"images"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.pool: PromptPoolSpec}


class RewoundLinearSpec(HeadSpec):
    """A linear classifier that starts each episode as it was when it was last fitted."""

    use: str = "rewound-linear"
    implementation = "shiftkit_incremental.alignment:RewoundLinear"
    fitted = True


class NormalisedCrossEntropySpec(LossSpec):
    """SLCA's cross-entropy, on logits divided by their mean length within each task."""

    use: str = "normalised-cross-entropy"
    implementation = "shiftkit_incremental.alignment:NormalisedCrossEntropy"

    temperature: float = Field(0.1, gt=0, description="Multiplies that length")

    def needs(self) -> set[str]:
        return {"labels"}


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        ReservoirSpec,
        ClassMeansSpec,
        RandomRidgeSpec,
        PromptPoolSpec,
        PoolMatchSpec,
        RewoundLinearSpec,
        NormalisedCrossEntropySpec,
    ]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
