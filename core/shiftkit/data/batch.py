"""What parts receive: rows with named fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Labels:
    target: Tensor  # classes [B], or probabilities [B, K]
    weight: Tensor  # [B]; a row of weight 0 is as good as unlabelled

    @classmethod
    def certain(cls, target: Tensor) -> Self:
        return cls(target, torch.ones(len(target), device=target.device))

    def __getitem__(self, rows: Tensor | slice) -> Labels:
        return Labels(self.target[rows], self.weight[rows])

    def hard(self) -> Tensor:
        return self.target if self.target.ndim == 1 else self.target.argmax(1)

    def soft(self, classes: int) -> Tensor:
        if self.target.ndim == 2:
            return self.target
        return (self.target[:, None] == torch.arange(classes, device=self.target.device)).float()

    @staticmethod
    def join(pieces: Sequence[Labels | None]) -> Labels | None:
        """None if any piece is; soft if any piece is."""
        known = [piece for piece in pieces if piece is not None]
        if len(known) < len(pieces):
            return None
        classes = max((p.target.shape[1] for p in known if p.target.ndim == 2), default=0)
        targets = [piece.soft(classes) if classes else piece.target for piece in known]
        return Labels(torch.cat(targets), torch.cat([piece.weight for piece in known]))


@dataclass(frozen=True)
class Batch:
    """Rows of images, or of features that enter the model at the head."""

    index: Tensor  # [B]: a number that an image keeps for the whole run; -1 for a made-up row
    domain: Tensor  # [B]: sources count from 0, and targets follow them
    images: Tensor | None = None  # [B, C, H, W], uint8 or float in [0, 1]
    features: Tensor | None = None  # [B, D]
    labels: Labels | None = None  # None where the scenario hides them
    extras: Mapping[str, Tensor] = field(default_factory=dict)  # each [B, ...]

    @classmethod
    def made_up(cls, features: Tensor, labels: Labels | None = None) -> Self:
        """Features [B, D] that belong to no image."""
        index = torch.full((len(features),), -1, device=features.device)
        return cls(index, torch.zeros_like(index), features=features, labels=labels)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Tensor | slice) -> Batch:
        return Batch(
            self.index[rows],
            self.domain[rows],
            None if self.images is None else self.images[rows],
            None if self.features is None else self.features[rows],
            None if self.labels is None else self.labels[rows],
            {name: values[rows] for name, values in self.extras.items()},
        )

    def replace(self, **fields: Any) -> Batch:
        return replace(self, **fields)

    @staticmethod
    def join(batches: Sequence[Batch]) -> Batch:
        """One batch after another, with the fields that all of them have."""
        images = [batch.images for batch in batches if batch.images is not None]
        if len({each.dtype for each in images}) > 1:
            images = [as_float(each) for each in images]
        features = [batch.features for batch in batches if batch.features is not None]
        return Batch(
            torch.cat([batch.index for batch in batches]),
            torch.cat([batch.domain for batch in batches]),
            torch.cat(images) if len(images) == len(batches) else None,
            torch.cat(features) if len(features) == len(batches) else None,
            Labels.join([batch.labels for batch in batches]),
            {
                name: torch.cat([batch.extras[name] for batch in batches])
                for name in batches[0].extras
                if all(name in batch.extras for batch in batches)
            },
        )


def as_float(images: Tensor) -> Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images
