from dataclasses import replace
from typing import Any

from torch import Tensor

from shiftkit.parts import Labels, PseudoLabeler, Setup, View
from shiftkit_clip import models
from shiftkit_clip.backbone import Clip
from shiftkit_clip.context import class_texts
from shiftkit_clip.head import cosine_logits
from shiftkit_dapl import ZeroShotSpec


def confident(logits: Tensor, threshold: float) -> Labels:
    """argmax p, with the weight 1 where max p ≥ threshold, for p = softmax(logits [B, K])."""
    top, classes = logits.softmax(1).max(1)
    return Labels(classes, (top >= threshold).float())


class ZeroShot(PseudoLabeler[ZeroShotSpec]):
    def __init__(self, spec: ZeroShotSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.own = None
        if spec.clip != "backbone":
            preprocessing = models.preprocessing(models.find(spec.clip))
            self.own = Clip(spec.clip, replace(setup, preprocessing=preprocessing))
            self.pretrained = self.own.pretrained

    def trainable(self) -> list[Any]:
        return []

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
