"""What timm's registry says of a model."""

from collections.abc import Mapping
from typing import Any

import timm

from shiftkit import ShiftkitError, did_you_mean
from shiftkit.parts import Preprocessing


def config_of(name: str, place: str = "model.backbone.name") -> Any:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        remedy = did_you_mean(architecture, timm.list_models())
        raise ShiftkitError(f"{place}: timm has no model '{name}'. {remedy}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError:
        tags = [each.partition(".")[2] for each in timm.list_pretrained(f"{architecture}.*")]
        raise ShiftkitError(
            f"{place}: {architecture} has no weights '{tag}'. {did_you_mean(tag, tags)}"
        ) from None


def usual_preprocessing(config: Mapping[str, Any]) -> Preprocessing:
    _, height, width = config["input_size"]
    return Preprocessing(
        size=(height, width),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        crop=min(config["crop_pct"], 1.0),
        resize="squash" if config["crop_mode"] == "squash" else "crop",
        interpolation=config["interpolation"],
    )
