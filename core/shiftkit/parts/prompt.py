from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from shiftkit.engine.view import View
from shiftkit.parts.base import Part
from shiftkit.recipe.spec import Spec


@dataclass(frozen=True)
class Prompting:
    """Extra input to a backbone, for each image. A backbone's spec `gives` what it takes."""

    # "tokens": rows [B, L, D] that join the sequence at a block, and stay in it.
    tokens: Mapping[int, Tensor] = field(default_factory=dict)
    # "prefixes": keys and values, each [B, L, D], for the attention of a block.
    prefixes: Mapping[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    # Whether the backbone's output is the mean of what these tokens become.
    read_out: bool = False
    # The share of the image's own tokens that the backbone may leave out.
    dropped: float = 0.0

    def __getitem__(self, rows: slice) -> Prompting:
        return replace(
            self,
            tokens={block: each[rows] for block, each in self.tokens.items()},
            prefixes={n: (keys[rows], values[rows]) for n, (keys, values) in self.prefixes.items()},
        )


class Prompt[S: Spec](Part[S]):
    """Trainable input to a backbone."""

    def forward(self, view: View) -> Prompting:
        """Chooses by `view.route` or `view.query`; the view's features do not exist yet."""
        raise NotImplementedError


class TextPrompt[S: Spec](Part[S]):
    """Trainable input to a backbone's text tower. A head reads it."""

    def domains(self) -> int:
        """How many domains have a text of their own; 1 if they all share one."""
        return 1

    def is_final(self, domain: int) -> bool:
        """Whether that domain's text can no longer change."""
        return False

    def forward(self, domain: int) -> tuple[Sequence[str], Tensor]:
        """The words for each class, and the embeddings [1 or K, L, D] that go before them."""
        raise NotImplementedError
