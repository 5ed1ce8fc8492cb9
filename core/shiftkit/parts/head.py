from torch import Tensor

from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec


class Neck[S: Spec](Part[S]):
    """Between backbone and head. Its output is what other parts call features."""

    width: int

    def forward(self, encoded: Tensor) -> Tensor:
        """[B, setup.width] to [B, width]."""
        raise NotImplementedError


class Head[S: Spec](Part[S]):
    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        """Features [B, D] to logits [B, K]. A head per domain picks by `route` [B]."""
        raise NotImplementedError
