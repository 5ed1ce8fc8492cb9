from torch import Tensor

from shiftkit.engine.view import View
from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec


class Predictor[S: Spec](Part[S]):
    """Replaces the plain softmax at prediction. It must treat each image independently."""

    def forward(self, view: View) -> Tensor:
        """Probabilities [B, K], or [B, K + 1] if the spec has a `reject_label`."""
        raise NotImplementedError
