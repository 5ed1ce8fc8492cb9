"""Random parts of a domain, as positions in its order by content."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from shiftkit.data.listing import NO_LABEL
from shiftkit.seeds import generator


def hold_out(labels: Sequence[object], share: float, seed: int) -> tuple[list[int], list[int]]:
    """Those kept, and a share that is held out, which leaves every class at least one image."""
    order = torch.randperm(len(labels), generator=generator(seed, "holdout")).tolist()
    spared = set({labels[position]: position for position in order}.values())
    held = [position for position in order if position not in spared][: round(share * len(order))]
    return sorted(set(order) - set(held)), sorted(held)


def draw_shots(labels: Sequence[int], shots: int, seed: int) -> list[int]:
    """`shots` of each class, or all that it has."""
    seen: Counter[int] = Counter()
    drawn = []
    for position in torch.randperm(len(labels), generator=generator(seed, "shots")).tolist():
        seen[label := labels[position]] += 1
        if label != NO_LABEL and seen[label] <= shots:
            drawn.append(position)
    return sorted(drawn)


def cut_into_chunks(size: int, chunks: int, seed: int, domain: int) -> list[Tensor]:
    """Disjoint chunks that cover the domain and differ in size by one at most."""
    order = torch.randperm(size, generator=generator(seed, "chunks", domain))
    return [chunk.sort().values for chunk in order.tensor_split(chunks)]
