"""A stage's optimiser: fused, with one group and one learning rate for each part that trains."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from shiftkit.engine.model import Model
from shiftkit.engine.normalisers import normalisers
from shiftkit.parts import Part
from shiftkit.recipe.schema import Stage


def trained_parameters(part: Part[Any], stage: Stage) -> list[nn.Parameter]:
    if stage.normalisers_only:
        return [each for layer in normalisers(part) for each in layer.parameters(recurse=False)]
    return part.trainable()


class Optimizer:
    def __init__(self, model: Model, rates: Mapping[str, float], stage: Stage) -> None:
        """Freezes every part of `model` that has no rate."""
        settings, self.ranks = stage.optimizer, model.ranks
        self.rates, self.clip, self.unscheduled = rates, settings.clip, stage.unscheduled
        for part in model.parts.values():
            part.requires_grad_(False)
        # In a tensor, so that a replayed step follows the schedule. CUDA's kernels take only fp32.
        on_gpu = model.device.type == "cuda"
        precision = torch.float32 if on_gpu else torch.float64
        self._now = torch.zeros(len(rates), dtype=precision, device=model.device)
        early = model.cut.parameters() if model.cut else set()
        trained = (trained_parameters(model.parts[name], stage) for name in rates)
        groups: list[dict[str, Any]] = [
            {"params": [each for each in own if each not in early], "lr": rate}
            for own, rate in zip(trained, self._now, strict=True)
        ]
        self.parameters = [each.requires_grad_() for group in groups for each in group["params"]]

        self.inner: torch.optim.Optimizer
        if settings.method != "sgd":
            adam = torch.optim.Adam if settings.method == "adam" else torch.optim.AdamW
            self.inner = adam(
                groups,
                betas=(settings.momentum, 0.999),
                weight_decay=settings.weight_decay,
                fused=True,
                capturable=on_gpu,
            )
            return
        self.inner = torch.optim.SGD(
            groups,
            momentum=settings.momentum,
            nesterov=settings.nesterov,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # Fused SGD fails if a group's parameters get their first gradients in different updates.
        for parameter in self.parameters if settings.momentum else ():
            self.inner.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def scale_rates(self, factor: float) -> dict[str, float]:
        rates = {
            name: rate if name.rpartition("/")[2] in self.unscheduled else rate * factor
            for name, rate in self.rates.items()
        }
        self._now.copy_(torch.tensor([*rates.values()], dtype=self._now.dtype), non_blocking=True)
        return rates

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{key}": tensor
            for number, parameter in enumerate(self.parameters)
            for key, tensor in self.inner.state.get(parameter, {}).items()
        }

    def load(self, state: Mapping[str, Tensor]) -> None:
        for name, saved in state.items():
            number, _, key = name.partition(".")
            parameter = self.parameters[int(number)]
            # A fused step needs each tensor laid out as its parameter is.
            tensor = saved.to(parameter.device) if key == "step" else torch.empty_like(parameter)
            self.inner.state[parameter][key] = tensor.copy_(saved)

    def minimise(self, loss: Tensor) -> None:
        loss.backward(inputs=self.parameters)
        self.ranks.average(each.grad for each in self.parameters if each.grad is not None)
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        self.inner.step()
        self.inner.zero_grad()
