"""A classifier as one plain module, for taking it out of shiftkit."""

from typing import Any

import torch
from torch import Tensor, nn

from shiftkit.data.batch import Batch
from shiftkit.engine.model import Model
from shiftkit.engine.view import View
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.sites import SiteClassifier


class Standalone(nn.Module):
    """Images [B, C, H, W] in [0, 1], resized and cropped, to probabilities [B, answers]."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.answers = classifier.answers
        # One for each source that trained a model of its own.
        self.members: Any = nn.ModuleList(Member(model) for model in classifier.models)
        rejected = classifier.answers[len(classifier.classes) :]
        # For each, which of its columns is which of the answers.
        self.places = [
            torch.tensor(
                [[own == name for name in self.answers] for own in model.classes + rejected]
            )
            .float()
            .to(model.device)
            for model in classifier.models
        ]

    def forward(self, images: Tensor) -> Tensor:
        if len(self.members) == 1:
            return self.members[0](images)
        # A class is averaged over the models whose source had it.
        pairs = zip(self.members, self.places, strict=True)
        total = torch.stack([member(images) @ place for member, place in pairs]).sum(0)
        mean = total / torch.cat(self.places).sum(0).clamp_min(1)
        return mean / mean.sum(1, keepdim=True)


class Routed(nn.Module):
    """As `Standalone`, for several sites. Each sees every image, so that shapes are static."""

    def __init__(self, classifier: SiteClassifier) -> None:
        super().__init__()
        self.answers, self.router = classifier.answers, classifier.router
        sites = [Standalone(each) for each in classifier.sites.values()]
        self.sites = nn.ModuleList(sites)
        self.members = [member for site in sites for member in site.members]

    def forward(self, images: Tensor) -> Tensor:
        answers = torch.stack([site(images) for site in self.sites], 1)
        chosen = self.router(images)[:, None] == torch.arange(len(self.sites), device=images.device)
        return (answers * chosen[:, :, None]).sum(1)


class Member(nn.Module):
    """One model's classifier: its `parts` by name, and nothing that only trained it."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.parts = nn.ModuleDict({name: model.parts[name] for name in model.classifier_parts})
        self._model = model

    def forward(self, images: Tensor) -> Tensor:
        return self._answer(self._view(images))

    def encoded(self, images: Tensor) -> Tensor:
        """The backbone's output [B, D]."""
        with self._model.portable():
            return self._view(images).encoded

    def after_backbone(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """From that output alone: the head's logits, and the probabilities that it answers."""
        index = encoded.new_zeros(encoded.shape[0], dtype=torch.long)
        view = View(self._model, Batch(index, index), routed=True, known={"encoded": encoded})
        return view.logits, self._answer(view)

    def _view(self, images: Tensor) -> View:
        index = images.new_zeros(images.shape[0], dtype=torch.long)
        return View(self._model, Batch(index, index, images), routed=True)

    def _answer(self, view: View) -> Tensor:
        with self._model.portable():
            answer = (
                self.parts["predictor"](view) if "predictor" in self.parts else view.probabilities
            )
        self._model.take_notes()
        return answer
