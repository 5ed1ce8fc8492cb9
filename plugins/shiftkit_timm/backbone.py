import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from torch import Tensor, nn

from shiftkit import ShiftkitError
from shiftkit.parts import Backbone, Preprocessing, Pretrained, Prompting, Setup, set_linear
from shiftkit_basics.transformer import prompted_pass
from shiftkit_timm import TimmSpec, vit
from shiftkit_timm.configs import config_of, usual_preprocessing


class Timm(Backbone[TimmSpec]):
    def __init__(self, spec: TimmSpec, setup: Setup) -> None:
        super().__init__(spec, setup, spec.size)
        size = self.setup.preprocessing.size
        if spec.pretrained and not setup.restoring:
            self.network = _create_pretrained(spec, size)
            self.pretrained = _file_read(spec)
        else:
            self.network = _create(spec, size)
        self.width = _output_width(self.network, self.setup.preprocessing)
        if vit.is_plain(self.network):
            self.tower = vit.as_tower(self.network)
            self.token_width, self.depth = self.width, len(self.tower.blocks)

    @classmethod
    def preprocessing(cls, spec: TimmSpec, size: tuple[int, int] | None) -> Preprocessing:
        config = _config(spec)
        usual = usual_preprocessing(config.to_dict())
        own = replace(usual, size=size or usual.size)
        if spec.pretrained and not (spec.weights or config.has_weights):
            raise ShiftkitError(
                f"model.backbone.name: timm has no weights for '{spec.name}'. Choose another "
                "model, or set model.backbone.pretrained=false."
            )
        if spec.weights and not (spec.pretrained and os.path.isfile(spec.weights)):
            problem = (
                f"there is no file {spec.weights}" if spec.pretrained else "`pretrained` is off"
            )
            raise ShiftkitError(f"model.backbone.weights: {problem}. Mend or remove the key.")
        seen = (spec.size, spec.size) if spec.size else own.size
        if seen != tuple(config.input_size[1:]):
            try:
                _output_width(_create(spec, seen), replace(own, size=seen))
            except (AssertionError, RuntimeError, TypeError, ValueError) as error:
                place = "model.backbone.size" if spec.size else "data.image_size"
                raise ShiftkitError(
                    f"{place}: '{spec.name}' cannot take {seen[0]}x{seen[1]} "
                    f"images. Its own size is {config.input_size[1]}."
                ) from error
        return own

    @classmethod
    def takes(cls, spec: TimmSpec) -> set[str]:
        size = tuple(_config(spec).input_size[1:])
        with torch.device("meta"):
            return spec.gives() if vit.is_plain(_create(spec, size)) else set()

    def encode(self, images: Tensor) -> Tensor:
        return self.network(images)

    def prompted(
        self, images: Tensor, prompts: Sequence[Prompting], shared: dict[str, Any]
    ) -> Tensor:
        return prompted_pass(self.tower, partial(self.normalised, images), prompts, shared)

    def as_classifier(self, weight: Tensor, bias: Tensor) -> nn.Module | None:
        network: Any = _create(self.spec, self.setup.preprocessing.size, num_classes=len(weight))
        last = network.get_classifier()
        if not isinstance(last, nn.Linear | nn.Conv2d) or last.weight.numel() != weight.numel():
            return None
        network.load_state_dict(self.network.state_dict(), strict=False)
        set_linear(last, weight, bias)
        return network

    def weights_origin(self) -> str | None:
        if not self.spec.pretrained:
            return None
        return f"{self.spec.weights or _tagged_name(self.spec)} (timm {timm.__version__})"


def _name(spec: TimmSpec) -> str:
    """timm's own models are also known by their names on the hub."""
    return spec.name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")


def _tagged_name(spec: TimmSpec) -> str:
    return f"{_name(spec).partition('.')[0]}.{_config(spec).tag}"


def _file_read(spec: TimmSpec) -> Pretrained | None:
    """Where timm has just found the weights, if that was a safetensors file."""
    file, config = spec.weights, _config(spec)
    if not file and config.hf_hub_id and not config.hf_hub_filename:
        file = try_to_load_from_cache(config.hf_hub_id.partition("@")[0], "model.safetensors")
    if not isinstance(file, str):
        return None
    return Pretrained(_tagged_name(spec), Path(file), on_hub=not spec.weights)


def _config(spec: TimmSpec) -> Any:
    return config_of(_name(spec))


def _create(spec: TimmSpec, size: tuple[int, int], **options: Any) -> nn.Module:
    config = _config(spec)
    if config.fixed_input_size and size != tuple(config.input_size[1:]):
        options["img_size"] = size
    return timm.create_model(_name(spec), **{"num_classes": 0} | options)


def _create_pretrained(spec: TimmSpec, size: tuple[int, int]) -> nn.Module:
    local = {"file": spec.weights, "custom_load": False} if spec.weights else None
    try:
        return _create(spec, size, pretrained=True, pretrained_cfg_overlay=local)
    except Exception as error:  # the hub client, its transport and the loaders share no base
        reason = str(error).strip().partition("\n")[0][:200]
        raise ShiftkitError(
            f"model.backbone: the weights of '{spec.name}' did not load ({reason}).\n"
            "Check the network, or name a safetensors file of them in model.backbone.weights."
        ) from error


@torch.no_grad()
def _output_width(network: nn.Module, preprocessing: Preprocessing) -> int:
    """Found by trying: some models have a layer after the width that they declare."""
    output = network.eval()(torch.zeros(1, preprocessing.channels, *preprocessing.size))
    network.train()  # clears what models such as LeViT cache from their weights when evaluating
    return output.shape[1]
