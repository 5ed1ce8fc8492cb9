import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from shiftkit.parts import Batch, Transform, View
from shiftkit_safe import InFrameSpec


def move_in_frame(images: Tensor, sides: Tensor, radians: Tensor, place: Tensor) -> Tensor:
    """Shrinks images [B, C, H, W] to sides [B, 2], turns them, and shrinks them again to fit.

    `place` [B, 2] runs from −1 to 1 across the room that is left. The edge fills that room.
    """
    cos, sin, aspect = radians.cos(), radians.sin(), images.shape[2] / images.shape[3]
    turn = torch.stack([cos, -sin * aspect, sin / aspect, cos], 1).view(-1, 2, 2)
    reach = (turn * sides[:, None]).abs().sum(2)  # of the corners, where the frame ends at 1
    fit = 1 / reach.amax(1, keepdim=True).clamp_min(1)
    shift = (1 - fit * reach) * place
    turn_back = torch.stack([cos, sin * aspect, -sin / aspect, cos], 1).view(-1, 2, 2)
    back = turn_back / (fit * sides)[:, :, None]
    matrix = torch.cat([back, -back @ shift[:, :, None]], 2)
    grid = affine_grid(matrix, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


class InFrame(Transform[InFrameSpec]):
    def forward(self, view: View) -> Batch:
        images, spec = view.images, self.spec
        chance = torch.rand(len(images), 6, device=images.device)
        touched = chance[:, :1] >= spec.untouched
        sides = 1 - touched * spec.shrink * chance[:, 1:3]
        radians = touched[:, 0] * math.radians(spec.degrees) * (2 * chance[:, 3] - 1)
        moved = move_in_frame(images, sides, radians, 2 * chance[:, 4:] - 1)
        return view.batch.replace(images=moved)
