from collections.abc import Iterable

from PIL.Image import Image

from shiftkit.recipe.spec import Spec


class Dataset[S: Spec]:
    """Images that come from code rather than from files. It can stand for any domain."""

    def __init__(self, spec: S) -> None:
        self.spec = spec

    def labelled_images(self) -> Iterable[tuple[Image, str | None]]:
        """Each image with the name of its class, the same on every call."""
        raise NotImplementedError
