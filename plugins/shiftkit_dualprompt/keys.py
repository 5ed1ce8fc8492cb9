"""Routing by a learned key for each task."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from shiftkit.parts import Episode, Loss, PerDomain, Router, Rows, Setup, View
from shiftkit_dualprompt import KeyMatchSpec, KeysSpec


def nearest_key(query: Tensor, keys: Tensor) -> Tensor:
    """argmax_s cos(q, k_s) [B], for queries [B, D] and keys [T, D]."""
    return (query @ normalize(keys).T).argmax(1)


def voted(route: Tensor, batch_size: int) -> Tensor:
    """Each batch of routes [B] replaced by its commonest."""
    return torch.cat([batch.mode().values.expand(len(batch)) for batch in route.split(batch_size)])


class Keys(Router[KeysSpec]):
    def __init__(self, spec: KeysSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.keys = PerDomain(setup.width)

    def begin_episode(self, episode: Episode) -> None:
        self.keys.begin(episode, partial(nn.init.uniform_, a=0, b=0.01))

    def fit(self, rows: Rows) -> None:
        """Where `key-match` has its minimum: along the mean of the normalised queries."""
        for place, key in enumerate(self.keys.live, start=len(self.keys.finished)):
            if (own := rows.domain == place).any():
                key.copy_(normalize(rows.query[own]).mean(0))

    def forward(self, query: Tensor) -> Tensor:
        route = nearest_key(query, self.keys.rows())
        return voted(route, self.spec.batch_vote) if self.spec.batch_vote else route


class KeyMatch(Loss[KeyMatchSpec]):
    def forward(self, view: View) -> Tensor:
        return -cosine_similarity(view.query, self.setup.part("router").keys(view.route)).mean()
