"""SHOT: source hypothesis transfer (Liang, Hu and Feng, ICML 2020)."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from shiftkit import (
    BackboneSpec,
    HeadSpec,
    LossSpec,
    NeckSpec,
    PredictorSpec,
    PseudoLabelerSpec,
    Spec,
    hookimpl,
)

SHIFTKIT_INTERFACE = 1


class LeNetSpec(BackboneSpec):
    """SHOT's two-layer network for grey digits of 28 pixels."""

    use: str = "lenet"
    implementation = "shiftkit_shot.digit_networks:LeNet"


class DtnSpec(BackboneSpec):
    """SHOT's three-layer network for colour digits of 32 pixels."""

    use: str = "dtn"
    implementation = "shiftkit_shot.digit_networks:Dtn"


class BottleneckSpec(NeckSpec):
    """A linear layer and BatchNorm, with no activation."""

    use: str = "bottleneck"
    implementation = "shiftkit_shot.hypothesis:Bottleneck"
    normalises_batches = True

    width: int = Field(256, ge=1, description="Width of the features")
    dropout: float = Field(0.0, ge=0, lt=1, description="Dropout after BatchNorm")


class WeightNormSpec(HeadSpec):
    """A linear classifier that learns each row's direction and length apart."""

    use: str = "weight-norm"
    implementation = "shiftkit_shot.hypothesis:WeightNorm"


class DiversitySpec(LossSpec):
    """Minus the entropy of the batch's mean prediction. It presumes balanced classes."""

    use: str = "diversity"
    implementation = "shiftkit_shot.losses:Diversity"


class CentroidsSpec(PseudoLabelerSpec):
    """Labels a whole set by its nearest class centroid, starting from the head's predictions."""

    use: str = "centroids"
    implementation = "shiftkit_shot.clustering:Centroids"
    fitted = True

    rounds: int = Field(2, ge=1, description="Rounds of finding centroids and assigning to them")
    eligible_above: int | None = Field(
        None, ge=0, description="Assign only to classes that hold more images than this"
    )
    open_set: bool = Field(False, description="Leave the high-entropy cluster unlabelled")


class EntropyRejectSpec(PredictorSpec):
    """Calls an image unknown when its entropy is above a threshold that 2-means found."""

    use: str = "entropy-reject"
    implementation = "shiftkit_shot.open_set:EntropyReject"
    fitted = True

    label: str = Field("unknown", min_length=1, description="What to call a rejected image")

    def reject_label(self) -> str:
        return self.label


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        LeNetSpec,
        DtnSpec,
        BottleneckSpec,
        WeightNormSpec,
        DiversitySpec,
        CentroidsSpec,
        EntropyRejectSpec,
    ]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
