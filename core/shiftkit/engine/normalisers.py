"""Normalisation layers: finding them, and holding or replacing their running statistics."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import nn

NORMALISERS = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.InstanceNorm2d),
    *(nn.GroupNorm, nn.LayerNorm, nn.RMSNorm),
)


def normalisers(part: nn.Module) -> list[nn.Module]:
    return [module for module in part.modules() if isinstance(module, NORMALISERS)]


def with_running_statistics(parts: Iterable[nn.Module]) -> list[Any]:
    modules = (module for part in parts for module in part.modules())
    return [module for module in modules if getattr(module, "track_running_stats", False)]


@contextmanager
def statistics_held(layers: Iterable[Any]) -> Iterator[None]:
    """The layers still normalise by the batch, but their running statistics stand still."""
    tracking = [layer for layer in layers if layer.track_running_stats]
    for layer in tracking:
        layer.track_running_stats = False
    try:
        yield
    finally:
        for layer in tracking:
            layer.track_running_stats = True


def replace_statistics(layers: Sequence[Any], forward_all: Callable[[], None]) -> None:
    """Makes the running statistics the mean of those of the batches that `forward_all` passes."""
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.reset_running_stats()
        layer.train().momentum = None  # a cumulative average
    forward_all()
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.eval().momentum = momentum
