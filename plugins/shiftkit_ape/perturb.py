"""An adversarial step in the image, and the loss that asks the model to ignore it."""

import math

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import kl_div, normalize

from shiftkit import ShiftkitError
from shiftkit.parts import Alignment, Batch, Setup, Transform, View, entropy
from shiftkit_ape import ConsistencySpec, PerturbSpec

PAPER_VALUES = 3 * 224 * 224  # in an image of the size that the radius is given for


def with_length(directions: Tensor, length: float) -> Tensor:
    """Each of directions [B, C, H, W], scaled to an L2 norm."""
    return length * normalize(directions, dim=(1, 2, 3), eps=1e-20)


def mean_entropy(logits: Tensor) -> Tensor:
    return entropy(logits.softmax(1), floor=1e-4).mean()


def mean_kl(clean: Tensor, perturbed: Tensor) -> Tensor:
    """KL(softmax(clean) ‖ softmax(perturbed)) for two [B, N], summed and divided by B·N."""
    terms = kl_div(
        perturbed.log_softmax(1), clean.log_softmax(1), reduction="none", log_target=True
    )
    return terms.mean()


class Perturb(Transform[PerturbSpec]):
    std: Tensor

    def __init__(self, spec: PerturbSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        std = torch.tensor(setup.preprocessing.std).view(-1, 1, 1)
        self.register_buffer("std", std, persistent=False)

    def forward(self, view: View) -> Batch:
        # Lengths are in normalised pixels, and shrink with the image to keep their size per value.
        images = view.images.detach()
        unit = math.sqrt(images[0].numel() / PAPER_VALUES)
        noise = with_length(torch.randn_like(images), unit).requires_grad_()
        probe = view.of(view.batch.replace(images=images + noise * self.std))
        logits = self._shifted_logits(probe) if self.spec.prototype_shift else probe.logits
        (uphill,) = torch.autograd.grad(mean_entropy(logits), noise)
        radius = self.spec.radius * unit * (1 if self.spec.entropy == "higher" else -1)
        return view.batch.replace(images=images + with_length(uphill, radius) * self.std)

    def _shifted_logits(self, probe: View) -> Tensor:
        """The logits of a copy of the head, whose rows have each moved toward higher entropy."""
        head, inputs = self.setup.part("head"), (probe.features, probe.route)
        rows = {name: each.detach().requires_grad_() for name, each in head.named_parameters()}
        doubt = mean_entropy(functional_call(head, rows, inputs))
        slopes = torch.autograd.grad(doubt, list(rows.values()), materialize_grads=True)
        shifted = {
            name: row.detach()
            + self.spec.prototype_shift
            * row.detach().norm(dim=-1, keepdim=True)
            * normalize(slope, dim=-1, eps=1e-20)
            for (name, row), slope in zip(rows.items(), slopes, strict=True)
        }
        return functional_call(head, shifted, inputs)


class Consistency(Alignment[ConsistencySpec]):
    def __init__(self, spec: ConsistencySpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        if spec.form == "released" and setup.part("backbone").width != setup.width:
            raise ShiftkitError(
                "consistency: the form 'released' needs a neck as wide as the backbone, "
                f"{setup.part('backbone').width}. Widen it, or use the form 'paper'."
            )

    def forward(self, clean: View, perturbed: View) -> Tensor:
        if self.spec.form == "released":
            return mean_kl(clean.encoded, perturbed.features)
        return mean_kl(clean.logits.detach(), perturbed.logits)
