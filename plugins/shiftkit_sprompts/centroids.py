"""Routing by the nearest of each domain's k-means centroids."""

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import normalize

from shiftkit.parts import Router, Rows, Setup, Statistics
from shiftkit_sprompts import KMeansSpec


def k_means(points: Tensor, count: int) -> Tensor:
    """Up to `count` centroids of points [N, D]: the best of ten starts by k-means++."""
    from sklearn.cluster import KMeans  # slow to import, and prediction does not need it

    clusters = KMeans(min(count, len(points)), n_init=10, random_state=0)
    # With more threads, its sums come out in an order that varies from run to run. The limit only
    # reaches libraries that are loaded, so it must follow the import.
    with threadpool_limits(1, "openmp"):
        clusters.fit(points.cpu())
    return torch.from_numpy(clusters.cluster_centers_).to(points)


def nearest(points: Tensor, centroids: Tensor, norm: float) -> Tensor:
    """For each of points [B, D], the place of the nearest of centroids [M, D]."""
    return torch.cdist(points, centroids, norm).argmin(1)


class KMeansRouter(Router[KMeansSpec]):
    centroids: Tensor  # [M, D]
    domains: Tensor  # [M]

    def __init__(self, spec: KMeansSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        # Until it is fitted, everything goes to the last domain.
        self.register_buffer("centroids", torch.zeros(1, setup.width))
        self.register_buffer("domains", torch.tensor([-1]))

    def fit(self, rows: Rows) -> Statistics:
        for domain in rows.domain.unique():
            own = k_means(normalize(rows.query[rows.domain == domain]), self.spec.centroids)
            others = (self.domains != domain) & (self.domains >= 0)
            self.centroids = torch.cat([self.centroids[others], own])
            self.domains = torch.cat([self.domains[others], domain.expand(len(own))])
        return {"centroids": len(self.centroids)}

    def forward(self, query: Tensor) -> Tensor:
        norm = 1 if self.spec.distance == "l1" else 2
        return self.domains[nearest(normalize(query), self.centroids, norm)]
