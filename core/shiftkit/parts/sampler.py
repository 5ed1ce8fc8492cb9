from shiftkit.data.batch import Batch
from shiftkit.engine.view import View
from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec


class Sampler[S: Spec](Part[S]):
    """A model of a distribution. It defines `draw`, `forward` or both."""

    def draw(self, count: int) -> Batch | None:
        """Fresh samples, for a stream that draws from it; None while it has none to give."""
        raise NotImplementedError

    def forward(self, view: View) -> Batch:
        """The view's rows moved toward the distribution, for a stream that goes through it."""
        raise NotImplementedError
