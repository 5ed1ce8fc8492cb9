"""The weights alone, for the class that the model came from."""

from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote

import torch
from safetensors.torch import save
from torch import Tensor

import shiftkit
from shiftkit import ShiftkitError, replacing
from shiftkit.parts import probe_images
from shiftkit_export.files import (
    PROBES,
    TOLERANCE,
    Exported,
    metadata,
    outputs_in_words,
    require_free,
)


def write_state_dicts(run: shiftkit.Run, path: Path, overwrite: bool) -> Exported:
    """One file, or one for each site: model.SITE.pt for the `path` model.pt."""
    models = {_path_for(site, path): each for site, each in run.sites.items()} or {path: run}
    for file in models:
        require_free(file, run, overwrite)
    states, differences = zip(*map(_checked_state, models.values()), strict=True)
    for file, state in zip(models, states, strict=True):
        with replacing(file) as draft, draft.open("wb") as stream:
            if file.suffix.lower() == ".safetensors":
                stream.write(save(state, {"format": "pt"} | metadata(run)))
            else:
                torch.save(state, stream)
    usage = f"Images: {run.preprocessing.in_words()}\nOutputs: {outputs_in_words(run)}"
    return Exported(list(models), max(differences), usage)


def _path_for(site: str, path: Path) -> Path:
    name = quote(site, safe=" ") if "/" in site or "\\" in site else site
    if path.is_dir() or not path.suffix:
        return path / f"{name}.safetensors"
    return path.with_stem(f"{path.stem}.{name}")


@torch.no_grad()
def _checked_state(run: shiftkit.Run) -> tuple[dict[str, Tensor], float]:
    member, *others = run.as_module().members
    _require_expressible(run, member, others)
    backbone, images = member.parts["backbone"], probe_images(PROBES, run.preprocessing)
    try:
        weight, bias = last_layer(member, backbone.width)
    except LookupError:
        _refuse("its predictor looks at more than the backbone's output")
    network = backbone.as_classifier(weight, bias)
    if network is None:
        _refuse(f"no library has a class for the backbone '{backbone.spec.use}' with a linear head")
    given = backbone.probabilities_in(network.eval()(backbone.normalised(images)))
    # A confident model can hide a fault on those images, so the layer is also tried alone.
    features = _features(weight, seed=1)
    alone = (features @ weight.T + bias).softmax(1) - member.after_backbone(features)[1]
    difference = torch.cat([given - member(images), alone]).abs().max().item()
    if not difference <= TOLERANCE:
        _refuse(
            "what follows the backbone does not fold into the network's own last layer "
            f"(probabilities would be off by {difference:.2g})"
        )
    state = network.state_dict()  # it carries the layers' version numbers, which loading reads
    saved = backbone.as_saved(state)
    state.clear()
    state.update({k: v.clone(memory_format=torch.contiguous_format) for k, v in saved.items()})
    return state, difference


def last_layer(member: Any, width: int) -> tuple[Tensor, Tensor]:
    """The weight [K, width] and bias [K] that do the work of the neck, head and predictor.

    They are exact if logits = Wx + b, and the answer is softmax(s · logits + c) for a number s.
    """
    with torch.enable_grad():
        origin = torch.zeros(1, width, requires_grad=True)
        (bias,), _ = member.after_backbone(origin)
        slopes = [torch.autograd.grad(each, origin, retain_graph=True)[0] for each in bias]
    weight, bias = torch.cat(slopes), bias.detach()
    if "predictor" not in member.parts:
        return weight, bias
    logits, answers = member.after_backbone(_features(weight, seed=0))
    given, made = (
        each - each.mean(1, keepdim=True) for each in (logits.double(), answers.double().log())
    )
    moved = given - given.mean(0)
    scale = (moved * made).sum() / moved.square().sum()
    shift = (made - scale * given).mean(0)
    return (scale * weight).float(), (scale * bias + shift).float()


def _features(weight: Tensor, seed: int) -> Tensor:
    """Random ones that move the logits by about 1, so that no probability underflows."""
    noise = torch.randn(32, weight.shape[1], generator=torch.Generator().manual_seed(seed))
    return noise / weight.norm(dim=1).mean()


def _require_expressible(run: shiftkit.Run, member: Any, others: list[Any]) -> None:
    kinds = {part.spec.kind: part.spec for part in member.parts.values()}
    if others:
        _refuse(f"it averages {len(others) + 1} models, one for each source", "onnx")
    if "prompt" in kinds:
        _refuse("it has prompts, for which the network's class has no place", "onnx")
    if "router" in kinds:
        _refuse("it chooses a head for each image with a router", "onnx")
    if "sampler" in kinds:
        _refuse(f"it refines each prediction with the sampler '{kinds['sampler'].use}'", "bundle")
    if run.answers != run.classes:
        _refuse(f"it answers '{run.answers[-1]}' by a threshold, and not by a logit", "onnx")


def _refuse(reason: str, instead: str = "onnx") -> NoReturn:
    raise ShiftkitError(f"a state dict cannot hold this model: {reason}. Use --format {instead}.")
