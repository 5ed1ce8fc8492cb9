"""Mixup (Zhang et al., ICLR 2018), with one share for the whole batch."""

import torch
from torch import Tensor
from torch.distributions import Beta

from shiftkit.parts import Batch, Labels, Transform, View
from shiftkit_conda import MixupSpec


def mix(values: Tensor, partners: Tensor, share: Tensor) -> Tensor:
    """λ·a + (1 − λ)·b, where each row a of values [B, ...] has the row b at partners [B]."""
    return values[partners].lerp(values, share)


def mix_labels(labels: Labels, classes: int, partners: Tensor, share: Tensor) -> Labels:
    """Soft labels whose cross-entropy is λ·CE(a) + (1 − λ)·CE(b), each side by its own weight."""
    mass = mix(labels.soft(classes) * labels.weight[:, None], partners, share)
    weight = mix(labels.weight, partners, share)
    return Labels(mass / weight.clamp_min(1e-12)[:, None], weight)


class Mixup(Transform[MixupSpec]):
    def forward(self, view: View) -> Batch:
        rho = view.images.new_full((), self.spec.concentration)
        share = Beta(rho, rho, validate_args=False).sample()
        partners = torch.randperm(len(view), device=rho.device)
        return view.batch.replace(
            images=mix(view.images, partners, share),
            labels=mix_labels(view.labels, len(self.setup.classes), partners, share),
        )
