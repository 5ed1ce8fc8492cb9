"""What a sweep reads from a run's metrics: the score that it reports, and those it selects by."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Literal

Selection = Literal["source", "label-free", "oracle"]
Set = Mapping[str, Any]


@dataclass(frozen=True)
class Scores:
    """Each runs from 0 to 1, and is None if the run has no images or labels for it."""

    score: float | None
    validation: float | None
    information: float | None
    # Whether the validation images are those that `score` is of.
    validation_leaks: bool
    caveats: tuple[str, ...]
    # Whether the run itself chose its weights by the labels of a target or test set.
    oracle: bool = False

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> Scores:
        validation, targets, tests = (
            [each for name, each in metrics["after"].items() if name.startswith(kind)]
            for kind in ("validation", "target", "test")
        )
        reported = tests or targets or validation
        return cls(
            score=_mean(reported, metrics["metric"]),
            validation=_mean(validation, metrics["metric"]),
            information=_mean(targets or tests, "information"),
            validation_leaks=reported is validation or "validation_is_scored" in metrics,
            caveats=tuple(metrics.get("caveats", ())),
            oracle="oracle" in metrics,
        )

    def by(self, selection: Selection) -> float | None:
        every = {"source": self.validation, "label-free": self.information, "oracle": self.score}
        return every[selection]


def _mean(sets: list[Set], key: str) -> float | None:
    values = [each[key] for each in sets if key in each]
    return fmean(values) if values else None
