"""Parts that belong to no one paper."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, NonNegativeInt, field_validator

from shiftkit import (
    DatasetSpec,
    HeadSpec,
    LossSpec,
    NetworkSpec,
    PromptSpec,
    PseudoLabelerSpec,
    RecipePath,
    Spec,
    TransformSpec,
    hookimpl,
)

SHIFTKIT_INTERFACE = 1


class ModuleSpec(NetworkSpec):
    """A classifier that was given in Python, as an `nn.Module`."""

    use: str = "module"
    implementation = "shiftkit_basics.module:Module"
    library = "torch"


class LinearSpec(HeadSpec):
    """A linear classifier."""

    use: str = "linear"
    implementation = "shiftkit_basics.heads:Linear"

    zero: bool = Field(False, description="Start at zero rather than at random")


class LearnedPromptSpec(PromptSpec):
    """Rows that a transformer attends to, as input tokens or as key and value prefixes."""

    use: str = "learned-prompt"
    implementation = "shiftkit_basics.prompts:LearnedPrompt"

    form: Literal["tokens", "prefixes"] = Field("tokens", description="How they enter a block")
    blocks: list[NonNegativeInt] = Field([0], min_length=1, description="Where, counting from 0")
    length: int = Field(10, ge=1, description="Tokens at each block, or keys and as many values")
    shared: bool = Field(False, description="One for all, rather than one for each domain or task")
    inherit: bool = Field(False, description="Start each domain's as a copy of the last one's")
    initial_range: tuple[float, float] | None = Field(
        None, description="Of the uniform start; by default within 1 / √width of 0"
    )

    def needs(self) -> set[str]:
        return {self.form}

    def per_domain(self) -> bool:
        return not self.shared

    @field_validator("blocks")
    @classmethod
    def _distinct(cls, blocks: list[int]) -> list[int]:
        return sorted(set(blocks))


class CrossEntropySpec(LossSpec):
    """Cross-entropy against a stream's labels or pseudo-labels, hard or soft."""

    use: str = "cross-entropy"
    implementation = "shiftkit_basics.losses:CrossEntropy"

    smoothing: float = Field(0.0, ge=0, lt=1, description="Share spread evenly over the classes")

    def needs(self) -> set[str]:
        return {"labels"}


class MaskedCrossEntropySpec(LossSpec):
    """Cross-entropy among the current task's classes only. A replayed row sees all of them."""

    use: str = "masked-cross-entropy"
    implementation = "shiftkit_basics.losses:MaskedCrossEntropy"
    least_classes = 2

    def needs(self) -> set[str]:
        return {"labels"}


class EntropySpec(LossSpec):
    """The mean entropy of each prediction. Minimising it makes predictions confident."""

    use: str = "entropy"
    implementation = "shiftkit_basics.losses:Entropy"

    labelled_only: bool = Field(False, description="Weigh rows as the stream's labels do")

    def needs(self) -> set[str]:
        return {"labels"} if self.labelled_only else set()


class ArgmaxSpec(PseudoLabelerSpec):
    """The head's own prediction, for every row."""

    use: str = "argmax"
    implementation = "shiftkit_basics.labelers:Argmax"


class SecondOpinionSpec(PseudoLabelerSpec):
    """One labeler's labels, corrected by another's."""

    use: str = "second-opinion"
    implementation = "shiftkit_basics.labelers:SecondOpinion"
    fitted = True

    first: str = Field("predictions", description="The labeler whose labels stand by default")
    second: str = Field("clip", description="The labeler that corrects it; only a fit asks this")
    trust: float = Field(1.0, gt=0, le=1, description="The second's share where both have a label")

    def reads(self) -> Mapping[str, type[Spec]]:
        return dict.fromkeys((self.first, self.second), PseudoLabelerSpec)

    def brings(self) -> Mapping[str, Mapping[str, object]]:
        usual = {"predictions": {"use": "argmax"}, "clip": {"use": "zero-shot"}}
        return {name: table for name, table in usual.items() if name in self.reads()}


class CropFlipSpec(TransformSpec):
    """A random crop to the backbone's size, and a random mirror."""

    use: str = "crop-flip"
    implementation = "shiftkit_basics.augment:CropFlip"

    flip: bool = Field(True, description="Mirror half of the images, left to right")


class ShiftRotateSpec(TransformSpec):
    """A random shift by whole pixels, then a random rotation and zoom, on black."""

    use: str = "shift-rotate"
    implementation = "shiftkit_basics.augment:ShiftRotate"

    shift: float = Field(1 / 7, ge=0, le=0.5, description="Largest shift, as a share of the side")
    degrees: float = Field(10.0, ge=0, le=180, description="Largest rotation either way")
    zoom: float = Field(0.0, ge=0, lt=1, description="Largest change of scale either way")


class ResizedCropSpec(TransformSpec):
    """A window of random area and proportions, resized to the backbone's size."""

    use: str = "resized-crop"
    implementation = "shiftkit_basics.augment:ResizedCrop"

    least_area: float = Field(0.8, gt=0, le=1, description="As a share of the image")
    stretch: float = Field(4 / 3, ge=1, description="Largest change of proportions either way")


class ColourJitterSpec(TransformSpec):
    """A random change of brightness, contrast and saturation, in that order."""

    use: str = "colour-jitter"
    implementation = "shiftkit_basics.augment:ColourJitter"

    strength: float = Field(0.4, ge=0, le=1, description="Each factor lies within this of 1")


class PrintedDigitsSpec(DatasetSpec):
    """Digits rendered from matplotlib's fonts, white on black."""

    use: str = "printed-digits"
    implementation = "shiftkit_basics.digits:PrintedDigits"

    per_class: int = Field(200, ge=1, description="Images of each digit")


class HandwrittenDigitsSpec(DatasetSpec):
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, 1998), white on black."""

    use: str = "handwritten-digits"
    implementation = "shiftkit_basics.digits:HandwrittenDigits"


class RotatedDigitsSpec(DatasetSpec):
    """Digits turned anticlockwise by one angle, on black. Each angle is a domain."""

    use: str = "rotated-digits"
    implementation = "shiftkit_basics.digits:RotatedDigits"

    degrees: float = Field(0.0, ge=-360, le=360, description="The angle")
    images: RecipePath | None = Field(
        None, description="A folder or list to turn, in place of the handwritten digits"
    )
    split: Literal["all", "train", "test"] = Field(
        "all", description="'test' is a quarter of the images, the same at every angle"
    )

    def title(self) -> str:
        return f"digits at {self.degrees:g} degrees"


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [
        ModuleSpec,
        LinearSpec,
        LearnedPromptSpec,
        CrossEntropySpec,
        MaskedCrossEntropySpec,
        EntropySpec,
        ArgmaxSpec,
        SecondOpinionSpec,
        CropFlipSpec,
        ShiftRotateSpec,
        ResizedCropSpec,
        ColourJitterSpec,
        PrintedDigitsSpec,
        HandwrittenDigitsSpec,
        RotatedDigitsSpec,
    ]
