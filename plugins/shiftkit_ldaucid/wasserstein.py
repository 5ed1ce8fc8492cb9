import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from shiftkit.parts import Alignment, View
from shiftkit_ldaucid import SlicedWassersteinSpec


def random_directions(count: int, like: Tensor) -> Tensor:
    """Unit vectors [count, D] in the space of the points `like` [N, D]."""
    return normalize(torch.randn(count, like.shape[1], dtype=like.dtype, device=like.device))


def sorted_projections(points: Tensor, directions: Tensor) -> Tensor:
    """Points [N, D] along each of directions [L, D], in order: [L, N]."""
    return (directions @ points.T).sort(1).values


def squared_wasserstein(first: Tensor, second: Tensor) -> Tensor:
    """Between sorted rows [L, n] and [L, m]. The longer are first averaged in blocks."""
    short, long = sorted((first, second), key=lambda rows: rows.shape[1])
    n, m = short.shape[1], long.shape[1]
    edges = torch.arange(n + 1, device=short.device) * m // n
    # Running sums lose the small differences that matter, unless they are in double precision.
    sums = pad(long.double().cumsum(1), (1, 0))[:, edges].diff()
    return (short - (sums / edges.diff()).to(short.dtype)).square().mean()


def sliced_wasserstein(a: Tensor, b: Tensor, directions: Tensor) -> Tensor:
    """SW(A, B) for points a [n, D] and b [m, D], along directions [L, D]."""
    return squared_wasserstein(sorted_projections(a, directions), sorted_projections(b, directions))


class SlicedWasserstein(Alignment[SlicedWassersteinSpec]):
    def forward(self, first: View, second: View) -> Tensor:
        # Terms with the same second stream share its directions, and sort it once.
        count, points = self.spec.directions, second.features
        directions = second.once(f"{count} directions", lambda: random_directions(count, points))
        along = second.once(f"{count} projections", lambda: sorted_projections(points, directions))
        return squared_wasserstein(sorted_projections(first.features, directions), along)
