"""timm's whole classifiers: the user's checkpoints, and folders and repositories in its format."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from shiftkit import ShiftkitError
from shiftkit.parts import Blueprint, Network, Preprocessing
from shiftkit_timm import TimmClassifierSpec
from shiftkit_timm.configs import config_of, usual_preprocessing


class TimmClassifier(Network[TimmClassifierSpec]):
    @classmethod
    def create(
        cls, spec: TimmClassifierSpec, outputs: int, preprocessing: Preprocessing
    ) -> nn.Module:
        config, options = config_of(spec.name), dict(spec.options)
        if config.fixed_input_size and preprocessing.size != tuple(config.input_size[1:]):
            options.setdefault("img_size", preprocessing.size)
        options |= {"num_classes": outputs, "in_chans": preprocessing.channels}
        return timm.create_model(spec.name, **options)

    @classmethod
    def architectures(cls) -> Sequence[str]:
        return timm.list_models()

    @classmethod
    def named(cls, name: str, options: Mapping[str, Any]) -> Blueprint:
        config = config_of(name, "--arch").to_dict()
        return Blueprint(_spec(name, options), _preprocessing(config))

    @classmethod
    def published(cls, place: str, config: Mapping[str, Any]) -> Blueprint:
        scheme = "local-dir" if os.path.isdir(place) else "hf-hub"
        try:
            network = timm.create_model(f"{scheme}:{place}", pretrained=True)
        except Exception as error:  # the hub client, its transport and the loaders share no base
            reason = str(error).strip().partition("\n")[0][:200]
            raise ShiftkitError(
                f"timm did not load {place} ({reason}). Check its files, or the network."
            ) from error
        if not network.num_classes:
            raise ShiftkitError(f"{place} gives features, not classes. Give a trained classifier.")
        return Blueprint(
            _spec(config["architecture"], config.get("model_args") or {}),
            cls.preprocessing_of(network),
            network.state_dict(),
            network.num_classes,
            _class_names(network),
        )

    @classmethod
    def preprocessing_of(cls, module: nn.Module) -> Preprocessing | None:
        config = getattr(module, "pretrained_cfg", None)
        return _preprocessing(config) if config else None


def _spec(name: str, options: Mapping[str, Any]) -> TimmClassifierSpec:
    kept = {key: value for key, value in options.items() if value is not None}
    return TimmClassifierSpec(name=name, options=kept)


def _preprocessing(config: Mapping[str, Any]) -> Preprocessing | None:
    """None for the few that pad their images, which `Preprocessing` cannot say."""
    pads = config["crop_mode"] == "border" or config["crop_pct"] > 1
    return None if pads else usual_preprocessing(config)


def _class_names(network: Any) -> list[str] | None:
    config = network.pretrained_cfg
    if names := config.get("label_names"):
        return [str(name) for name in (names.values() if isinstance(names, dict) else names)]
    subset = infer_imagenet_subset(network)
    if subset and any(
        each in config.get("tag", "") for each in ("in1k", "in12k", "in21k", "in22k")
    ):
        imagenet = ImageNetInfo(subset)
        return [imagenet.index_to_description(n) for n in range(network.num_classes)]
    return None
