"""Scoring a run's domains after each stage. Nothing here feeds back into training."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor

from shiftkit.data.domains import RunData
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.samples import Samples
from shiftkit.evaluation.scored_sets import scored_sets
from shiftkit.evaluation.scores import information, score
from shiftkit.evaluation.set_sample import SetSample
from shiftkit.progress import Advance, Progress
from shiftkit.recipe.scenario import Episode
from shiftkit.runs.tensors import Snapshot


class Scoreboard:
    def __init__(
        self, classifier: Classifier, data: RunData, earlier: Sequence[dict[str, Any]]
    ) -> None:
        """`earlier` are the records of a run that this one continues."""
        self.classifier = classifier
        self.sets = scored_sets(data, earlier)
        self.tasks = len(data.tasks)
        self.stages = list(earlier)
        self.first_predictions: dict[str, Tensor] = {}
        self._samples = Samples(classifier, self.sets)

    def save(self, snapshot: Snapshot) -> None:
        snapshot.facts["scores"] = self.stages
        snapshot.put("predictions", self.first_predictions)
        self._samples.save(snapshot)

    def resume(self, snapshot: Snapshot) -> None:
        self.stages = snapshot.facts["scores"]
        self.first_predictions = snapshot.group("predictions")
        self._samples.resume(snapshot)

    def record(
        self, about: Mapping[str, object], episode: Episode, progress: Progress
    ) -> dict[str, Any]:
        to_come = range(episode.number + 1, self.tasks)
        due = [name for name in self.sets if self.sets[name].origin not in to_come]
        images = sum(len(self.sets[name].images.pool) for name in due)
        with progress.task("scoring", images * len(self.classifier.models)) as advance:
            sets = {name: self._describe(name, advance) for name in due}
        place = {"kind": episode.kind, "chunk": episode.chunk, "chunks": episode.chunks}
        self.stages.append({**about, **place, "domains": episode.sets[episode.kind], "sets": sets})
        return self.stages[-1]

    def _describe(self, name: str, advance: Advance) -> dict[str, Any]:
        classifier, domain = self.classifier, self.sets[name].images
        notes: defaultdict[str, float] = defaultdict(float)
        probabilities = classifier.probabilities(domain.pool, advance, notes=notes)
        confidence, predicted = probabilities.max(1)
        first = self.first_predictions.setdefault(name, predicted)
        self._samples.note(name, predicted)
        labels = domain.listing.label_numbers(classifier.classes, classifier.reject_label)
        scores = score(predicted, labels, classifier.answers)
        counts = predicted.bincount(minlength=len(classifier.answers)).tolist()
        described = {
            "images": len(predicted),
            "digest": self.sets[name].digest,
            **(asdict(scores) if scores else {}),
            "confidence": confidence.mean().item(),
            "information": information(probabilities),
            "changed": (predicted != first).double().mean().item(),
            "predicted": dict(zip(classifier.answers, counts, strict=True)),
        }
        if (origin := self.sets[name].origin) is not None:
            routing = classifier.routing_accuracy(domain.pool, origin)
            described |= {"domain": origin} | ({} if routing is None else {"routing": routing})
        if classifier.refines and scores:
            plain = classifier.probabilities(domain.pool, plain=True).argmax(1)
            if unrefined := score(plain, labels, classifier.answers):
                described["unrefined"] = asdict(unrefined)
        return described | ({"statistics": dict(notes)} if notes else {})

    def samples(self) -> dict[str, SetSample]:
        return self._samples.collect(self.first_predictions)

    def metrics(self) -> dict[str, Any]:
        """`before` is how the first stage left things, if another followed it on the same sets."""
        first, last = self.stages[0], self.stages[-1]
        before = {"before": first["sets"]} if first is not last and not self.tasks else {}
        return before | {"after": last["sets"], "stages": self.stages}
