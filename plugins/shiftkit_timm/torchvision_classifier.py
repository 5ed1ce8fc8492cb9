"""The user's checkpoints of torchvision's classifiers, many of whose names timm also has."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn
from torchvision import models

from shiftkit import ShiftkitError, did_you_mean
from shiftkit.parts import Blueprint, Network, Preprocessing, crop_share
from shiftkit_timm import TorchvisionSpec

# With ImageNet's weights, these two scale their input again. A checkpoint does not record it.
RESCALING = ("googlenet", "inception_v3")


class Torchvision(Network[TorchvisionSpec]):
    @classmethod
    def create(cls, spec: TorchvisionSpec, outputs: int, preprocessing: Preprocessing) -> nn.Module:
        options = spec.options | {"num_classes": outputs, "weights": None}
        if spec.name.startswith("vit_"):
            options.setdefault("image_size", preprocessing.size[0])
        network = models.get_model(spec.name, **options)
        if preprocessing.channels == 1:
            first = next(each for each in network.modules() if isinstance(each, nn.Conv2d))
            first.in_channels, first.weight = 1, nn.Parameter(first.weight[:, :1].clone())
        return network

    @classmethod
    def architectures(cls) -> Sequence[str]:
        return models.list_models(module=models)

    @classmethod
    def named(cls, name: str, options: Mapping[str, Any]) -> Blueprint:
        name, _, tag = name.partition(".")
        known = models.get_model_weights(name).__members__
        if tag and tag.upper() not in known:
            raise ShiftkitError(
                f"--arch: {name} has no weights '{tag}'. {did_you_mean(tag, known)}"
            )
        if name in RESCALING:
            if not tag and "transform_input" not in options:
                raise ShiftkitError(
                    f"torchvision's {name} treats its input in one of two ways. Add --arch-option "
                    "transform_input=true if yours began with ImageNet's weights, and otherwise "
                    "transform_input=false."
                )
            options = {"transform_input": True, "init_weights": False, **options}
        # The first weights have the recipe that most fine-tuning follows, such as 256 and 224.
        usual = known[tag.upper() or next(iter(known))].transforms()
        (side,), (resized,) = usual.crop_size, usual.resize_size
        preprocessing = Preprocessing(
            size=(side, side),
            mean=tuple(usual.mean),
            std=tuple(usual.std),
            crop=crop_share(side, max(side, resized)),
            interpolation=usual.interpolation.value,
        )
        return Blueprint(TorchvisionSpec(name=name, options=dict(options)), preprocessing)
