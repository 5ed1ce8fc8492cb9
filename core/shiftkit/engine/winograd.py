"""3×3 convolutions by Winograd's F(4×4, 3×3) (Lavin and Gray, 2016), for fp32 on a CPU.

A tile of 4×4 outputs is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A, for its 6×6 inputs d and the kernel g. That is 36
products instead of 144. torch's own convolutions are direct, and already at the processor's limit.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from torch.nn.grad import conv2d_input, conv2d_weight
from torch.overrides import TorchFunctionMode

type Matrix = tuple[tuple[float, ...], ...]

BT = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
G = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
AT = ((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))
A = tuple(zip(*AT, strict=True))

# Below these, the transforms and the tiles' overhang cost more than the products save.
LEAST_CHANNELS, LEAST_TILES, LEAST_PIXELS_IN_A_TILE = 64, 32, 9
TILES_IN_CACHE = 256


class Sparse(NamedTuple):
    """A matrix in compressed rows. `embedding_bag` is torch's fastest product with one."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> Sparse:
        rows, order = rows.flatten().int().sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(height).int(), out_int32=True)
        return cls(columns.flatten()[order].int(), starts, values.flatten()[order])

    def __matmul__(self, dense: Tensor) -> Tensor:
        rows = dense.detach().flatten(0, -2)
        return embedding_bag(
            self.columns, rows, self.starts, mode="sum", per_sample_weights=self.values
        )


class Transform:
    """Applies `matrix` [6, side] along both axes of tiles that lie four pixels apart.

    As one sparse matrix, it pads, cuts and transforms in a single pass.
    """

    def __init__(self, matrix: Matrix, margin: int, count: int, height: int, width: int) -> None:
        def along(length: int) -> list[Tensor]:
            """Of each entry that meets a pixel: its tile, point, pixel and value."""
            small = torch.tensor(matrix, dtype=torch.float32)
            point, offset = small.nonzero().T
            tile = torch.arange(_tiles(length))[:, None]
            pixel = 4 * tile + offset - margin
            entries = torch.broadcast_tensors(tile, point, pixel, small[point, offset])
            return [each[(pixel >= 0) & (pixel < length)] for each in entries]

        (ty, py, y, vy), (tx, px, x, vx) = (each[:, None] for each in along(height)), along(width)
        image = torch.arange(count)[:, None, None]
        tile = (image * _tiles(height) + ty) * _tiles(width) + tx
        pixel = (image * height + y) * width + x
        point, values = 6 * py + px, (vy * vx).expand_as(pixel)
        tiles = count * _tiles(height) * _tiles(width)
        self._forth = Sparse.of(36 * tile + point, pixel, values, 36 * tiles)
        self._back = Sparse.of(pixel, tiles * point + tile, values, count * height * width)

    def to_tiles(self, pixels: Tensor) -> Tensor:
        """[B, H, W, C] to [36, T, C]."""
        return (self._forth @ pixels).unflatten(0, (-1, 36)).transpose(0, 1)

    def to_pixels(self, points: Tensor) -> Tensor:
        """The transpose of that: [36, T, C] to [B·H·W, C]."""
        return self._back @ points


@lru_cache(32)
def _transforms(count: int, height: int, width: int) -> tuple[Transform, Transform]:
    return Transform(BT, 1, count, height, width), Transform(A, 0, count, height, width)


def _tiles(length: int) -> int:
    return -(-length // 4)


def _in_chunks(images: Tensor) -> tuple[Tensor, ...]:
    """[B, C, H, W] as a few [b, H, W, C], whose tiles stay in the processor's cache."""
    each = _tiles(images.shape[2]) * _tiles(images.shape[3])
    at_once = TILES_IN_CACHE * min(torch.get_num_threads(), 4) // each
    return images.permute(0, 2, 3, 1).split(1 << max(at_once.bit_length() - 1, 0))


def _joined(chunks: list[Tensor], like: Tensor) -> Tensor:
    """Rows of pixels, as images [B, C, H, W] of the number and size of `like`."""
    return torch.cat(chunks).view(len(like), *like.shape[2:], -1).permute(0, 3, 1, 2)


def _both_ways(matrix: Matrix) -> Tensor:
    small = torch.tensor(matrix, dtype=torch.float32)
    return torch.kron(small, small)


class Convolution(torch.autograd.Function):
    """`conv2d(images, weight, padding=1)`, for images [B, C, H, W] and a weight [K, C, 3, 3]."""

    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        taps = weight.permute(0, 2, 3, 1).flatten(1, 2)
        kernels = _both_ways(G).expand(len(taps), 36, 9).bmm(taps).transpose(0, 1)  # [36, K, C]
        context.save_for_backward(images, weight, kernels)
        outputs = []
        for chunk in _in_chunks(images):
            inward, outward = _transforms(*chunk.shape[:3])
            outputs.append(outward.to_pixels(inward.to_tiles(chunk) @ kernels.mT))
        return _joined(outputs, images).detach()  # not a view, so that it may be changed in place

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
        images, weight, kernels = context.saved_tensors
        by_images, by_weight = context.needs_input_grad
        if torch.is_grad_enabled():  # a second derivative will follow
            return (
                conv2d_input(images.shape, weight, slope, padding=1),
                conv2d_weight(images, weight.shape, slope, padding=1),
            )
        to_images, to_kernels = [], None
        for chunk, sloped in zip(_in_chunks(images), _in_chunks(slope), strict=True):
            inward, outward = _transforms(*chunk.shape[:3])
            points = outward.to_tiles(sloped.contiguous())
            if by_images:
                to_images.append(inward.to_pixels(points @ kernels))
            if by_weight:
                pair = points.mT, inward.to_tiles(chunk)
                to_kernels = torch.bmm(*pair) if to_kernels is None else to_kernels.baddbmm_(*pair)
        to_weight = None
        if to_kernels is not None:
            taps = _both_ways(G).T.expand(len(weight), 9, 36).bmm(to_kernels.transpose(0, 1))
            to_weight = taps.unflatten(1, (3, 3)).permute(0, 3, 1, 2)
        return _joined(to_images, images) if by_images else None, to_weight


def suits(network: nn.Module) -> bool:
    """Whether it has a layer that could gain. The gain is only known for AVX2."""
    layers = (each for each in network.modules() if isinstance(each, nn.Conv2d))
    has_one = any(_is_wide_3x3(each.weight) for each in layers)
    return has_one and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _is_wide_3x3(weight: Tensor) -> bool:
    return (
        weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= LEAST_CHANNELS
        and weight.is_cpu
        and weight.dtype == torch.float32
        # Its output is channels-last, which not every network can take.
        and weight.is_contiguous(memory_format=torch.channels_last)
    )


def _gains(images: Tensor, weight: Tensor, bias: Tensor | None = None, *layout: object) -> bool:
    if layout != ((1, 1), (1, 1), (1, 1), 1) or images.ndim != 4 or not _is_wide_3x3(weight):
        return False
    count, _, height, width = images.shape
    each = _tiles(height) * _tiles(width)
    return count * each >= LEAST_TILES and height * width >= LEAST_PIXELS_IN_A_TILE * each


class Winograd(TorchFunctionMode):
    """Inside, each convolution that gains by it is computed so."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        if function is not torch.conv2d or options or not _gains(*arguments):
            return function(*arguments, **(options or {}))
        images, weight, bias = arguments[:3]
        outputs = Convolution.apply(images.contiguous(memory_format=torch.channels_last), weight)
        return outputs if bias is None else outputs.add_(bias[:, None, None])
