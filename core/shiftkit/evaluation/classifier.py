"""Images to probabilities, by one model or by the mean of one for each source."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from shiftkit.data.pool import Pool
from shiftkit.engine.model import Model
from shiftkit.engine.rows import Rows
from shiftkit.progress import Advance
from shiftkit.seeds import reseed


class Classifier:
    def __init__(
        self, models: Sequence[Model], classes: tuple[str, ...], reject_label: str | None
    ) -> None:
        self.models, self.classes, self.reject_label = models, classes, reject_label
        self.preprocessing, self.device = models[0].preprocessing, models[0].device
        rejected = (reject_label,) if reject_label else ()
        # What it can answer, in the order of the columns of `probabilities`.
        self.answers = classes + rejected
        # Whether the head's own answers are an alternative to the predictor's.
        self.refines = "predictor" in models[0].parts and not reject_label
        self._rejected = rejected

    def digest(self) -> str:
        """A hash of its weights, answers and preprocessing."""
        digest = hashlib.sha256(repr((self.answers, self.preprocessing)).encode())
        for model in self.models:
            for name in sorted(model.classifier_parts):
                for _, tensor in sorted(model.parts[name].state_dict().items()):
                    digest.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    @torch.no_grad()
    def probabilities(
        self,
        pool: Pool,
        advance: Advance = lambda amount: None,
        *,
        plain: bool = False,
        notes: defaultdict[str, float] | None = None,
    ) -> Tensor:
        """[N, answers]. A class is averaged over the models whose source had it.

        If `plain`, they are the head's own. `notes` gets the mean of what the parts note.
        """
        total = torch.zeros(len(pool), len(self.answers))
        voters = torch.zeros(len(self.answers))
        column = {name: number for number, name in enumerate(self.answers)}
        for model in self.models:
            columns = [column[name] for name in model.classes + self._rejected]
            reseed("predict")
            predictor = None if plain else model.parts.get("predictor")
            chunks = []
            with model.full_precision():
                for view in Rows(model, pool, routed=True).views():
                    chunks.append(view.probabilities if predictor is None else predictor(view))
                    share = len(view) / len(pool) / len(self.models)
                    for name, value in model.take_notes().items():
                        if notes is not None:
                            notes[name] += share * value.item()
                    advance(len(view))
            total[:, columns] += torch.cat(chunks).cpu()
            voters[columns] += 1
        mean = total / voters.clamp_min(1)
        return mean / mean.sum(1, keepdim=True)

    @torch.no_grad()
    def routing_accuracy(self, pool: Pool, domain: int) -> float | None:
        """The share of images that are sent to `domain`, if the model has a router."""
        model = self.models[0]
        if model.router is None:
            return None
        with model.full_precision():
            return (Rows(model, pool, routed=True).route == domain).double().mean().item()
