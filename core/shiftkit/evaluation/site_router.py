"""Telling which site an image is from, by a few numbers that were kept of each site's images."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

TONES = 8
SCALES = (1, 2, 4)
RIDGE = 0.01
MOST_ROWS = 4096
# A site of few images covers less of its ground, so new ones score low. This power of how much
# smaller it is makes up for part of that. More would take the larger sites' own images.
LIFT = 0.25


def look(images: Tensor) -> Tensor:
    """The tones and texture of images [B, C, H, W] in [0, 1], as [B, L].

    Cameras differ in these, where a classifier's features have learnt to ignore them.
    """
    brightness, colour = images.mean(1, keepdim=True), images.amax(1, keepdim=True) - images
    planes = torch.cat([brightness, colour], 1)
    measures = [
        (1 - ((TONES - 1) * planes - tone).abs()).clamp_min(0).mean((2, 3)).sqrt()
        for tone in range(TONES)
    ]
    for scale in (scale for scale in SCALES if min(images.shape[2:]) >= 2 * scale):
        x = avg_pool2d(planes, scale)
        a, b, c, d = x[..., :-1, :-1], x[..., :-1, 1:], x[..., 1:, :-1], x[..., 1:, 1:]
        for step in (b - a, c - a, d - a, b - c, a + d - b - c):
            moments = step.abs().mean((2, 3)), step.square().mean((2, 3))
            measures += [(moment + 1e-5).log() for moment in moments]
    return torch.cat(measures, 1)


def squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """[N, M], for [N, L] and [M, L]."""
    lengths = first.square().sum(1, keepdim=True) + second.square().sum(1)
    return (lengths - 2 * first @ second.T).clamp_min(0)


class SiteRouter(nn.Module):
    """Kernel ridge regression from a look to its site, in which every site weighs the same."""

    mean: Tensor
    scale: Tensor
    rows: Tensor
    weights: Tensor

    def __init__(self, looks: Sequence[Tensor]) -> None:
        """`looks` has [N, L] for each site."""
        super().__init__()
        looks = [each[: MOST_ROWS // len(looks)].double() for each in looks]
        rows, sizes = torch.cat(looks), torch.tensor([len(each) for each in looks])
        site = torch.repeat_interleave(sizes)
        mean, spread = rows.mean(0), rows.std(0, correction=0) + 1e-4
        distances = squared_distances((rows - mean) / spread, (rows - mean) / spread)
        width = 2 * distances.median().clamp_min(1e-6)
        ridge = RIDGE * sizes[site] / sizes.max()
        inverse = torch.linalg.inv((-distances / width).exp() + ridge.diag())
        wanted = torch.eye(len(looks), dtype=torch.double)[site]
        wanted = wanted * (sizes.max() / sizes) ** LIFT
        weights, scale = inverse @ wanted, spread * width.sqrt()
        kept = {"mean": mean, "scale": scale, "rows": (rows - mean) / scale, "weights": weights}
        for name, tensor in kept.items():
            self.register_buffer(name, tensor.float())
        # Each row as it would be routed had it been left out, which has a closed form.
        right = (wanted - weights / inverse.diag()[:, None]).argmax(1) == site
        self.accuracies = [each.double().mean().item() for each in right.split(sizes.tolist())]

    def forward(self, images: Tensor) -> Tensor:
        """Images [B, C, H, W] in [0, 1] to the numbers of their sites [B]."""
        distances = squared_distances((look(images) - self.mean) / self.scale, self.rows)
        # Far from every site the kernel would underflow. A common factor changes no choice.
        nearness = (distances.amin(1, keepdim=True) - distances).exp()
        return (nearness @ self.weights).argmax(1)
