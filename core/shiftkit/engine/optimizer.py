"""A stage's optimiser: fused, with one group and one learning rate for each part that trains."""

from collections.abc import Mapping

import torch
from torch import Tensor

from shiftkit.engine.model import Model
from shiftkit.recipe import schema


class Optimizer:
    def __init__(
        self, model: Model, rates: Mapping[str, float], settings: schema.Optimizer
    ) -> None:
        """Freezes every part of `model` that has no rate."""
        self.rates, self.clip = rates, settings.clip
        for part in model.parts.values():
            part.requires_grad_(False)
        groups = [{"params": model.parts[name].trainable(), "lr": rates[name]} for name in rates]
        self.parameters = [each.requires_grad_() for group in groups for each in group["params"]]

        self.inner: torch.optim.Optimizer
        if settings.method != "sgd":
            adam = torch.optim.Adam if settings.method == "adam" else torch.optim.AdamW
            self.inner = adam(
                groups,
                betas=(settings.momentum, 0.999),
                weight_decay=settings.weight_decay,
                fused=True,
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
        rates = {name: rate * factor for name, rate in self.rates.items()}
        for group, rate in zip(self.inner.param_groups, rates.values(), strict=True):
            group["lr"] = rate
        return rates

    def minimise(self, loss: Tensor) -> None:
        loss.backward(inputs=self.parameters)
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        self.inner.step()
        self.inner.zero_grad()
