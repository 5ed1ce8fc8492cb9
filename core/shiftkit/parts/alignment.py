from shiftkit.engine.view import View
from shiftkit.parts.base import Part, S
from shiftkit.parts.loss import Terms


class Alignment(Part[S]):
    """A loss between two streams. If it owns parameters, a stage names it under `train`."""

    def forward(self, first: View, second: View) -> Terms:
        """The two may differ in length, and either may hold features and no images."""
        raise NotImplementedError
