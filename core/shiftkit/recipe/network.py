"""The spec of a backbone that is made from a whole classifier, trained elsewhere."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from shiftkit.recipe.spec import BackboneSpec
from shiftkit.recipe.table import Table


class Cut(Table):
    """How the classifier was taken apart, which is also how to put it together again."""

    outputs: int = Field(ge=1)
    # The linear layer whose place the head takes. With none, the features are the logits.
    layer: str | None = None
    gives_probabilities: bool = False
    # What the checkpoint had before each key, and its keys that were not the classifier's.
    prefix: str = ""
    other_keys: list[str] = []


class NetworkSpec(BackboneSpec):
    """A plugin that offers one of these lets every verb take its library's classifiers."""

    # The package that builds them, as in `--arch LIBRARY:NAME`.
    library: ClassVar[str]
    # Whether `--arch` can name them.
    has_architectures: ClassVar[bool] = False

    cut: Cut | None = Field(None, description="Written when a classifier is imported")

    @classmethod
    def recognises(cls, config: Mapping[str, Any]) -> bool:
        """Whether a hub repository or a folder with this `config.json` is its library's."""
        return False
