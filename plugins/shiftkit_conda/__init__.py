"""ConDA: continual unsupervised domain adaptation (Taufique, Jahan and Savakis, 2021)."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from shiftkit import LossSpec, MemorySpec, Spec, TransformSpec, hookimpl

SHIFTKIT_INTERFACE = 1


class BalancedSpec(MemorySpec):
    """Keeps the most confident images of each predicted class, in equal shares."""

    use: str = "balanced"
    implementation = "shiftkit_conda.buffer:Balanced"
    fitted = True

    size: int | None = Field(None, ge=0, description="Most images kept; by default 8 a class")
    agreement: bool = Field(True, description="Admit only predictions that match the rows' labels")

    def fit_needs(self) -> set[str]:
        return {"images", "labels"} if self.agreement else {"images"}


class MixupSpec(TransformSpec):
    """Blends each image and its label with another of the batch."""

    use: str = "mixup"
    implementation = "shiftkit_conda.mixup:Mixup"

    concentration: float = Field(1.0, gt=0, description="ρ, for a share drawn from Beta(ρ, ρ)")

    def needs(self) -> set[str]:
        return {"images", "labels"}


class EqualSharesSpec(LossSpec):
    """The divergence of the batch's mean prediction from uniform. It presumes balanced classes."""

    use: str = "equal-shares"
    implementation = "shiftkit_conda.losses:EqualShares"

    reverse: bool = Field(False, description="KL(uniform ‖ mean) in place of KL(mean ‖ uniform)")


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [BalancedSpec, MixupSpec, EqualSharesSpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
