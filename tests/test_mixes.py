"""The mixes, and what they ask of other plugins' parts."""

import pytest
import torch

from shiftkit.engine.loop import StageRun
from shiftkit.parts import Labels, View
from shiftkit_basics.labelers import overruled
from shiftkit_dapl.teacher import ZeroShot
from support import TINY_CLIP, TINY_VIT, built, events, images_of, spy, target_scores, weights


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


def test_the_teacher_sees_each_image_once(train, monkeypatch):
    asked = spy(monkeypatch, ZeroShot, "forward", lambda _, view: view.batch.index)
    train("shot-teacher")
    assert torch.cat(asked).unique(return_counts=True)[1].tolist() == [1] * 42


def test_the_student_follows_the_teacher(train, monkeypatch):
    def always_box(_, view):
        return Labels.certain(torch.ones_like(view.batch.index))

    monkeypatch.setattr(ZeroShot, "forward", always_box)
    longer = {"stages.source.epochs": 8, "stages.adapt.epochs": 8, "stages.adapt.train.neck": 0.1}
    run = train("shot-teacher", set=longer)
    assert target_scores(run, "before")["accuracy"] > 0.6
    assert target_scores(run)["accuracy"] == pytest.approx(1 / 3)


def test_prompts_learn_by_the_stand_in_and_the_ridge_predicts(train, tasks):
    def run(recipe):
        return train(recipe, source=tasks, target=None)

    parent, mix = run("dualprompt"), run("dualprompt-ranpac")
    for name, learnt in weights(parent, "general", "expert").items():
        torch.testing.assert_close(weights(mix)[name], learnt, atol=1e-4, rtol=0)
    assert len(events(mix, "fit")) == len(tasks)

    model = built("dualprompt-ranpac", **{"model.head.width": 20})
    model.head.weight.normal_()
    assert View(model, images_of(2)).logits.any()  # the stand-in is still zero


def test_a_prompt_for_each_domain_leaves_the_rest_as_the_source_had_it(
    train, target, third, monkeypatch
):
    states = spy(monkeypatch, StageRun, "run", lambda stage, _: stage.model.state())
    last = weights(train("shot-prompts", target=[target, third]))
    for name, tensor in states[1].items():
        if name.startswith(("neck.", "head.")):
            assert torch.equal(last[f"0.{name}"], tensor)
    assert torch.equal(last["0.image.own.finished"][:1], states[1]["image.own.finished"])
    assert not torch.equal(last["0.image.own.finished"][1:], last["0.image.own.live"])
