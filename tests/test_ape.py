"""APE's mathematics against known answers, and its two updates."""

import math

import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel
from torch.nn.functional import cross_entropy

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine.model import Model
from shiftkit.engine.optimizer import Optimizer
from shiftkit.parts import Batch, View, weighted_mean
from shiftkit_ape.attract import Mmd, squared_mmd
from shiftkit_ape.explore import low_entropy_labels
from shiftkit_ape.perturb import Consistency, mean_entropy, mean_kl
from support import built, events, gradients_by_loss, identical, spy, target_scores, weights


def test_mmd_of_a_set_with_itself_and_of_two_points():
    points = torch.randn(6, 4)
    assert squared_mmd(points, points).item() == pytest.approx(0, abs=1e-5)
    assert squared_mmd(*torch.eye(2).split(1)).item() == pytest.approx(1.80496, abs=1e-5)


def test_mmd_of_unequal_sets_equals_scikit_learns_kernels():
    x, y = torch.randn(5, 3), torch.randn(9, 3) + 1

    def k(a, b):
        return sum(rbf_kernel(a, b, gamma=0.5 / sigma**2).mean() for sigma in (1, 2, 5, 10))

    assert squared_mmd(x, y).item() == pytest.approx(k(x, x) + k(y, y) - 2 * k(x, y), abs=1e-5)


@pytest.mark.parametrize(("threshold", "mask", "loss"), [(0.5, [1, 0], 0.10536), (0.1, [0, 0], 0)])
def test_exploration_counts_only_rows_of_low_entropy(threshold, mask, loss):
    probabilities = torch.tensor([[0.9, 0.1], [0.8, 0.2]])
    labels = low_entropy_labels(probabilities, threshold)
    per_row = cross_entropy(probabilities.log(), labels.target, reduction="none")
    assert labels.weight.tolist() == mask
    assert weighted_mean(per_row, labels.weight).item() == pytest.approx(loss, abs=1e-5)


def test_kl_is_averaged_over_elements():
    clean, perturbed = torch.tensor([[[0.5, 0.5]], [[0.9, 0.1]]]).log()
    assert mean_kl(clean, perturbed).item() == pytest.approx(0.2554, abs=5e-5)


def perturbation(model, side=28):
    """Some images, and the r that they get, in normalised pixels."""
    images = torch.rand(4, 1, side, side, generator=torch.Generator().manual_seed(0))
    view = View(model, Batch(torch.arange(4), torch.zeros(4), images))
    torch.manual_seed(0)
    return view, (model.parts["perturb"](view).images - images) / 0.5


def entropy_of(view, images):
    return mean_entropy(view.of(view.batch.replace(images=images)).logits)


@pytest.mark.parametrize(("side", "length"), [(28, 25 * 28 / math.sqrt(3 * 224**2)), (388, 25)])
def test_the_radius_follows_the_number_of_values(side, length):
    lengths = perturbation(built("ape"), side)[1].flatten(1).norm(dim=1)
    assert lengths.tolist() == pytest.approx([length] * 4, rel=1e-4)  # 388² is 3×224×224, nearly


@pytest.mark.parametrize(("way", "sign"), [("higher", 1), ("lower", -1)])
def test_a_tiny_step_from_the_probe_changes_the_entropy(way, sign, monkeypatch):
    model = built("ape", **{"parts.perturb.entropy": way})
    probes = spy(monkeypatch, Model, "encode", lambda _, images, *a: images.detach())
    view, r = perturbation(model)
    assert sign * entropy_of(view, probes[0] + 0.01 * r) > sign * entropy_of(view, probes[0])


@pytest.mark.parametrize("shift", [0.0, 0.2])
def test_building_the_perturbation_changes_no_state(shift):
    model = built(
        "ape",
        **{
            "parts.perturb.prototype_shift": shift,
            "model.neck.use": "bottleneck",
            "model.neck.width": 800,
        },
    )
    model.set_training(model.parts)
    before = model.state()
    perturbation(model)
    assert identical(before, model.state())
    assert all(each.grad is None for part in model.parts.values() for each in part.parameters())


