"""The baselines against known answers and slow references."""

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from shiftkit import ShiftkitError
from shiftkit.engine.loop import StageRun
from shiftkit.parts import Batch, Labels, Rows, View, entropy
from shiftkit_baselines import adversarial
from shiftkit_baselines.confusion import class_confusion
from shiftkit_baselines.coral import coral
from shiftkit_baselines.neighbours import dispersion
from support import built, feature_rows, spy, weights


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_coral():
    assert coral(torch.tensor([[0.0], [2]]), torch.zeros(2, 1)) == 1
    a, b = torch.randn(7, 3), torch.randn(5, 3)
    assert coral(a, b).item() == pytest.approx(((np.cov(a.T) - np.cov(b.T)) ** 2).sum() / 36)


def test_class_confusion_of_certain_and_of_uniform_rows():
    assert class_confusion(torch.eye(4).repeat(2, 1)) == 0
    assert class_confusion(torch.full((6, 4), 0.25)).item() == pytest.approx(3 / 4)


def test_class_confusion_weighs_certain_rows_more():
    # The weights are 2 and 1.5, so the confusion is [[2.375, 0.375], [0.375, 0.375]].
    confusion = class_confusion(torch.tensor([[1, 0], [0.5, 0.5]]))
    assert confusion.item() == pytest.approx((0.375 / 2.75 + 0.5) / 2, abs=1e-5)


def test_danns_reversal_starts_at_zero_and_rises(train, monkeypatch):
    seen = spy(monkeypatch, adversarial, "reverse_gradient", lambda _, strength: strength.item())
    train("dann")
    assert seen == pytest.approx([2 / (1 + np.exp(-10 * done / 4)) - 1 for done in range(4)])
    assert seen[0] == 0


def test_reversal_keeps_values_and_turns_gradients():
    values = torch.randn(5, requires_grad=True)
    turned = adversarial.reverse_gradient(values, 0.25)
    assert torch.equal(turned, values)
    assert torch.autograd.grad(turned.sum(), values)[0].tolist() == [-0.25] * 5


def test_mmes_head_raises_the_entropy_that_its_features_lower():
    model = built("mme")
    features = torch.randn(6, 800, requires_grad=True)
    view = View(model, feature_rows(model, features).take(slice(None)))
    both = [features, model.head.prototypes.weight]
    slopes = torch.autograd.grad(model.parts["adapt/minimax"](view), both)
    uphill = torch.autograd.grad(entropy(view.probabilities).mean(), both)
    torch.testing.assert_close(slopes, (uphill[0], -uphill[1]))


def test_dispersion_sums_over_the_other_rows():
    p = torch.rand(6, 3).softmax(1)
    assert dispersion(p).item() == pytest.approx((p @ p.T).fill_diagonal_(0).sum(1).mean().item())


@torch.no_grad()
def test_neighbours_come_from_a_bank_that_the_batch_overwrites_first():
    model = built("aad", **{"model.neck.width": 2, "parts.neighbours.count": 2})
    bank = model.parts["neighbours"]

    def at(*degrees):
        radians = torch.tensor(degrees).deg2rad()
        return feature_rows(model, torch.stack([radians.cos(), radians.sin()], 1), start=7)

    whole, moved = at(0.0, 10, 25, 180, 200), at(0.0, 185)
    bank.fit(whole)
    labels = bank(next(moved.views()))
    scores = torch.cat([moved.probabilities, whole.probabilities[2:]])
    torch.testing.assert_close(labels.target, (scores[[2, 3]] + scores[[4, 4]]) / 2)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("adabn", {"running_mean", "running_var", "num_batches_tracked"}),
        ("tent", {"running_mean", "running_var", "num_batches_tracked", "weight", "bias"}),
    ],
)
def test_only_normalisation_changes(recipe, changes, train):
    before, after = (weights(train(name, backbone="dtn")) for name in ("source-only", recipe))
    layers = {key.rpartition(".")[0] for key in before if key.endswith("running_mean")}
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert len(layers) == 4
    assert changed == {f"{layer}.{name}" for layer in layers for name in changes}


def test_adabn_takes_the_targets_own_statistics(train, monkeypatch):
    stages = spy(monkeypatch, StageRun, "run", lambda stage, _: stage)
    train("adabn", set={"precision": "fp32"})
    model = stages[-1].model
    inputs = model.neck.linear(Rows(model, stages[-1].sets["target"]).encoded)
    torch.testing.assert_close(model.neck.norm.running_mean, inputs.mean(0))
    torch.testing.assert_close(model.neck.norm.running_var, inputs.var(0))
    assert model.neck.norm.momentum == 0.1


@pytest.mark.parametrize("recipe", ["adabn", "tent"])
def test_a_model_without_batchnorm_is_refused(recipe, train):
    with pytest.raises(ShiftkitError, match="renormalise: the model has no BatchNorm"):
        train(recipe, set={"model.neck.use": "sphere"})


def test_the_discriminator_is_trained_by_binary_cross_entropy_and_the_features_against_it():
    model = built("dann")
    loss, features = model.parts["adapt/align"], torch.randn(8, 256, requires_grad=True)
    loss.progress.fill_(100)
    ours = loss(*(View(model, Batch.made_up(half)) for half in features.split(4)))
    is_first = (torch.arange(8) < 4).float()
    plain = binary_cross_entropy_with_logits(loss.discriminator(features)[:, 0], is_first)
    both = [features, loss.discriminator[0].weight]
    of_features, of_weights = torch.autograd.grad(plain, both)
    torch.testing.assert_close(torch.autograd.grad(ours, both), (-of_features, of_weights))


def test_a_discriminator_that_nothing_trains_is_refused(train):
    with pytest.raises(ShiftkitError, match=r"losses.align: 'adversarial' has weights that would"):
        train("dann", set={"stages.adapt.train.align": False})


def test_agreement_is_minus_the_dot_product():
    model = built("aad")
    labels = Labels.certain(torch.tensor([[0.5, 0.5, 0]]))
    view = View(model, Batch.made_up(torch.randn(1, 256), labels))
    expected = -view.probabilities[0, :2].mean()
    torch.testing.assert_close(model.parts["adapt/attract"](view), expected)
