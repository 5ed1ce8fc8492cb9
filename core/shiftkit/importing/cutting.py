"""Finding where a classifier's features end and its head begins, by watching it run."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shiftkit.data.preprocessing import Preprocessing
from shiftkit.errors import ShiftkitError
from shiftkit.parts.network import linear_layers, probe_images, scores_in
from shiftkit.recipe.network import Cut

PROBES = 3


class Halves(NamedTuple):
    cut: Cut
    # The linear head over what is left: [classes, width] and [classes].
    weight: Tensor
    bias: Tensor
    # What the whole classifier makes of the probe images, [PROBES, outputs].
    scores: Tensor


@torch.no_grad()
def cut_in_two(network: nn.Module, preprocessing: Preprocessing) -> Halves:
    scores, inputs = _watch(network.eval(), preprocessing)
    if not scores.isfinite().all():
        raise ShiftkitError("the model's outputs are not finite. Check its weights.")
    outputs, layers = scores.shape[1], linear_layers(network)
    for name, features in reversed(inputs.items()):
        layer = layers[name]
        weight = layer.weight.flatten(1)
        bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias
        is_plain = layer.state_dict().keys() <= {"weight", "bias"}
        fits = (len(weight), features.shape) == (outputs, (PROBES, weight.shape[1]))
        if not (name and is_plain and fits):
            continue
        logits = features @ weight.T + bias
        squashed = _close(logits.softmax(1) if outputs > 1 else logits.sigmoid(), scores)
        if squashed or _close(logits, scores) or _close(logits.log_softmax(1), scores):
            if outputs == 1:  # sigmoid(z) is the second of softmax([0, z])
                weight, bias = (torch.cat([0 * each, each]) for each in (weight, bias))
            cut = Cut(outputs=outputs, layer=name, gives_probabilities=squashed)
            return Halves(cut, weight, bias, scores)
    if outputs == 1:
        raise ShiftkitError(
            "the model has one output, and no linear layer gives it. Make it return two logits."
        )
    are_probabilities = bool((scores >= 0).all()) and _close(scores.sum(1), torch.ones(PROBES))
    cut = Cut(outputs=outputs, gives_probabilities=are_probabilities)
    return Halves(cut, torch.eye(outputs), torch.zeros(outputs), scores)


def _watch(network: nn.Module, preprocessing: Preprocessing) -> tuple[Tensor, dict[str, Tensor]]:
    """Its scores for the probe images, and what each linear layer was first given, in order."""
    inputs: dict[str, Tensor] = {}

    def note(name: str, layer: nn.Module, arguments: tuple[Any, ...]) -> None:
        if arguments and arguments[0].ndim > 1:
            inputs.setdefault(name, arguments[0].flatten(1))

    layers = linear_layers(network).items()
    hooks = [layer.register_forward_pre_hook(partial(note, name)) for name, layer in layers]
    mean, std = (torch.tensor(n).view(-1, 1, 1) for n in (preprocessing.mean, preprocessing.std))
    images = (probe_images(PROBES, preprocessing) - mean) / std
    try:
        return scores_in(network(images)), inputs
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise ShiftkitError(
            f"the model cannot take a batch of the shape {list(images.shape)} ({reason}). "
            "Give the size that it was trained at, with --image-size."
        ) from error
    finally:
        for hook in hooks:
            hook.remove()


def _close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-4 * second.abs().max())
