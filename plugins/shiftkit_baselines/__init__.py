"""The methods that the papers are judged against: DANN, CORAL, MCC, MME, AaD, Tent and AdaBN."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from shiftkit import AlignmentSpec, LossSpec, PseudoLabelerSpec, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class AdversarialSpec(AlignmentSpec):
    """A discriminator learns to tell two streams apart, and the features to foil it (DANN)."""

    use: str = "adversarial"
    implementation = "shiftkit_baselines.adversarial:Adversarial"
    normalises_batches = True
    learns = True

    hidden: int = Field(1024, ge=1, description="Width of the discriminator's two hidden layers")
    ramp: float = Field(10.0, gt=0, description="γ in λ = 2 / (1 + exp(−γ·progress)) − 1")


class MinimaxEntropySpec(LossSpec):
    """The head learns to raise the entropy of predictions, and the features to lower it (MME)."""

    use: str = "minimax-entropy"
    implementation = "shiftkit_baselines.adversarial:MinimaxEntropy"


class CoralSpec(AlignmentSpec):
    """The squared difference between the covariances of two streams' features (Deep CORAL)."""

    use: str = "coral"
    implementation = "shiftkit_baselines.coral:Coral"

    unit_variance: bool = Field(
        True, description="Scale features first; on those of unit length it would all but vanish"
    )


class ClassConfusionSpec(LossSpec):
    """How much the predictions of a batch confuse one class with another (MCC)."""

    use: str = "class-confusion"
    implementation = "shiftkit_baselines.confusion:ClassConfusion"

    temperature: float = Field(2.5, gt=0, description="Divides the logits")


class NeighboursSpec(PseudoLabelerSpec):
    """Soft labels from an image's nearest neighbours, in a bank that each batch updates (AaD)."""

    use: str = "neighbours"
    implementation = "shiftkit_baselines.neighbours:Neighbours"
    fitted = True

    count: int = Field(3, ge=1, description="k, the number of neighbours")


class AgreementSpec(LossSpec):
    """Minus the dot product of each prediction with its label: AaD's attraction, over k."""

    use: str = "agreement"
    implementation = "shiftkit_baselines.neighbours:Agreement"

    def needs(self) -> set[str]:
        return {"labels"}


class DispersionSpec(LossSpec):
    """The dot products of each prediction with the others of its batch (AaD)."""

    use: str = "dispersion"
    implementation = "shiftkit_baselines.neighbours:Dispersion"


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        AdversarialSpec,
        MinimaxEntropySpec,
        CoralSpec,
        ClassConfusionSpec,
        NeighboursSpec,
        AgreementSpec,
        DispersionSpec,
    ]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
