"""Finding and building an open_clip model by name."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import open_clip
import torch

from shiftkit import ShiftkitError, did_you_mean
from shiftkit.parts import Preprocessing, Pretrained
from shiftkit_clip import ClipSpec

# Any other entry of a config may change the tokenizer, the pooling or the causal mask.
PLAIN_MODEL = {"embed_dim", "vision_cfg", "text_cfg", "quick_gelu", "init_logit_scale"}
PLAIN_TEXT = {"context_length", "vocab_size", "width", "heads", "layers", "mlp_ratio"}


class Found(NamedTuple):
    name: str
    # The arguments of `open_clip.CLIP`.
    config: dict[str, Any]
    # Where its weights are, and how they want images.
    weights: dict[str, Any]


def find(spec: ClipSpec) -> Found:
    architecture, tag = _architecture_and_tag(spec.name)
    config = open_clip.get_model_config(architecture) | spec.config
    weights = open_clip.get_pretrained_cfg(architecture, tag)
    if config.keys() - PLAIN_MODEL or config["text_cfg"].keys() - PLAIN_TEXT:
        raise ShiftkitError(
            f"'{spec.name}' does not have CLIP's own text tower. Choose a model that has, such as "
            "ViT-B-16.openai, or take its image tower from timm."
        )
    # Weights that were trained with QuickGELU load without it too, and are then a little wrong.
    config["quick_gelu"] = weights.get("quick_gelu", config.get("quick_gelu", False))
    return Found(f"{architecture}.{tag}", config, weights)


def require_weights(spec: ClipSpec, found: Found) -> None:
    if spec.weights and not (spec.pretrained and os.path.isfile(spec.weights)):
        problem = f"there is no file {spec.weights}" if spec.pretrained else "`pretrained` is off"
        raise ShiftkitError(f"the weights of '{spec.name}': {problem}. Mend or remove the key.")
    if spec.pretrained and not (found.weights or spec.weights):
        raise ShiftkitError(f"open_clip has no weights for '{spec.name}'. Choose another model.")


def preprocessing(found: Found, size: tuple[int, int] | None = None) -> Preprocessing:
    own, weights = found.config["vision_cfg"]["image_size"], found.weights
    return Preprocessing(
        size=size or (own, own),
        mean=tuple(weights.get("mean", open_clip.OPENAI_DATASET_MEAN)),
        std=tuple(weights.get("std", open_clip.OPENAI_DATASET_STD)),
        resize="squash" if weights.get("resize_mode") == "squash" else "crop",
        interpolation=weights.get("interpolation", "bicubic"),
    )


def _architecture_and_tag(name: str) -> tuple[str, str]:
    hub_id = name.removeprefix("hf-hub:").removeprefix("timm/")
    for architecture, tag in open_clip.list_pretrained():
        on_hub = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub", "")
        if hub_id and on_hub.removeprefix("timm/").rstrip("/") == hub_id:
            return architecture, tag
    architecture, _, tag = name.replace("/", "-").partition(".")
    if architecture not in open_clip.list_models():
        close = did_you_mean(architecture, open_clip.list_models())
        raise ShiftkitError(f"open_clip has no model '{name}'. {close} One of timm's is timm:NAME.")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if tag and tag not in tags:
        raise ShiftkitError(f"{architecture} has no weights '{tag}'. {did_you_mean(tag, tags)}")
    return architecture, tag or next(iter(tags), "")


def build(found: Found, size: tuple[int, int] | None = None) -> Any:
    vision = found.config["vision_cfg"]
    if size:
        vision = vision | {"image_size": size[0] if size[0] == size[1] else size}
    return open_clip.CLIP(**found.config | {"vision_cfg": vision})


def outline(found: Found, size: tuple[int, int] | None = None) -> Any:
    """The model with no memory behind its weights."""
    with torch.device("meta"):
        return build(found, size)


def load_weights(network: Any, spec: ClipSpec, found: Found) -> Pretrained:
    require_weights(spec, found)
    try:
        file = spec.weights or open_clip.download_pretrained(found.weights)
        open_clip.load_checkpoint(network, file)
    except Exception as error:  # the hub client, its transport and the loaders share no base
        reason = str(error).strip().partition("\n")[0][:200]
        raise ShiftkitError(
            f"the weights of '{spec.name}' did not load ({reason}).\n"
            "Check the network, or name a safetensors file of them as the part's `weights`."
        ) from error
    return Pretrained(found.name, Path(file), on_hub=not spec.weights)
