"""Carrying a part's state over to a copy of it that was built for more classes."""

from collections.abc import Mapping

import torch
from torch import Tensor


def shapes_of(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: tensor.shape for key, tensor in state.items()}


def widened(learnt: Tensor, built_as: torch.Size | None, fresh: Tensor | None) -> Tensor:
    """`learnt`, with room for the new classes after its own.

    Its class axes are those in which a `fresh` part's tensor differs from the shape that this one
    was `built_as`. The new entries are the fresh ones, or zero if it has grown in other ways too.
    """
    if fresh is None or built_as is None or fresh.shape == built_as:
        return learnt
    sides = zip(learnt.shape, built_as, fresh.shape, strict=True)
    shape = tuple(now if old == new else new for now, old, new in sides)
    wider = fresh.clone() if fresh.shape == shape else learnt.new_zeros(shape)
    wider[tuple(map(slice, learnt.shape))] = learnt
    return wider
