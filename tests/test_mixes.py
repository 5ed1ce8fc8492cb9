"""The mixes, and what they ask of other plugins' parts."""

import pytest
import torch

from shiftkit.parts import Labels
from shiftkit_basics.labelers import overruled
from support import TINY_CLIP, TINY_VIT, built, images_of


def test_the_second_opinion_counts_where_it_has_one():
    first = Labels(torch.tensor([0, 0, 0, 0]), torch.tensor([1.0, 1, 0, 0]))
    second = Labels(torch.tensor([1, 1, 1, 1]), torch.tensor([1.0, 0, 1, 0]))
    labels = overruled(first, second, trust=0.75, classes=2)
    assert labels.target[:3].tolist() == [[0.25, 0.75], [1, 0], [0, 1]]
    assert labels.weight.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("backbone", [TINY_VIT, TINY_CLIP], ids=["timm", "clip"])
def test_a_backbone_sees_the_images_at_its_own_size(backbone):
    own = built("class-means", **{"model.backbone": backbone, "data.image_size": 16})
    scaled = built(
        "class-means", **{"model.backbone": backbone | {"size": 16}, "data.image_size": 32}
    )
    assert scaled.preprocessing.size == (32, 32)
    images = images_of(2).images
    assert torch.equal(scaled.encode(images), own.encode(images))
