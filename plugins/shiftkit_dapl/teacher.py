from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from shiftkit import ShiftkitError
from shiftkit.parts import Labels, PseudoLabeler, Rows, Setup, Statistics, View
from shiftkit_clip.backbone import Clip
from shiftkit_clip.context import class_texts
from shiftkit_clip.head import cosine_logits
from shiftkit_dapl import ZeroShotSpec

LEAST_COVERAGE = 0.5


def confident(logits: Tensor, threshold: float) -> Labels:
    """argmax p, with the weight 1 where max p ≥ threshold, for p = softmax(logits [B, K])."""
    top, classes = logits.softmax(1).max(1)
    return Labels(classes, (top >= threshold).float())


def coverage(labels: Labels) -> float:
    """The share of rows that are of a class in which some row counts."""
    return torch.isin(labels.target, labels.target[labels.weight > 0]).float().mean().item()


class ZeroShot(PseudoLabeler[ZeroShotSpec]):
    def __init__(self, spec: ZeroShotSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.own = None
        if spec.clip != "backbone":
            preprocessing = Clip.preprocessing(spec.clip, None)
            self.own = Clip(spec.clip, replace(setup, preprocessing=preprocessing))
            self.pretrained = self.own.pretrained

    def trainable(self) -> list[Any]:
        return []

    def fit(self, rows: Rows) -> Statistics:
        """Refuses a set that it cannot teach: what only its labels train would stay at chance."""
        labels = Labels.join([self(view) for view in rows.views()])
        assert labels is not None
        if (covered := coverage(labels)) < LEAST_COVERAGE:
            raise ShiftkitError(
                f"zero-shot CLIP is sure of {labels.weight.sum():.0f} of {len(rows)} images, which "
                "leaves most with no example of their class.\nName the class folders in plain "
                "words, give the teacher a `template` that describes the images, or lower its "
                f"`threshold` from {self.spec.threshold}."
            )
        return {"labelled": labels.weight.mean().item(), "coverage": covered}

    def forward(self, view: View) -> Labels:
        spec, setup = self.spec, self.setup
        if self.own is None:
            clip, features = setup.part("backbone"), view.query
        else:
            with setup.autocast():
                clip, features = self.own, self.own(view.images).float()
        texts = setup.once(
            self, spec.reads(), lambda: clip.encode_text(class_texts(spec.template, setup.classes))
        )
        logits = cosine_logits(features, texts, clip.text_scale())
        labels = confident(logits / spec.temperature, spec.threshold)
        self.note(labelled=labels.weight)
        return labels
