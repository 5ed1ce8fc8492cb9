"""The default recipe: it gains where it can, and otherwise leaves the model alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field

from shiftkit import (
    GuardSpec,
    LossSpec,
    PredictorSpec,
    PseudoLabelerSpec,
    Spec,
    TransformSpec,
    hookimpl,
)

SHIFTKIT_INTERFACE = 1


class NeighbourVoteSpec(PseudoLabelerSpec):
    """Labels spread between mutual neighbours. Each class keeps its surest images."""

    use: str = "neighbour-vote"
    implementation = "shiftkit_safe.votes:NeighbourVote"
    fitted = True

    hops: int = Field(4, ge=0, description="How many times the probabilities are averaged")
    anchors: int = Field(5, ge=0, description="Images of each class that keep their first label")
    shares: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = Field(
        {}, description="Each class's share, by name. Those not named split what is left of 1"
    )


class AdjustedCrossEntropySpec(LossSpec):
    """Cross-entropy with the log of each label's count added to the logits."""

    use: str = "adjusted-cross-entropy"
    implementation = "shiftkit_safe.losses:AdjustedCrossEntropy"

    votes: str = Field("votes", description="The labeler whose labels are counted")
    strength: float = Field(0.5, ge=0, description="Multiplies the log counts")

    def needs(self) -> set[str]:
        return {"labels"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.votes: NeighbourVoteSpec}


class InFrameSpec(TransformSpec):
    """A random shrink, turn and shift that keeps the whole image in the frame, and its colours."""

    use: str = "in-frame"
    implementation = "shiftkit_safe.augment:InFrame"

    shrink: float = Field(0.25, ge=0, lt=1, description="Largest share that either side loses")
    degrees: float = Field(12.0, ge=0, le=45, description="Largest rotation either way")
    untouched: float = Field(0.25, ge=0, le=1, description="Share of images left as they are")


class NeighbourGuardSpec(GuardSpec):
    """Keeps a stage only if clearly fewer look-alike images end up in different classes."""

    use: str = "neighbour-guard"
    implementation = "shiftkit_safe.guard:NeighbourGuard"
    fitted = True

    least_images: int = Field(100, ge=0, description="Skip the stage if there are fewer")
    most_split: float = Field(
        0.35, ge=0, le=1, description="Skip it if the first model splits more of the pairs"
    )
    least_fall: float = Field(
        0.3, ge=0, le=1, description="Share by which the split pairs must fall from the first model"
    )
    least_evenness: float = Field(
        0.0, ge=0, le=1, description="Skip the stage if the predicted classes are less even"
    )


class TemperedSpec(PredictorSpec):
    """A softmax whose temperature lets confidence rise only as far as neighbours bear out."""

    use: str = "tempered"
    implementation = "shiftkit_safe.temperature:Tempered"
    fitted = True


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        NeighbourVoteSpec,
        AdjustedCrossEntropySpec,
        InFrameSpec,
        NeighbourGuardSpec,
        TemperedSpec,
    ]


@hookimpl
def shiftkit_recipes() -> list[Path]:
    return sorted(Path(__file__).with_name("recipes").glob("*.toml"))
