"""EBTSA: energy-based test sample adaptation (Xiao, Zhen, Liao and Snoek, ICLR 2023)."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from shiftkit import (
    AlignmentSpec,
    HeadSpec,
    LossSpec,
    MemorySpec,
    PredictorSpec,
    SamplerSpec,
    Spec,
    hookimpl,
)

SHIFTKIT_INTERFACE = 1


class PrototypeSpec(HeadSpec):
    """Class weights that a latent network makes from each domain's mean features."""

    use: str = "prototype"
    implementation = "shiftkit_ebtsa.prototypes:Prototype"
    fitted = True

    per_class: int = Field(10, ge=1, description="Images of each class and domain in a prototype")
    latents: Literal["mean", "sampled"] = Field(
        "mean", description="Predict by the latents' means, or average over draws of them"
    )
    draws: int = Field(10, ge=1, description="Draws of the weights, in training or if 'sampled'")

    def fit_needs(self) -> set[str]:
        return {"labels"}


class PrototypeLossSpec(LossSpec):
    """Cross-entropy under weights drawn from the batch's own prototypes, and the latents' KL."""

    use: str = "prototype-loss"
    implementation = "shiftkit_ebtsa.losses:PrototypeLoss"

    kl: float = Field(0.1, ge=0, description="Weight of the divergence")

    def needs(self) -> set[str]:
        return {"labels"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"head": PrototypeSpec}


class LangevinSpec(SamplerSpec):
    """An energy over features for each source, and a Langevin chain that descends it."""

    use: str = "langevin"
    implementation = "shiftkit_ebtsa.langevin:Langevin"
    draws = False
    moves = True
    learns = True

    chain: Literal["clamped", "sgld"] = Field(
        "clamped", description="The authors' clamped descent with rejection, or true SGLD"
    )
    steps: int = Field(20, ge=1, description="K, the length of a chain")
    step_size: float = Field(50.0, gt=0, description="η; it depends on the scale of the features")
    clamp: float = Field(0.01, gt=0, description="'clamped': the bound on each slope")
    noise: float = Field(0.001, ge=0, description="'clamped': the deviation added at each step")
    temperature: float = Field(1e-6, gt=0, description="'sgld': it samples exp(−E / temperature)")
    latent: bool = Field(True, description="Condition the energy on the prototype head's latents")
    dropout: float = Field(0.2, ge=0, lt=1, description="In the energy, while it trains")

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"head": PrototypeSpec if self.latent else HeadSpec}


class FeatureQueueSpec(MemorySpec):
    """The latest features of each class and domain, first in, first out."""

    use: str = "feature-queue"
    implementation = "shiftkit_ebtsa.queue:FeatureQueue"

    per_class: int = Field(500, ge=1, description="Features kept for each class and domain")

    def fit_needs(self) -> set[str]:
        return {"labels"}

    def gives(self) -> set[str]:
        return {"features", "labels"}


class EnergySpec(AlignmentSpec):
    """Trains the first stream's energy to draw the second's features in and keep their classes."""

    use: str = "energy"
    implementation = "shiftkit_ebtsa.losses:EnergyLoss"

    sampler: str = Field("langevin", description="The part that holds the energies")
    queue: str | None = Field(None, description="A feature queue, to continue earlier chains from")
    replay: float = Field(0.5, ge=0, le=1, description="Share of chains that start from the queue")

    def needs(self) -> set[str]:
        return {"labels"}

    def reads(self) -> Mapping[str, type[Spec]]:
        queue = {self.queue: FeatureQueueSpec} if self.queue else {}
        return {self.sampler: LangevinSpec, **queue}

    def brings(self) -> Mapping[str, Mapping[str, object]]:
        queue = {self.queue: {"use": "feature-queue"}} if self.queue else {}
        return {self.sampler: {"use": "langevin", "latent": False}, **queue}


class RefineSpec(PredictorSpec):
    """Moves an image's features toward each source in turn, and averages the predictions."""

    use: str = "refine"
    implementation = "shiftkit_ebtsa.refine:Refine"

    sampler: str = Field("langevin", description="The part that moves them")

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.sampler: SamplerSpec}

    def objection_to(self, other: Spec) -> str | None:
        if isinstance(other, SamplerSpec) and other.moves and "features" in other.gives():
            return None
        return f"'{other.use}' moves no features for it to classify. Choose a sampler that does."


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        PrototypeSpec,
        PrototypeLossSpec,
        LangevinSpec,
        FeatureQueueSpec,
        EnergySpec,
        RefineSpec,
    ]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
