from shiftkit.data.batch import Batch
from shiftkit.engine.view import View
from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec


class Transform[S: Spec](Part[S]):
    """What a stream goes `through`: augmentation, mixing or perturbation.

    On a drawn stream it gets images at their stored size, and whatever margin it leaves is
    cropped afterwards. It should draw its random parameters for each image separately.
    """

    def forward(self, view: View) -> Batch:
        """Usually `view.batch.replace(images=...)`. Labels carry over unless it replaces them."""
        raise NotImplementedError
