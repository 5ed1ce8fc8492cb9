"""DAPL's losses and teacher, and zero-shot CLIP."""

import math

import pytest
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine.loop import StageRun
from shiftkit.engine.model import Model
from shiftkit.parts import Labels, View
from shiftkit.recipe.schedule import Clock
from shiftkit_clip.backbone import Clip
from shiftkit_clip.head import cosine_logits
from shiftkit_dapl.losses import across_domains
from shiftkit_dapl.teacher import confident, coverage
from support import TINY_CLIP, built, events, identical, images_of, spy, weights

FIRST = Labels.certain(torch.tensor([0]))


def test_two_cosines():
    texts = torch.tensor([[0.30, math.sqrt(1 - 0.30**2)], [0.28, math.sqrt(1 - 0.28**2)]])
    logits = cosine_logits(torch.tensor([[5.0, 0]]), 3 * texts, 100)
    assert [confident(logits, each).weight.item() for each in (0.8807, 0.8809)] == [1, 0]
    loss = across_domains(logits[:, None], torch.tensor([0]), FIRST)
    assert loss.item() == pytest.approx(0.1269, abs=1e-4)


def test_two_equal_domains_add_ln_2():
    logits = torch.randn(1, 5)
    both = across_domains(torch.stack([logits, logits], 1), torch.tensor([1]), FIRST)
    assert both.item() == pytest.approx(-logits.log_softmax(1)[0, 0].item() + math.log(2))


@pytest.mark.parametrize(("recipe", "reached"), [("dapl", False), ("dapl-paper", True)])
def test_the_source_loss_reaches_the_targets_context_only_in_the_papers_form(recipe, reached):
    model = built(recipe)
    model.parts["adapt/labelled"](View(model, images_of(1).replace(labels=FIRST))).backward()
    of_source, of_target = model.parts["context"].own.live.grad
    assert of_source.any()
    assert of_target.any() == reached


def test_the_teacher_is_zero_shot_clip_whatever_has_been_learnt(train, target):
    plain = train("zero-shot")._classifier.models[0]
    taught = train("dapl", set={"precision": "fp32", "stages.adapt.train.context": 1.0})
    model, batch = taught._classifier.models[0], images_of(30)
    with plain.full_precision():
        expected = View(plain, batch).probabilities.max(1)
    threshold = expected.values.median().item() + 1e-6
    teacher = model.parts["teacher"]
    teacher.spec = teacher.spec.model_copy(update={"threshold": threshold})
    labels = teacher(View(model, batch))
    assert torch.equal(labels.target, expected.indices)
    assert torch.equal(labels.weight.bool(), expected.values > threshold)
    assert not torch.allclose(View(model, batch).probabilities.amax(1), expected.values)


@pytest.mark.parametrize("recipe", ["dapl", "dapl-paper"])
def test_a_threshold_above_one_leaves_the_source_loss(recipe, train):
    silent = {"parts.teacher.threshold": 1.1, "stages.adapt.fit": False}
    none = train(recipe, set=silent)
    assert events(none, "train")[-1]["losses"]["unlabelled"] == 0
    assert identical(
        weights(none), weights(train(recipe, set={"stages.adapt.losses.unlabelled.weight": 0}))
    )
    assert not identical(weights(none), weights(train(recipe)))


def test_a_teacher_that_is_too_unsure_is_refused_before_training(train, monkeypatch):
    classes, weight = torch.tensor([0, 0, 1, 2, 2]), torch.tensor([0.0, 1, 0, 0, 0])
    assert coverage(Labels(classes, weight)) == pytest.approx(2 / 5)
    steps = spy(monkeypatch, StageRun, "_update", lambda *_: None)
    with pytest.raises(ShiftkitError, match=r"sure of 0 of 42 images(.|\n)*`threshold` from 1\.1"):
        train("dapl", set={"parts.teacher.threshold": 1.1})
    assert not steps


@pytest.mark.parametrize(("recipe", "size"), [("dapl", 24_576), ("dapl-visda", 114_688)])
def test_parameters(recipe, size):
    context = built(recipe, tuple("abcdefghijkl")).parts["context"]
    assert sum(each.numel() for each in context.trainable()) * 512 // 8 == size


def test_batch_norm_stays_as_it_was(train):
    resnet = {"layers": [1, 1, 1, 1], "width": 8, "head_width": 64, "patch_size": False}
    changes = {"model.backbone.config.vision_cfg": resnet, "data.image_size": 64}
    before, after = (
        weights(train(each, set=changes), "backbone") for each in ("zero-shot", "dapl")
    )
    assert any("running_mean" in key for key in before)
    assert identical(before, after)


def test_a_step_encodes_each_text_and_each_image_once(train, monkeypatch):
    texts = spy(
        monkeypatch, Clip, "encode_text", lambda _, texts, *context: (texts[0], len(context))
    )
    images = spy(monkeypatch, Model, "encode", lambda _, images, *a: len(images))
    train("dapl-visda")
    steps = 6
    assert texts.count(("a photo of a bar.", 0)) == 1
    assert texts.count(("bar, a synthetic image..", 1)) == steps
    assert texts.count(("bar, a real image..", 1)) == steps + 1  # prediction uses the target's
    assert images.count(16) == 2 * steps


def test_the_released_schedule():
    stage = shiftkit.check("dapl-visda").recipe.stages["adapt"]
    rates = [3e-3 * stage.schedule.factor(Clock(n + 1, 1000, 1)) for n in (0, 1, 26, 51)]
    assert rates == pytest.approx([1e-5, 3e-3, 0, 3e-3], abs=1e-8)


def test_the_teacher_serves_a_recipe_with_another_backbone(train):
    teacher = {"use": "zero-shot", "clip": TINY_CLIP, "threshold": 0.0}
    run = train(set={"parts.clusters": teacher, "stages.adapt.fit.clusters": "start"})
    assert events(run, "train")[-1]["statistics"]["clusters.labelled"] == 1
    assert not identical(weights(run, "neck"), weights(train(), "neck"))


def test_several_targets_are_refused(train, target, third):
    with pytest.raises(ShiftkitError, match="adapt to one target"):
        train("dapl", target=[target, third])


def test_zero_shot_needs_only_names(train, target):
    named = train("zero-shot", source=[], set={"data.classes": ["post", "bar", "box"]})
    assert named.metrics["after"] == train("zero-shot").metrics["after"]
    reloaded = shiftkit.load(named.folder)
    assert torch.equal(reloaded.predict(target).probabilities, named.predict(target).probabilities)
    with pytest.raises(ShiftkitError, match=r"--set data\.classes"):
        train("zero-shot", source=[])
