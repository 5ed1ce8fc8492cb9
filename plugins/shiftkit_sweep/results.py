"""A sweep's runs, gathered into rows: one for each setting, and one for each way to select."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev

from shiftkit_sweep.grid import Cell
from shiftkit_sweep.pairs import Pair
from shiftkit_sweep.scores import Scores, Selection

SELECTED = {
    "source": "selected by source validation",
    "label-free": "selected by a label-free score",
    "oracle": "oracle: selected by target labels",
}


@dataclass(frozen=True)
class Outcome:
    """One run. With neither scores nor an error, it is still to come."""

    recipe: str
    setting: str
    pair: Pair
    seed: int
    folder: Path | None
    scores: Scores | None
    error: str | None


@dataclass(frozen=True)
class Entry:
    """A score for each seed that has one, from the runs of `setting`."""

    setting: str
    by_seed: Mapping[int, float]
    failed: bool = False
    oracle: bool = False

    @property
    def mean(self) -> float | None:
        return fmean(self.by_seed.values()) if self.by_seed else None

    @property
    def spread(self) -> float | None:
        """The sample standard deviation over seeds."""
        return stdev(self.by_seed.values()) if len(self.by_seed) > 1 else None


@dataclass(frozen=True)
class Row:
    recipe: str
    # The setting, or how one was selected for each pair.
    label: str
    selection: Selection | None
    entries: Mapping[Pair, Entry]

    @property
    def oracle(self) -> bool:
        """Whether the scored labels chose anything: the setting, or a run's weights."""
        return self.selection == "oracle" or any(each.oracle for each in self.entries.values())

    @property
    def title(self) -> str:
        unsaid = self.oracle and self.selection != "oracle"
        return f"{self.label} (oracle)".lstrip() if unsaid else self.label

    @property
    def overall(self) -> Entry:
        """Each seed's mean over the pairs, for the seeds that have them all."""
        every = [entry.by_seed for entry in self.entries.values()]
        whole = [seed for seed in every[0] if all(seed in each for each in every)]
        means = {seed: fmean(each[seed] for each in every) for seed in whole}
        return Entry("" if self.selection else self.label, means)


@dataclass(frozen=True, repr=False)
class Results:
    folder: Path
    metric: str
    seeds: Sequence[int]
    runs: Sequence[Outcome]
    rows: Sequence[Row]

    @property
    def failed(self) -> list[Outcome]:
        return [run for run in self.runs if run.error]

    def __repr__(self) -> str:
        return f"Results('{self.folder}', {len(self.runs)} runs, {len(self.failed)} failed)"


def outcomes(
    cell: Cell, seeds: Sequence[int], ended: Mapping[Path, Scores | str]
) -> Iterator[Outcome]:
    """`ended` has the scores or the error of each run folder that has either."""
    about = (cell.recipe, cell.setting, cell.pair)
    if cell.refusal:
        yield from (Outcome(*about, seed, None, None, cell.refusal) for seed in seeds)
    for job in cell.jobs:
        end = ended.get(job.folder)
        scores, error = (None, end) if isinstance(end, str) else (end, None)
        yield Outcome(*about, job.seed, job.folder, scores, error)


def make_rows(runs: Sequence[Outcome], selections: Sequence[Selection]) -> Iterator[Row]:
    for recipe, own in groupby(runs, lambda run: run.recipe):
        cells: dict[str, dict[Pair, list[Outcome]]] = {}
        for run in own:
            cells.setdefault(run.setting, {}).setdefault(run.pair, []).append(run)
        for setting, by_pair in cells.items():
            entries = {pair: _entry(each) for pair, each in by_pair.items()}
            yield Row(recipe, setting, None, entries)
        pairs = next(iter(cells.values()))
        rivals = {pair: [by_pair[pair] for by_pair in cells.values()] for pair in pairs}
        for selection in selections if len(cells) > 1 else ():
            yield _selected(recipe, rivals, selection)


def _entry(runs: Sequence[Outcome]) -> Entry:
    scores = {run.seed: run.scores.score for run in runs if run.scores}
    by_seed = {seed: score for seed, score in scores.items() if score is not None}
    oracle = any(run.scores and run.scores.oracle for run in runs)
    return Entry(runs[0].setting, by_seed, any(run.error for run in runs), oracle)


def _selected(
    recipe: str, rivals: Mapping[Pair, Sequence[Sequence[Outcome]]], selection: Selection
) -> Row:
    entries = {pair: _best(each, selection) for pair, each in rivals.items()}
    runs = (run for settings in rivals.values() for each in settings for run in each)
    if selection == "source" and any(run.scores and run.scores.validation_leaks for run in runs):
        return Row(recipe, "oracle: selected by validation on scored images", "oracle", entries)
    return Row(recipe, SELECTED[selection], selection, entries)


def _best(settings: Sequence[Sequence[Outcome]], selection: Selection) -> Entry:
    """By the mean over seeds, among the settings that have every seed. The first wins a tie."""
    ranked = []
    for runs in settings:
        values = [run.scores.by(selection) for run in runs if run.scores]
        known = [value for value in values if value is not None]
        if len(known) == len(runs):
            ranked.append((fmean(known), runs))
    return _entry(max(ranked, key=lambda each: each[0])[1]) if ranked else Entry("", {})
