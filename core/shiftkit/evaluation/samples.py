"""A bounded look at each scored set, before and after, for observers to draw."""

from collections.abc import Mapping

import torch
from torch import Tensor

from shiftkit.data.listing import NO_LABEL
from shiftkit.data.pool import Pool
from shiftkit.engine.rows import Rows
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.scored_sets import ScoredSet
from shiftkit.evaluation.set_sample import Change, Moment, SetSample
from shiftkit.runs.tensors import Snapshot

# Rows lie in order of their pixels' hash, so the first few are a random sample.
MOST_ROWS = 400
MOST_CHANGES = 24


class Samples:
    def __init__(self, classifier: Classifier, sets: Mapping[str, ScoredSet]) -> None:
        self.classifier, self.sets = classifier, sets
        self.kept: dict[str, dict[str, Tensor]] = {"first": {}, "last": {}, "predicted": {}}

    def save(self, snapshot: Snapshot) -> None:
        for name, tensors in self.kept.items():
            snapshot.put(f"sample-{name}", {key: each.clone() for key, each in tensors.items()})

    def resume(self, snapshot: Snapshot) -> None:
        self.kept = {name: snapshot.group(f"sample-{name}") for name in self.kept}

    def note(self, name: str, predicted: Tensor) -> None:
        """Called as a set is scored, while its pass is still remembered."""
        self.kept["last"][name] = features = self._features(self.sets[name].images.pool)
        self.kept["first"].setdefault(name, features)
        self.kept["predicted"][name] = predicted

    @torch.no_grad()
    def _features(self, pool: Pool) -> Tensor:
        model, chunks = self.classifier.models[0], []
        with model.full_precision():
            for view in Rows(model, pool, routed=True).views():
                chunks.append(view.features[:MOST_ROWS])
                if sum(map(len, chunks)) >= MOST_ROWS:
                    break
        return torch.cat(chunks)[:MOST_ROWS].float().cpu()

    def collect(self, first_predictions: Mapping[str, Tensor]) -> dict[str, SetSample]:
        return {name: self._sample(name, first_predictions[name]) for name in self.kept["last"]}

    def _sample(self, name: str, first: Tensor) -> SetSample:
        classifier, domain = self.classifier, self.sets[name].images
        answers, last = classifier.answers, self.kept["predicted"][name]
        numbers = domain.listing.label_numbers(classifier.classes, classifier.reject_label)
        labels = [None if number == NO_LABEL else answers[number] for number in numbers]
        before, after = (
            Moment(self.kept[key][name].numpy(), [answers[n] for n in each[:MOST_ROWS].tolist()])
            for key, each in (("first", first), ("last", last))
        )
        is_source = self.sets[name].key == "validation"
        changed = (first != last).nonzero()[: 0 if is_source else MOST_CHANGES, 0]
        images = domain.pool.take(changed.to(classifier.device)).images
        assert images is not None
        names, pixels = domain.listing.names(), images.permute(0, 2, 3, 1).cpu().numpy()
        changes = [
            Change(names[row], each, answers[first[row]], answers[last[row]], labels[row])
            for row, each in zip(changed.tolist(), pixels, strict=True)
        ]
        return SetSample(is_source, labels[:MOST_ROWS], before, after, changes)
