"""Attracting and dispersing (Yang, Wang, Wang, Jui and van de Weijer, 2022)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from shiftkit.parts import Labels, Loss, PseudoLabeler, Rows, Setup, View, weighted_mean
from shiftkit_baselines import AgreementSpec, DispersionSpec, NeighboursSpec


def dispersion(probabilities: Tensor) -> Tensor:
    """mean_i Σ_(j≠i) p_i·p_j for p [B, K], without forming the B×B products."""
    return (probabilities * (probabilities.sum(0) - probabilities)).sum(1).mean()


class Neighbours(PseudoLabeler[NeighboursSpec]):
    # The bank. Its first row is no image's: rows that it does not hold are written there.
    index: Tensor  # [N + 1], sorted
    directions: Tensor  # [N + 1, D]
    scores: Tensor  # [N + 1, K]

    def __init__(self, spec: NeighboursSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("index", torch.tensor([-1]))
        self.register_buffer("directions", torch.zeros(1, setup.width))
        self.register_buffer("scores", torch.zeros(1, len(setup.classes)))

    def fit(self, rows: Rows) -> None:
        index, order = rows.index.sort()
        self.index = torch.cat([self.index[:1], index])
        self.directions = torch.cat([self.directions[:1], normalize(rows.features[order])])
        self.scores = torch.cat([self.scores[:1], rows.probabilities[order]])

    def forward(self, view: View) -> Labels:
        place = torch.searchsorted(self.index, view.batch.index).clamp_max(len(self.index) - 1)
        place = place * (self.index[place] == view.batch.index)
        directions, held = normalize(view.features), place[:, None] > 0
        self.directions[place], self.scores[place] = directions * held, view.probabilities * held

        cosines = (directions @ self.directions.T).scatter_(1, place[:, None], -torch.inf)
        count = max(min(self.spec.count, len(self.index) - 2), 0)
        votes = self.scores[1:][cosines[:, 1:].topk(count).indices].sum(1)
        return Labels(votes / max(count, 1), torch.full_like(votes[:, 0], count > 0))


class Agreement(Loss[AgreementSpec]):
    def forward(self, view: View) -> Tensor:
        products = (view.probabilities * view.labels.soft(len(self.setup.classes))).sum(1)
        return -weighted_mean(products, view.labels.weight)


class Dispersion(Loss[DispersionSpec]):
    def forward(self, view: View) -> Tensor:
        return dispersion(view.probabilities)
