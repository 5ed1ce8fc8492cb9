"""Images to probabilities, by one model or by the mean of one for each source."""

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
        column = {name: number for number, name in enumerate(self.answers)}
        self._columns = [[column[name] for name in model.classes + rejected] for model in models]

    @torch.no_grad()
    def probabilities(self, pool: Pool, advance: Advance = lambda amount: None) -> Tensor:
        """[N, answers]. A class is averaged over the models whose source had it."""
        total = torch.zeros(len(pool), len(self.answers))
        voters = torch.zeros(len(self.answers))
        for model, columns in zip(self.models, self._columns, strict=True):
            reseed("predict")
            predictor = model.parts.get("predictor", lambda view: view.probabilities)
            chunks = []
            with model.full_precision():
                for view in Rows(model, pool, routed=True).views():
                    chunks.append(predictor(view))
                    advance(len(view))
            total[:, columns] += torch.cat(chunks).cpu()
            voters[columns] += 1
        mean = total / voters.clamp_min(1)
        return mean / mean.sum(1, keepdim=True)
