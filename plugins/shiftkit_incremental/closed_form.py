"""Heads that are solved from running sums, and so come out alike in any order of tasks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from shiftkit.parts import Head, Rows, Setup, Statistics
from shiftkit_incremental import ClassMeansSpec, ClosedFormSpec, RandomRidgeSpec

RIDGES = tuple(10.0**power for power in range(-8, 9))
# As a share of the Gram matrix's trace. A smaller ridge would be lost in its rounding.
LEAST_RIDGE = 1e-12
ROWS_AT_ONCE = 8192


def ridge_weights(gram: Tensor, cross: Tensor, ridge: float) -> Tensor:
    """(HᵀH + λI)⁻¹·HᵀY [M, K], from gram = HᵀH [M, M] and cross = HᵀY [M, K]."""
    damped = gram.clone()
    damped.diagonal().add_(max(ridge, LEAST_RIDGE * gram.trace().item()))
    return torch.cholesky_solve(cross, torch.linalg.cholesky(damped))


def best_ridge(hidden: Tensor, targets: Tensor) -> float:
    """The λ with the least squared error on the last fifth of H [N, M] and Y [N, K].

    One eigendecomposition, of the smaller of HᵀH and HHᵀ, serves every λ.
    """
    cut = max(len(hidden) * 4 // 5, 1)
    known, held = hidden[:cut], hidden[cut:]
    if cut < hidden.shape[1]:
        values, vectors = torch.linalg.eigh(known @ known.T)
        left, right = held @ known.T @ vectors, vectors.T @ targets[:cut]
    else:
        values, vectors = torch.linalg.eigh(known.T @ known)
        left, right = held @ vectors, vectors.T @ (known.T @ targets[:cut])

    def error(ridge: float) -> float:
        predicted = (left / (values.clamp_min(0) + ridge)) @ right
        return (predicted - targets[cut:]).square().sum().item()

    return min(RIDGES, key=error)


def _targets(rows: Rows, classes: int) -> Tensor:
    return (rows.labels.soft(classes) * rows.labels.weight[:, None]).double()


class ClosedForm[S: ClosedFormSpec](Head[S]):
    """It knows a task's classes only once it is fitted, which is too late to train features by."""

    def __init__(self, spec: S, setup: Setup) -> None:
        super().__init__(spec, setup)
        if spec.stand_in:  # the last column is the bias
            self.stand_in = nn.Parameter(torch.zeros(len(setup.classes), setup.width + 1))

    def solved(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        if self.spec.stand_in and self.training:
            return linear(features, self.stand_in[:, :-1], self.stand_in[:, -1])
        return self.solved(features)


class ClassMeans(ClosedForm[ClassMeansSpec]):
    sums: Tensor  # [K, D]; a cosine needs no counts

    def __init__(self, spec: ClassMeansSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("sums", torch.zeros(len(setup.classes), setup.width).double())

    def fit(self, rows: Rows) -> None:
        self.sums += _targets(rows, len(self.sums)).T @ rows.features.double()

    def solved(self, features: Tensor) -> Tensor:
        return self.spec.scale * normalize(features) @ normalize(self.sums).float().T


class RandomRidge(ClosedForm[RandomRidgeSpec]):
    projection: Tensor  # [D, M]
    gram: Tensor  # [M, M]
    cross: Tensor  # [M, K]
    weight: Tensor  # [M, K]

    def __init__(self, spec: RandomRidgeSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.register_buffer("projection", torch.randn(setup.width, spec.width))
        self.register_buffer("gram", torch.zeros(0, 0).double())
        self.register_buffer("cross", torch.zeros(spec.width, len(setup.classes)).double())
        self.register_buffer("weight", self.cross.float())

    def hidden(self, features: Tensor) -> Tensor:
        return (features @ self.projection).relu()

    def fit(self, rows: Rows) -> Statistics:
        labelled = (rows.labels.weight > 0).nonzero()[:, 0]
        order = labelled[torch.randperm(len(labelled), device=labelled.device)]
        targets = _targets(rows, len(self.setup.classes))
        if not len(self.gram):
            self.gram = self.gram.new_zeros(self.spec.width, self.spec.width)
        for some in order.split(ROWS_AT_ONCE):
            hidden = self.hidden(rows.features[some]).double()
            self.gram.addmm_(hidden.T, hidden)
            self.cross.addmm_(hidden.T, targets[some])
        if (ridge := self.spec.ridge) is None:
            some = order[:ROWS_AT_ONCE]
            ridge = best_ridge(self.hidden(rows.features[some]).double(), targets[some])
        self.weight = ridge_weights(self.gram, self.cross, ridge).float().contiguous()
        return {"ridge": ridge}

    def solved(self, features: Tensor) -> Tensor:
        return self.spec.scale * self.hidden(features) @ self.weight
