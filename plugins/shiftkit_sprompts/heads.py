from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from shiftkit.parts import Episode, Head, PerDomain, Setup, pick
from shiftkit_basics.losses import NEVER
from shiftkit_sprompts import DomainLinearSpec


class DomainLinear(Head[DomainLinearSpec]):
    has: Tensor  # [domains, K]: whether a domain has a class

    def __init__(self, spec: DomainLinearSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.weight = PerDomain(len(setup.classes), setup.width)
        self.bias = PerDomain(len(setup.classes))
        self.register_buffer("has", torch.zeros(0, len(setup.classes), dtype=torch.bool))

    def begin_episode(self, episode: Episode) -> None:
        bound = self.setup.width**-0.5
        for each in (self.weight, self.bias):
            each.begin(episode, partial(nn.init.uniform_, a=-bound, b=bound))
        known = len(self.has)
        self.has = pad(self.has, (0, 0, 0, len(self.bias) - known))
        self.has[known:, list(episode.classes) or slice(None)] = True

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        logits = torch.inner(features, self.weight.rows()) + self.bias.rows()
        return pick(logits.masked_fill(~self.has, NEVER), route)
