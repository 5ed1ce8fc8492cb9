"""LDAuCID's mathematics against known answers, its mixture and its memory."""

import numpy as np
import pytest
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit_basics.losses import CrossEntropy
from shiftkit_ldaucid import wasserstein
from shiftkit_ldaucid.gmm import draw_gaussians, gaussian
from shiftkit_ldaucid.wasserstein import random_directions, sliced_wasserstein
from support import built, events, feature_rows, gradients_by_loss, spy, weights


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_two_points_give_a_gaussian_with_a_ridge():
    mean, root = gaussian(torch.tensor([[0.0, 0], [2, 0]]))
    assert mean.tolist() == [1, 0]
    torch.testing.assert_close(root.T @ root, torch.tensor([[1.0, 0], [0, 0]]))
    variances = draw_gaussians(mean[None], root[None], 1e-6, 100_000)[0].var(0)
    assert variances.tolist() == pytest.approx([1, 1e-6], rel=0.02)


@pytest.mark.parametrize("count", [3, 50])
def test_the_covariance_is_numpys_even_with_fewer_points_than_dimensions(count):
    points = torch.randn(count, 6) @ torch.randn(6, 6)
    root = gaussian(points)[1]
    np.testing.assert_allclose(root.T @ root, np.cov(points.T, bias=True), atol=1e-4)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([0, 1], [3, 2], 4),
        ([4, 1, 2], [4, 1, 2], 0),
        ([0, 2], [0, 0, 1, 1], 0.5),
        ([0, 0], [1, 2, 4], 5),
    ],
)
def test_sliced_wasserstein_in_one_dimension(a, b, expected):
    a, b = (torch.tensor(each).float()[:, None] for each in (a, b))
    for pair in ((a, b), (b, a)):
        assert sliced_wasserstein(*pair, torch.ones(1, 1)).item() == pytest.approx(expected)


def test_the_benchmarks_weight_is_the_notebooks_scale():
    def scale(longer, shorter):
        return 10 * (longer / shorter) ** 2

    a, b = torch.tensor([[0.0], [2]]), torch.tensor([[0.0], [0], [1], [1]])
    assert scale(len(b), len(a)) * sliced_wasserstein(a, b, torch.ones(1, 1)) == 20
    recipe = shiftkit.check("ldaucid-office-home").recipe
    stage, draws = recipe.stages["adapt"], recipe.streams["classes"].batch_size
    assert stage.losses["align"].weight == 0.01 * scale(draws, stage.batch_size)


def test_a_shift_costs_its_squared_length_over_the_dimension():
    points, shift = torch.randn(20, 4), torch.tensor([1.0, -2, 0, 3])
    distance = sliced_wasserstein(points, points + shift, random_directions(20_000, points))
    assert distance.item() == pytest.approx(14 / 4, rel=0.03)


def test_terms_share_directions_and_sort_each_set_once(train, monkeypatch):
    sorts = spy(monkeypatch, wasserstein, "sorted_projections", lambda _, along: along.sum().item())
    train("ldaucid")
    assert len(sorts) == 3 * 4
    assert len(set(sorts)) == 4


def small(size=6, **gmm):
    changes = {f"parts.classes.{key}": value for key, value in gmm.items()}
    return built("ldaucid", **changes, **{"model.neck.width": 1, "parts.buffer.size": size})


def test_the_images_nearest_to_the_mean_are_kept():
    model = small()
    model.parts["buffer"].fit(feature_rows(model, [[0], [1], [2], [10]], [0] * 4))
    kept = model.parts["buffer"].contents()
    assert kept.index.tolist() == kept.images[:, 0, 0, 0].tolist() == [1, 2]


def test_episodes_share_a_fixed_budget_and_the_farthest_go_first():
    model = small(size=14)  # four for each of three classes
    buffer, features = model.parts["buffer"], [[0], [-1], [2], [-4], [3]]
    held = []
    for episode in range(4):
        buffer.fit(feature_rows(model, features, [1] * 5, domain=episode, start=10 * episode))
        held.append(buffer.contents().index.tolist())
    assert held == [[0, 1, 2, 4], [0, 1, 10, 11], [0, 1, 10, 20], [0, 10, 20, 30]]


