from torch import Tensor

from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec


class Router[S: Spec](Part[S]):
    """Chooses an image's prompt and head at prediction. Training goes by a row's own domain."""

    def forward(self, query: Tensor) -> Tensor:
        """Unprompted backbone outputs [B, D] to domain numbers [B]."""
        raise NotImplementedError
