"""A classifier with no weights of its own: they are the latents of class prototypes."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus

from shiftkit import ShiftkitError
from shiftkit.parts import Head, Labels, Rows, Setup, Statistics, rank_in_class
from shiftkit_ebtsa import PrototypeSpec


def class_means(features: Tensor, labels: Labels, classes: int) -> Tensor:
    """Prototypes [C, D] of features [N, D]. A class that is absent gets the mean of them all."""
    members = labels.soft(classes) * labels.weight[:, None]
    sizes = members.sum(0)[:, None]
    return torch.where(sizes > 0, members.T @ features / sizes.clamp_min(1e-12), features.mean(0))


def deviation(activation: Tensor) -> Tensor:
    return 0.1 + 0.9 * softplus(activation)


def places_of(domains: Tensor, known: Tensor) -> Tensor:
    """Where each of domains [N] stands in known [S]. One that is missing takes the first."""
    return (domains[:, None] == known).long().argmax(1)


class Latent(nn.Module):
    """Features [..., D] to the mean and deviation of a Gaussian [..., D]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shared = nn.Linear(width, width)
        self.to_mean = nn.Linear(width, width)
        self.to_deviation = nn.Linear(width, width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        hidden = relu(self.shared(features))
        return self.to_mean(hidden), deviation(self.to_deviation(hidden))

    def mean(self, features: Tensor) -> Tensor:
        return self.to_mean(relu(self.shared(features)))


class Prototype(Head[PrototypeSpec]):
    domains: Tensor  # [S]
    prototypes: Tensor  # [S, C, D]
    # [draws, C + 1, D], for each class's latent and the image's. Every image gets the same.
    noise: Tensor

    def __init__(self, spec: PrototypeSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        shape = (len(setup.classes), setup.width)
        self.latent = Latent(setup.width)
        self.register_buffer("domains", torch.zeros(0, dtype=torch.long))
        self.register_buffer("prototypes", torch.zeros(0, *shape))
        noise = torch.randn(spec.draws, len(setup.classes) + 1, setup.width)
        self.register_buffer("noise", noise if spec.latents == "sampled" else 0 * noise[:1])

    def fit(self, rows: Rows) -> Statistics:
        classes = len(self.setup.classes)
        group = rows.domain * classes + rows.labels.hard()
        first = rank_in_class(group, -rows.labels.weight) < self.spec.per_class
        few = rows.subset((first & (rows.labels.weight > 0)).nonzero()[:, 0])
        if not len(few):
            return {"images": 0}
        self.domains = few.domain.unique()
        owns = [few.domain == domain for domain in self.domains]
        means = [class_means(few.features[own], few.labels[own], classes) for own in owns]
        sizes = [few.labels[own].soft(classes).sum(0) for own in owns]
        # A domain that lacks a class borrows the others' prototype, or it would vote at random.
        pooled = class_means(few.features, few.labels, classes)
        self.prototypes = torch.where(torch.stack(sizes)[..., None] > 0, torch.stack(means), pooled)
        return {"images": len(few)}

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        """The logarithm of the mean prediction of every domain's prototypes."""
        return self.ensemble(features[None], self.domains)

    def ensemble(self, features: Tensor, domains: Tensor) -> Tensor:
        """log mean softmax(x_s·W_sᵀ) [N, C], with features x [S or 1, N, D] for domains [S]."""
        if not len(self.prototypes):
            raise ShiftkitError(
                "model.head: 'prototype' is asked for predictions before it has prototypes. "
                'Give the first stage fit = { head = "epoch" }.'
            )
        mean, spread = self.latent(self.prototypes[places_of(domains, self.domains)])
        weights = mean[:, None] + spread[:, None] * self.noise[:, :-1]
        votes = (features[:, None] @ weights.mT).log_softmax(-1).flatten(0, 1)
        return votes.logsumexp(0) - math.log(len(votes))

    def latents_at_prediction(self, features: Tensor) -> list[Tensor]:
        """z [N, D] for features [N, D]: their mean, or one for each draw."""
        mean, spread = self.latent(features)
        return [mean + spread * noise[-1] for noise in self.noise]

    def draw_weights(self, prototypes: Tensor) -> Tensor:
        """W = μ(d) + σ(d)·noise [draws, C, D], for prototypes d [C, D]."""
        mean, spread = self.latent(prototypes)
        return mean + spread * torch.randn(self.spec.draws, *mean.shape, device=mean.device)