def test_a_budget_below_the_number_of_classes_is_refused():
    with pytest.raises(ShiftkitError, match="size 2, too small for 3 classes"):
        small(size=2)


@pytest.mark.parametrize(("shares", "counts"), [("equal", [40, 40, 0]), ("observed", [60, 20, 0])])
def test_draws_have_the_classes_in_their_shares(shares, counts):
    model = small(shares=shares)
    gmm = model.parts["classes"]
    assert gmm.draw(80) is None
    gmm.fit(feature_rows(model, [[-5], [-5.1]] * 3 + [[5], [5.1]], [0] * 6 + [1] * 2))
    draws = gmm.draw(80)
    assert draws.labels.target.bincount(minlength=3).tolist() == counts
    assert torch.equal(draws.features[:, 0] > 0, draws.labels.target == 1)


def test_a_class_that_vanishes_keeps_its_gaussian():
    model = small()
    gmm = model.parts["classes"]
    gmm.fit(feature_rows(model, [[0], [2], [4], [6], [8], [10]], [0, 0, 1, 1, 2, 2]))
    gmm.fit(feature_rows(model, [[1], [2], [3], [50]], [0, 0, 0, 1]))
    assert gmm.means[:, 0].tolist() == [2, 5, 9]
    assert gmm.roots.square().sum((1, 2)).tolist() == pytest.approx([2 / 3, 1, 1])


@torch.no_grad()
def test_the_papers_draws_are_labelled_and_vetted_by_the_head():
    model = small(confidence=0.9)
    model.head.linear.weight[:, 0], model.head.linear.bias[:] = torch.tensor([1, -1, 0]), 0
    model.parts["classes"].fit(feature_rows(model, [[-3], [3]], [2, 2]))
    draws = model.parts["classes"].draw(200)
    top, predicted = model.head(draws.features, draws.domain).softmax(1).max(1)
    assert top.min() > 0.9
    assert torch.equal(predicted, draws.labels.target)
    assert set(predicted.tolist()) == {0, 1}


def test_each_term_trains_only_its_own_side(train, monkeypatch):
    reached = gradients_by_loss(monkeypatch)
    train("ldaucid-digits")
    assert reached["pseudo"] == {"head"}
    assert reached["align"] == reached["anchor"] == {"backbone", "neck"}
    assert reached["replay"] == {"backbone", "neck", "head"}


def test_a_target_has_no_cross_entropy_in_its_own_episode(train, target, third, monkeypatch):
    seen = spy(monkeypatch, CrossEntropy, "forward", lambda loss, v: (loss.spec.on, v.batch))
    run = train("ldaucid-digits", target=[target, third], set={"parts.buffer.size": 18})
    replayed = [set(batch.domain.tolist()) for on, batch in seen if on == "buffer"]
    assert (set().union(*replayed[:4]), set().union(*replayed[4:])) == ({0}, {0, 1})
    assert all(batch.images is None for on, batch in seen if on == "classes")
    assert weights(run)["0.buffer.values"].dtype == torch.uint8
    assert len(weights(run)["0.buffer.values"]) == 18


def test_a_confidence_that_no_draw_reaches_is_refused(train):
    with pytest.raises(ShiftkitError, match="no draw reaches the confidence"):
        train("ldaucid", set={"parts.classes.confidence": 0.999})


def test_a_labeler_is_fitted_before_the_parts_that_read_it(train):
    clusters = {"parts.predicted.use": "centroids", "stages.adapt.fit.predicted": "start"}
    run = train("ldaucid", set=clusters | {"stages.consolidate.fit.predicted": "end"})
    assert [each["part"] for each in events(run, "fit")][-3:] == ["predicted", "classes", "buffer"]