def test_shifted_prototypes_have_higher_entropy_and_give_another_perturbation():
    plain, shifted = built("ape"), built("ape", **{"parts.perturb.prototype_shift": 0.002})
    view, r = perturbation(shifted)
    assert mean_entropy(shifted.parts["perturb"]._shifted_logits(view)) > mean_entropy(view.logits)
    assert not torch.allclose(r, perturbation(plain)[1], atol=1e-4)


@pytest.mark.parametrize(("form", "head"), [("released", set()), ("paper", {"head"})])
def test_only_the_papers_consistency_reaches_the_prototypes(form, head, train, monkeypatch):
    reached = gradients_by_loss(monkeypatch)
    train("ape", set={"stages.adapt.losses.perturb.form": form})
    assert reached["perturb"] == {"backbone", "neck"} | head
    assert reached["attract"] == {"backbone", "neck"}


def test_the_released_consistency_needs_equal_widths(train):
    with pytest.raises(ShiftkitError, match="as wide as the backbone, 800"):
        train("ape", set={"stages.adapt.losses.perturb.form": "released", "model.neck.width": 8})


def test_two_updates_share_rows_but_not_passes(train, monkeypatch):
    updates = spy(monkeypatch, Optimizer, "minimise", lambda *_: None)
    attracted = spy(monkeypatch, Mmd, "forward", lambda _, a, b: (a.batch.index, b.batch.index))
    pairs = spy(monkeypatch, Consistency, "forward", lambda _, a, b: (a.batch.index, b.batch.index))
    passes = spy(monkeypatch, Model, "encode", lambda m, images, *_: (m.head.training, len(images)))
    run = train("ape", set={"model.neck": {"use": "bottleneck", "width": 800}})
    assert len(updates) == 2 * 4
    (labelled, unlabelled), (clean, perturbed) = attracted[0], pairs[0]
    assert torch.equal(clean, torch.cat([labelled[16:], unlabelled]))
    assert torch.equal(clean, perturbed)
    # Three losses cost two passes. Then come the probe, the clean pass and the perturbed one.
    # Nine labelled target images fill a batch of 16.
    assert [rows for training, rows in passes if training] == [32, 32, 48, 48, 48] * 4
    assert weights(run)["0.neck.norm.num_batches_tracked"] == 3 * 4
    assert 0 <= events(run, "train")[-1]["statistics"]["confident.labelled"] <= 1


def test_drawn_shots_are_trained_on_and_not_scored(train, monkeypatch):
    seen = spy(monkeypatch, Mmd, "forward", lambda _, a, b: (a.batch[16:], b.batch))
    run = train("ape", set={"data.labelled_target": [], "data.shots": 2})
    labelled, unlabelled = (Batch.join(batches) for batches in zip(*seen, strict=True))
    shots = dict(zip(labelled.index.tolist(), labelled.labels.target.tolist(), strict=True))
    assert sorted(shots.values()) == [0, 0, 1, 1, 2, 2]
    assert shots.keys().isdisjoint(unlabelled.index.tolist())
    assert target_scores(run)["support"] == {"bar": 12, "box": 12, "post": 12}


@pytest.mark.parametrize(("form", "clean_learns"), [("paper", False), ("released", True)])
def test_only_the_released_consistency_trains_the_clean_side(form, clean_learns):
    model = built("ape", **{"stages.adapt.losses.perturb.form": form})
    images = [torch.rand(4, 1, 28, 28, requires_grad=True) for _ in range(2)]
    views = (View(model, Batch(torch.arange(4), torch.zeros(4), each)) for each in images)
    model.parts["adapt/perturb"](*views).backward()
    assert [each.grad is not None for each in images] == [clean_learns, True]


def test_consistency_between_other_rows_is_refused():
    with pytest.raises(ShiftkitError, match="compares row with row"):
        shiftkit.check("ape", set={"stages.adapt.losses.perturb.between": ["target", "perturbed"]})
