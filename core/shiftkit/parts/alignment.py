from shiftkit.engine.view import View
from shiftkit.parts.base import Part
from shiftkit.parts.loss import Terms
from shiftkit.recipe.spec import Spec


class Alignment[S: Spec](Part[S]):
    """A loss between two streams. If it owns parameters, a stage names it under `train`."""

    def forward(self, first: View, second: View) -> Terms:
        """The two may differ in length, and either may hold features and no images."""
        raise NotImplementedError
