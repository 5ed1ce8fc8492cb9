"""Scoring a run's domains after each stage. Nothing here feeds back into training."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from torch import Tensor

from shiftkit.data.domains import Domain, RunData
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.scores import score
from shiftkit.progress import Progress


class Scoreboard:
    def __init__(self, classifier: Classifier, data: RunData) -> None:
        self.classifier = classifier
        self.domains: dict[str, Domain] = {}
        for key in ("validation", "target", "test") if data.classes else ():
            group = [domain for domain in data.domains[key].values() if len(domain.pool)]
            names = [domain.name for domain in group]
            for number, domain in enumerate(group, start=1):
                suffix = f" #{number}" if names.count(domain.name) > 1 else ""
                self.domains[f"{key} {domain.name}{suffix}"] = domain
        self.stages: list[dict[str, Any]] = []
        self.first_predictions: dict[str, Tensor] = {}

    def record(self, about: Mapping[str, object], progress: Progress) -> dict[str, Any]:
        sets = {}
        images = sum(len(domain.pool) for domain in self.domains.values())
        with progress.task("scoring", images * len(self.classifier.models)) as advance:
            for name, domain in self.domains.items():
                probabilities = self.classifier.probabilities(domain.pool, advance)
                sets[name] = self._describe(name, domain, probabilities)
        self.stages.append({**about, "sets": sets})
        return self.stages[-1]

    def _describe(self, name: str, domain: Domain, probabilities: Tensor) -> dict[str, Any]:
        classifier = self.classifier
        confidence, predicted = probabilities.max(1)
        first = self.first_predictions.setdefault(name, predicted)
        labels = domain.listing.label_numbers(classifier.classes, classifier.reject_label)
        scores = score(predicted, labels, classifier.answers)
        counts = predicted.bincount(minlength=len(classifier.answers)).tolist()
        return {
            "images": len(predicted),
            **(asdict(scores) if scores else {}),
            "confidence": confidence.mean().item(),
            "changed": (predicted != first).double().mean().item(),
            "predicted": dict(zip(classifier.answers, counts, strict=True)),
        }

    def metrics(self) -> dict[str, Any]:
        """`before` is how the first stage left things, if another followed it."""
        first, last = self.stages[0], self.stages[-1]
        before = {"before": first["sets"]} if first is not last else {}
        return before | {"after": last["sets"], "stages": self.stages}
