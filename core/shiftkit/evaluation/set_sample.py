"""What an observer is shown of a scored set when a run finishes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Moment:
    features: NDArray[np.float32]  # [rows, D], of the first model
    predicted: list[str]


@dataclass(frozen=True)
class Change:
    """An image whose prediction is not what it first was."""

    name: str
    pixels: NDArray[np.uint8]  # [H, W, C]
    before: str
    after: str
    label: str | None


@dataclass(frozen=True)
class SetSample:
    is_source: bool
    labels: list[str | None]
    before: Moment  # when it was first scored
    after: Moment
    changes: list[Change]  # none of the source, whose images must not travel with the model
