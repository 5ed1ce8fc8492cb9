"""The parts' options. Nothing here imports torch or diffusers."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, TypeAdapter, model_validator

from shiftkit import LossSpec, MemorySpec, RecipePath, SamplerSpec, Spec, TransformSpec

EXTRA = "shiftkit[t2i]"
NORM_GROUPS = 8
# What a swap brings: a generator that needs no stage to train it.
PUBLISHED: dict[str, dict[str, object]] = {
    "denoiser": {"use": "stable-diffusion"},
    "condition": {"use": "canny"},
    "adapter": {"use": "t2i-adapter", "weights": "TencentARC/t2iadapter_canny_sd15v2"},
}


def _folder_or_hub_id(name: object) -> object:
    path = TypeAdapter(RecipePath).validate_python(name)
    return path if os.path.exists(path) or not isinstance(name, str) else name


FolderOrHubId = Annotated[str, BeforeValidator(_folder_or_hub_id)]


class DiffusionSpec(SamplerSpec):
    """What the denoising loss can train: a denoiser, or an adapter of one."""

    install = EXTRA


class DenoiserSpec(DiffusionSpec):
    size: PositiveInt | None = Field(None, description="Its images' side; by default the run's")

    def gives(self) -> set[str]:
        return {"images"}


class StableDiffusionSpec(DenoiserSpec):
    """A frozen Stable Diffusion 1 or 2 pipeline, in diffusers' format."""

    use: str = "stable-diffusion"
    implementation = "shiftkit_t2i.stable_diffusion:StableDiffusion"

    weights: FolderOrHubId = Field(
        "stable-diffusion-v1-5/stable-diffusion-v1-5", description="A hub id or a folder"
    )
    prompt: str = Field("{}", description="Each row's prompt, with {} for its caption")
    negative_prompt: str = Field("", description="What sampling is guided away from")
    guidance: float = Field(7.5, ge=1, description="Scale of classifier-free guidance; 1 is none")
    steps: int = Field(50, ge=1, description="DDIM steps in sampling")
    batch_size: PositiveInt = Field(4, description="Images sampled at a time")
    cache_gb: float = Field(8, ge=0, description="Memory for latents, and as much for texts")


class SmallDenoiserSpec(DenoiserSpec):
    """A small UNet over pixels, which the run trains. A token tells it each row's domain."""

    use: str = "small-denoiser"
    implementation = "shiftkit_t2i.small_denoiser:SmallDenoiser"
    learns = True

    widths: list[Annotated[int, Field(ge=1, multiple_of=NORM_GROUPS)]] = Field(
        [32, 64], min_length=2, description="Channels at each level, which halves the side"
    )
    patch: PositiveInt = Field(2, description="Side of the squares that are folded into channels")
    steps: int = Field(10, ge=1, description="DDIM steps in sampling")
    batch_size: PositiveInt = Field(64, description="Images sampled at a time")


class ConditionSpec(TransformSpec):
    """Makes the map that an adapter is steered by."""

    def map_channels(self) -> int:
        return 1


class CannySpec(ConditionSpec):
    """Canny's edges, white on black, as OpenCV finds them."""

    use: str = "canny"
    implementation = "shiftkit_t2i.conditions:Canny"

    low: float = Field(100, ge=0, description="Least gradient that continues an edge")
    high: float = Field(200, ge=0, description="Least gradient that starts one")
    cache_gb: float = Field(2, ge=0, description="Memory for the edges already found")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError("`low` is above `high`. Swap them.")
        return self


class SketchSpec(ConditionSpec):
    """Thick white strokes on black, wherever brightness changes sharply in either direction."""

    use: str = "sketch"
    implementation = "shiftkit_t2i.conditions:Sketch"

    threshold: float = Field(0.25, gt=0, lt=1, description="Least step, where black to white is 1")


class PaletteSpec(ConditionSpec):
    """The image as a mosaic of its mean colours."""

    use: str = "palette"
    implementation = "shiftkit_t2i.conditions:Palette"

    cells: PositiveInt = Field(8, description="How many there are along the shorter side")

    def map_channels(self) -> int:
        return 3


class SuppliedMapSpec(ConditionSpec):
    """A map that comes with each image, such as depth, pose or segmentation."""

    use: str = "supplied-map"
    implementation = "shiftkit_t2i.conditions:SuppliedMap"

    name: str | None = Field(None, description="Which of `data.maps`, if there are several")
    grey: bool = Field(False, description="Read it as one channel rather than three")

    def map_channels(self) -> int:
        return 1 if self.grey else 3


class AdapterSpec(DiffusionSpec):
    """Steers a denoiser by a condition map. A stream through it is redrawn from its own maps."""

    use: str = "t2i-adapter"
    implementation = "shiftkit_t2i.adapter:Adapter"
    learns = True
    draws = False
    moves = True

    denoiser: str = Field("denoiser", description="The part that it steers")
    condition: str = Field("condition", description="The part that makes its maps")
    weights: FolderOrHubId | None = Field(None, description="A published adapter to start from")
    blocks: PositiveInt = Field(2, description="Residual blocks at each level of a new one")
    strength: float = Field(1.0, ge=0, description="w, which multiplies its features in sampling")
    until: float = Field(1.0, ge=0, le=1, description="τ, the share of sampling that it steers")

    def needs(self) -> set[str]:
        return {"images"}

    def gives(self) -> set[str]:
        return {"images"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.denoiser: DenoiserSpec, self.condition: ConditionSpec}

    def brings(self) -> Mapping[str, Mapping[str, object]]:
        return {name: table for name, table in PUBLISHED.items() if name in self.reads()}


class DenoisingSpec(LossSpec):
    """The squared error of a denoiser's prediction, with or without an adapter."""

    use: str = "denoising"
    implementation = "shiftkit_t2i.loss:Denoising"
    install = EXTRA

    of: str = Field("adapter", description="The adapter, or the denoiser alone")
    timesteps: Literal["cubic", "uniform"] = Field(
        "cubic", description="How they are drawn; cubic favours the noisy ones"
    )

    def needs(self) -> set[str]:
        return {"images"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.of: DiffusionSpec}


class RenderedSpec(MemorySpec):
    """Labelled images as an adapter redraws them. They are sampled when it is fitted, and kept."""

    use: str = "rendered"
    implementation = "shiftkit_t2i.rendered:Rendered"
    fitted = True

    by: str = Field("adapter", description="The adapter that draws them")
    size: PositiveInt = Field(4000, description="How many; rows are used again if there are fewer")
    least_fidelity: float = Field(
        0.05, ge=-1, le=1, description="Keep none if their maps correlate less with those asked for"
    )

    def fit_needs(self) -> set[str]:
        return {"images", "labels"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {self.by: AdapterSpec}

    def brings(self) -> Mapping[str, Mapping[str, object]]:
        return PUBLISHED if self.by in PUBLISHED else {}
