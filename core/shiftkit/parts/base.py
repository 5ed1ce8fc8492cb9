"""What every part is."""

from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor, nn

from shiftkit.data.preprocessing import Preprocessing
from shiftkit.engine.rows import Rows
from shiftkit.engine.step import Step
from shiftkit.recipe.scenario import Episode
from shiftkit.recipe.spec import Spec

Statistics = Mapping[str, float]


@dataclass(frozen=True)
class Setup:
    """What a part knows of its run when it is built."""

    # Those known so far. When more arrive, the part is built again and its state carries over.
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    # Of the backbone's output for a neck, prompt or router; of the head's input for the rest.
    width: int
    device: torch.device
    # Saved weights are about to be loaded, so there is no need to fetch pretrained ones.
    restoring: bool
    # Finds a part that the spec `reads`. Call it when needed: a stored part would be saved twice.
    part: Callable[[str], Any]
    # A context in which a large frozen network runs at the backbone's precision.
    autocast: Callable[[], AbstractContextManager[Any]]
    # `once(key, parts, compute)` remembers a tensor until one of the named parts changes.
    once: Callable[[Hashable, Collection[str], Callable[[], Tensor]], Tensor]


class Pretrained(NamedTuple):
    """The file that all of a part's state was read from."""

    name: str
    file: Path
    # Whether it can be fetched again by name, so that a run need not store it while it is frozen.
    on_hub: bool


class Resizable(nn.Module):
    """A module whose own tensors may grow: they take the saved shapes when it is loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_take_saved_shapes)


class Part[S: Spec](Resizable):
    """Lives for the whole run, and keeps all of its state in its `state_dict`."""

    pretrained: Pretrained | None = None
    # Whether its convolutions can take the faster memory layout.
    channels_last = True

    def __init__(self, spec: S, setup: Setup) -> None:
        super().__init__()
        self.spec = spec
        self.setup = setup
        self.notes: dict[str, Tensor] = {}

    @classmethod
    def defines(cls, hook: str) -> bool:
        """Whether it has its own `begin_episode`, `fit` or `observe`."""
        return getattr(cls, hook) is not getattr(Part, hook)

    def note(self, **values: Tensor) -> None:
        """Reports values of this step or batch. Their means go to the log or the scores."""
        self.notes |= {name: value.detach().float().mean() for name, value in values.items()}

    def trainable(self) -> list[nn.Parameter]:
        """What a stage that names the part under `train` updates. Asked as each stage starts."""
        return list(self.parameters())

    def begin_episode(self, episode: Episode) -> None:
        """Called before an episode's first stage. This is the time to grow."""

    def fit(self, rows: Rows) -> Statistics | None:
        """Called with a whole set when a stage's `fit` table says. What it returns is logged."""
        raise NotImplementedError

    def observe(self, step: Step) -> None:
        """Called without gradients after each step of a stage that uses the part."""

    def pictures(self) -> Mapping[str, Image]:
        """Asked once the run has trained. The report shows each under its title."""
        return {}

    def export(self, folder: Path) -> None:
        """Called then too, to write it in another library's format. `folder` is not yet made."""


def _take_saved_shapes(part: nn.Module, state: Mapping[str, Any], prefix: str, *_: Any) -> None:
    own = [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]
    for name, tensor in own:
        saved = state.get(prefix + name)
        if saved is not None and (saved.shape, saved.dtype) != (tensor.shape, tensor.dtype):
            tensor.data = torch.empty_like(saved, device=tensor.device)
