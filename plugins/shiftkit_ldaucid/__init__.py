"""LDAuCID: lifelong adaptation by a consolidated internal distribution (Rostami, NeurIPS 2021)."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from shiftkit import AlignmentSpec, HeadSpec, MemorySpec, NeckSpec, SamplerSpec, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class MlpSpec(NeckSpec):
    """Linear layers with ReLU, ending by default in as many features as there are classes."""

    use: str = "mlp"
    implementation = "shiftkit_ldaucid.mlp:Mlp"

    hidden: list[PositiveInt] = Field([1000, 500], description="Widths of the hidden layers")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout after each of those")
    width: int | None = Field(None, ge=1, description="Of the features; by default the classes'")
    final_relu: bool = Field(True, description="Rectify the features too")


class GmmSpec(SamplerSpec):
    """A Gaussian for each class, fitted to features. It draws features, or denoises them."""

    use: str = "gmm"
    implementation = "shiftkit_ldaucid.gmm:Gmm"
    fitted = True
    moves = True

    shares: Literal["equal", "observed"] = Field("equal", description="How often each is drawn")
    ridge: float = Field(1e-6, ge=0, description="Added to every variance")
    fade: float = Field(
        0.0, ge=0, le=1, description="Shrinks the means of fit j of t by fade · (1 − j/t)"
    )
    correct_only: bool = Field(False, description="Fit only rows that the head agrees on")
    confidence: float | None = Field(
        None, gt=0, lt=1, description="Let the head label the draws, and keep those above this"
    )
    noise: float = Field(
        1.0, gt=0, description="What it removes from features that it moves, in class deviations"
    )

    def fit_needs(self) -> set[str]:
        return {"labels"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"head": HeadSpec} if self.confidence else {}


class SlicedWassersteinSpec(AlignmentSpec):
    """The squared Wasserstein distance between features, averaged over random directions."""

    use: str = "sliced-wasserstein"
    implementation = "shiftkit_ldaucid.wasserstein:SlicedWasserstein"

    directions: int = Field(100, ge=1, description="How many are drawn at each step")


class NearestToMeanSpec(MemorySpec):
    """Keeps the images nearest to their class's mean feature, in equal shares for each episode."""

    use: str = "nearest-to-mean"
    implementation = "shiftkit_ldaucid.exemplars:NearestToMean"
    fitted = True

    size: int | None = Field(None, ge=0, description="Most images kept; by default 30 a class")

    def fit_needs(self) -> set[str]:
        return {"images", "labels"}


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [MlpSpec, GmmSpec, SlicedWassersteinSpec, NearestToMeanSpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
