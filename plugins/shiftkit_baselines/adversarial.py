"""Two games played by reversing gradients: DANN (Ganin et al., 2016), MME (Saito et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from shiftkit.parts import Alignment, Episode, Loss, Setup, Step, View, entropy
from shiftkit_baselines import AdversarialSpec, MinimaxEntropySpec


def reverse_gradient(values: Tensor, strength: Tensor | float = 1.0) -> Tensor:
    """The same values, whose gradient is multiplied by −strength on its way back."""
    return values.detach() - strength * (values - values.detach())


def reversal_strength(progress: Tensor, ramp: float = 10.0) -> Tensor:
    """λ = 2 / (1 + exp(−γ·progress)) − 1."""
    return 2 * (ramp * progress).sigmoid() - 1


class Adversarial(Alignment[AdversarialSpec]):
    progress: Tensor

    def __init__(self, spec: AdversarialSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.discriminator = nn.Sequential(
            *(nn.Linear(setup.width, spec.hidden), nn.BatchNorm1d(spec.hidden), nn.ReLU()),
            *(nn.Linear(spec.hidden, spec.hidden), nn.BatchNorm1d(spec.hidden), nn.ReLU()),
            nn.Linear(spec.hidden, 1),
        )
        self.register_buffer("progress", torch.tensor(0.0))

    def begin_episode(self, episode: Episode) -> None:
        self.progress.zero_()

    def observe(self, step: Step) -> None:
        self.progress.fill_(step.clock.progress)

    def forward(self, first: View, second: View) -> Tensor:
        strength = reversal_strength(self.progress, self.spec.ramp)
        features = reverse_gradient(torch.cat([first.features, second.features]), strength)
        firsts, seconds = self.discriminator(features).split([len(first), len(second)])
        self.note(accuracy=((firsts > 0).float().mean() + (seconds < 0).float().mean()) / 2)
        return (softplus(-firsts).mean() + softplus(seconds).mean()) / 2  # binary cross-entropy


class MinimaxEntropy(Loss[MinimaxEntropySpec]):
    def forward(self, view: View) -> Tensor:
        return -entropy(view.with_features(reverse_gradient(view.features)).probabilities).mean()
