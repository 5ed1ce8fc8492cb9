"""The consolidated distribution: one Gaussian for each class, in the space that the head reads."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from shiftkit import ShiftkitError
from shiftkit.parts import Batch, Labels, Rows, Sampler, Setup, Statistics, View
from shiftkit_ldaucid import GmmSpec

VETTED_DRAWS_PER_CLASS = 400


def gaussian(points: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [D] of points [N, D], and a root R [min(N, D), D] of their covariance RᵀR.

    Unlike a Cholesky factor, it exists for dead units and for fewer points than dimensions.
    """
    mean = points.double().mean(0)
    root = torch.linalg.qr((points - mean) / math.sqrt(len(points)), mode="r").R
    return mean.to(points.dtype), root.to(points.dtype)


def draw_gaussians(means: Tensor, roots: Tensor, ridge: float, each: int) -> Tensor:
    """[K, each, D] from N(mean, RᵀR + ridge·I), for means [K, D] and roots [K, R, D]."""
    noise = torch.randn(len(roots), each, roots.shape[1], device=roots.device)
    draws = means[:, None] + noise @ roots
    return draws + math.sqrt(ridge) * torch.randn_like(draws)


def denoiser(
    means: Tensor, roots: Tensor, shares: Tensor, variance: Tensor
) -> Callable[[Tensor], Tensor]:
    """x [B, D] to E[z | x], where x = z + N(0, variance·I) and z ~ Σ share · N(mean, RᵀR).

    By Woodbury's identity, a class's own estimate is μ + WᵀW(x − μ), with W = L⁻¹R and
    LLᵀ = RRᵀ + variance·I.
    """
    roots = roots.double()
    identity = torch.eye(roots.shape[1], device=roots.device)
    factor = torch.linalg.cholesky(roots @ roots.mT + variance * identity)
    whitened = torch.linalg.solve_triangular(factor, roots, upper=False).to(means.dtype)
    prior = shares.log() - factor.diagonal(dim1=1, dim2=2).log().sum(1).to(means.dtype)

    def denoise(points: Tensor) -> Tensor:
        offsets = points - means[:, None]  # [K, B, D]
        kept = offsets @ whitened.mT @ whitened
        distances = (offsets * (offsets - kept)).sum(2) / variance
        responsibility = (prior[:, None] - distances / 2).softmax(0)
        return (responsibility[..., None] * (means[:, None] + kept)).sum(0)

    return denoise


def systematic_choice(chances: Tensor, count: int) -> Tensor:
    """Positions [count], each as often as its chance [N] says, give or take one."""
    edges = chances.double().cumsum(0)
    marks = torch.arange(count, device=edges.device) + torch.rand((), device=edges.device).double()
    return torch.searchsorted(edges, marks * edges[-1] / count, right=True)


class Gmm(Sampler[GmmSpec]):
    means: Tensor  # [K, D]
    roots: Tensor  # [K, R, D]
    sizes: Tensor  # [K]: how many rows each was fitted to
    fitted_at: Tensor  # [K]: by which fit, counting from 1
    # With a `confidence`, the draws that passed it, and the head's labels for them.
    vetted: Tensor
    vetted_labels: Tensor

    def __init__(self, spec: GmmSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        classes = len(setup.classes)
        self.register_buffer("means", torch.zeros(classes, setup.width))
        self.register_buffer("roots", torch.zeros(classes, 0, setup.width))
        self.register_buffer("sizes", torch.zeros(classes))
        self.register_buffer("fitted_at", torch.zeros(classes))
        self.register_buffer("vetted", torch.zeros(0, setup.width))
        self.register_buffer("vetted_labels", torch.zeros(0, dtype=torch.long))
        self._denoise: Callable[[Tensor], Tensor] | None = None

    def fit(self, rows: Rows) -> Statistics:
        self._denoise = None
        classes, counted = rows.labels.hard(), rows.labels.weight > 0
        if self.spec.correct_only:
            counted &= rows.logits.argmax(1) == classes
        roots, refitted, now = list(self.roots), 0, self.fitted_at.max() + 1
        for each in range(len(roots)):
            members = rows.features[counted & (classes == each)]
            # A class that has all but vanished from this domain keeps the Gaussian that it had.
            if len(members) > (1 if self.sizes[each] else 0):
                self.means[each], roots[each] = gaussian(members)
                self.sizes[each], self.fitted_at[each], refitted = len(members), now, refitted + 1
        rank = max(map(len, roots))
        self.roots = torch.stack([pad(root, (0, 0, 0, rank - len(root))) for root in roots])
        if self.spec.confidence and refitted:
            self._vet(self.spec.confidence)
            return {"classes": refitted, "vetted": len(self.vetted)}
        return {"classes": refitted}

    def draw(self, count: int) -> Batch | None:
        if not self.spec.confidence:
            return self._draw_fresh(count) if self.roots.shape[1] else None
        if not len(self.vetted):
            return None
        chosen = torch.randint(len(self.vetted), (count,), device=self.vetted.device)
        return Batch.made_up(self.vetted[chosen], Labels.certain(self.vetted_labels[chosen]))

    def forward(self, view: View) -> Batch:
        """Until it is fitted, features stay where they are."""
        if self._denoise is None and self.roots.shape[1]:
            spread = self.roots[self.sizes > 0].square().sum(1).mean().clamp_min(1e-12)
            variance = self.spec.noise**2 * spread
            self._denoise = denoiser(self.means, self.roots, self._shares(), variance)
        moved = self._denoise(view.features) if self._denoise else view.features
        return view.batch.replace(images=None, features=moved)

    def _shares(self) -> Tensor:
        return self.sizes if self.spec.shares == "observed" else (self.sizes > 0).float()

    def _draw_fresh(self, count: int) -> Batch:
        each = math.ceil(count / len(self.means))
        chosen = systematic_choice(self._shares().repeat_interleave(each), count)
        age = 1 - self.fitted_at / self.fitted_at.max()
        means = self.means * (1 - self.spec.fade * age[:, None])
        draws = draw_gaussians(means, self.roots, self.spec.ridge, each).flatten(0, 1)
        return Batch.made_up(draws[chosen], Labels.certain(chosen // each))

    def _vet(self, confidence: float) -> None:
        draws = self._draw_fresh(VETTED_DRAWS_PER_CLASS * len(self.means))
        assert draws.features is not None
        top, labels = self.setup.part("head")(draws.features, draws.domain).softmax(1).max(1)
        if (sure := top > confidence).any():
            self.vetted, self.vetted_labels = draws.features[sure], labels[sure]
        elif not len(self.vetted):
            raise ShiftkitError(
                f"gmm: no draw reaches the confidence {confidence}; the best has {top.max():.2f}. "
                "Lower it, or train the head for longer."
            )
