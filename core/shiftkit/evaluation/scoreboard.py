"""Scoring a run's domains after each stage. Nothing here feeds back into training."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from torch import Tensor

from shiftkit.data.domains import Domain, RunData
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.scores import score
from shiftkit.progress import Advance, Progress


class Scoreboard:
    def __init__(self, classifier: Classifier, data: RunData) -> None:
        self.classifier = classifier
        self.domains: dict[str, Domain] = {}
        # The name of each scored set, by its key under `[data]` and then its number.
        self.names: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for key in ("validation", "target", "test") if data.classes else ():
            group = {n: domain for n, domain in data.domains[key].items() if len(domain.pool)}
            titles = [domain.name for domain in group.values()]
            for place, (number, domain) in enumerate(group.items(), start=1):
                suffix = f" #{place}" if titles.count(domain.name) > 1 else ""
                self.names[key][number] = name = f"{key} {domain.name}{suffix}"
                self.domains[name] = domain
        self.stages: list[dict[str, Any]] = []
        self.first_predictions: dict[str, Tensor] = {}

    def record(self, about: Mapping[str, object], progress: Progress) -> dict[str, Any]:
        images = sum(len(domain.pool) for domain in self.domains.values())
        with progress.task("scoring", images * len(self.classifier.models)) as advance:
            sets = {name: self._describe(name, advance) for name in self.domains}
        self.stages.append({**about, "sets": sets})
        return self.stages[-1]

    def _describe(self, name: str, advance: Advance) -> dict[str, Any]:
        classifier, domain = self.classifier, self.domains[name]
        notes: defaultdict[str, float] = defaultdict(float)
        confidence, predicted = classifier.probabilities(domain.pool, advance, notes=notes).max(1)
        first = self.first_predictions.setdefault(name, predicted)
        labels = domain.listing.label_numbers(classifier.classes, classifier.reject_label)
        scores = score(predicted, labels, classifier.answers)
        counts = predicted.bincount(minlength=len(classifier.answers)).tolist()
        described = {
            "images": len(predicted),
            **(asdict(scores) if scores else {}),
            "confidence": confidence.mean().item(),
            "changed": (predicted != first).double().mean().item(),
            "predicted": dict(zip(classifier.answers, counts, strict=True)),
        }
        if classifier.refines and scores:
            plain = classifier.probabilities(domain.pool, plain=True).argmax(1)
            if unrefined := score(plain, labels, classifier.answers):
                described["unrefined"] = asdict(unrefined)
        return described | ({"statistics": dict(notes)} if notes else {})

    def metrics(self) -> dict[str, Any]:
        """`before` is how the first stage left things, if another followed it."""
        first, last = self.stages[0], self.stages[-1]
        before = {"before": first["sets"]} if first is not last else {}
        return before | {"after": last["sets"], "stages": self.stages}
