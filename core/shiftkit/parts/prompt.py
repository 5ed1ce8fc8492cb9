from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from shiftkit.engine.view import View
from shiftkit.parts.base import Part, S


@dataclass(frozen=True)
class Prompting:
    """Extra input to a backbone, for each image. A backbone's spec `gives` what it takes."""

    # "tokens": rows [B, L, D] that join the sequence at a block.
    tokens: Mapping[int, Tensor] = field(default_factory=dict)
    # "prefixes": keys and values, each [B, L, D], for the attention of a block.
    prefixes: Mapping[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


class Prompt(Part[S]):
    """Trainable input to a backbone."""

    def forward(self, view: View) -> Prompting:
        """Chooses by `view.route` or `view.query`; the view's features do not exist yet."""
        raise NotImplementedError
