"""Scenarios: how domains become episodes, and which sets each episode may read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

# The sets that an episode can hold, and whether parts see their labels.
SET_IS_LABELLED = {"source": True, "target": False, "labelled_target": True}


@dataclass(frozen=True)
class Episode:
    """One period of a run. Domains are numbered with the sources first, then the targets."""

    number: int
    kind: Literal["source", "target"]
    # The domains that each readable set pools. A set that the scenario hides is absent.
    sets: Mapping[str, tuple[int, ...]]
    # Its target is cut at random into `chunks`, and it holds only this one, counting from 1.
    chunk: int = 1
    chunks: int = 1
    # The classes that its sources have, as places in `setup.classes`. A run fills them in.
    classes: tuple[int, ...] = ()

    @property
    def domains(self) -> set[int]:
        return {domain for domains in self.sets.values() for domain in domains}


@dataclass(frozen=True)
class Scenario:
    sources: Literal["unseen", "pooled", "in-turn"] = "pooled"
    targets: Literal["unseen", "pooled", "in-turn"] = "unseen"
    source_stays: bool = False
    labelled_target: bool = False
    least_sources: int = 1
    # Whether each source is a task that brings new classes.
    tasks: bool = False

    @property
    def is_continual(self) -> bool:
        return "in-turn" in (self.sources, self.targets)

    @property
    def is_source_free(self) -> bool:
        return self.targets != "unseen" and not self.source_stays

    def episodes(
        self, sources: tuple[int, ...], targets: tuple[int, ...], chunks: Mapping[int, int]
    ) -> list[Episode]:
        """`chunks` says in how many a target arrives, if not whole."""
        episodes: list[Episode] = []
        for group in _over_time(sources, self.sources):
            # Sources in turn may carry on from those of an earlier run.
            number = group[0] if self.sources == "in-turn" else 0
            episodes.append(Episode(number, "source", {"source": group}))
        for group in _over_time(targets, self.targets):
            sets = {"source": sources} if self.source_stays else {}
            sets["target"] = group
            if self.labelled_target:
                sets["labelled_target"] = group
            count = chunks.get(group[0], 1)
            for chunk in range(1, count + 1):
                episodes.append(Episode(len(episodes), "target", sets, chunk, count))
        return episodes


def _over_time(domains: tuple[int, ...], how: str) -> list[tuple[int, ...]]:
    if how == "unseen":
        return []
    return [domains] if how == "pooled" else [(each,) for each in domains]


SCENARIOS = {
    "supervised": Scenario(),
    "domain-generalisation": Scenario(least_sources=2),
    "unsupervised": Scenario(targets="pooled", source_stays=True),
    "semi-supervised": Scenario(targets="pooled", source_stays=True, labelled_target=True),
    "source-free": Scenario(targets="pooled"),
    "continual": Scenario(targets="in-turn"),
    "domain-incremental": Scenario(sources="in-turn"),
    "class-incremental": Scenario(sources="in-turn", tasks=True),
    "zero-shot": Scenario(sources="unseen"),
}
