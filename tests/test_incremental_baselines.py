"""Class means, RanPAC, replay, L2P and SLCA."""

import pytest
import torch
from torch.nn.functional import normalize, one_hot

from shiftkit.parts import Episode
from shiftkit_incremental.alignment import mean_task_length
from shiftkit_incremental.closed_form import RIDGES, best_ridge, ridge_weights
from support import built, events, feature_rows, gradients_by_loss, identical, weights


@pytest.mark.parametrize(
    ("recipe", "options"), [("class-means", {}), ("ranpac", {"width": 30, "ridge": 10.0})]
)
def test_a_closed_form_equals_its_joint_fit_in_any_order(recipe, options):
    features, labels, logits = torch.randn(30, 800), torch.arange(30) // 10, []
    for order in ([slice(30)], [slice(10), slice(10, 30)], [slice(10, 30), slice(10)]):
        model = built(recipe, **{"model.head": options})
        for task in order:
            model.head.fit(feature_rows(model, features[task], labels[task]))
        logits.append(model.head(features, labels))
    if recipe == "class-means":
        expected = 20 * normalize(features) @ normalize(features.view(3, 10, -1).mean(1)).T
    else:
        hidden = (features @ model.head.projection).relu().double()
        gram = hidden.T @ hidden + 10 * torch.eye(30)
        expected = 10 * hidden @ gram.inverse() @ hidden.T @ one_hot(labels).double()
    for each in logits:
        torch.testing.assert_close(each, expected.float(), atol=1e-3, rtol=0)


def test_ridge_on_the_identity():
    torch.testing.assert_close(ridge_weights(torch.eye(3), torch.eye(3), 1), torch.eye(3) / 2)


@pytest.mark.parametrize("width", [10, 45])
def test_one_decomposition_chooses_the_ridge_that_solving_for_each_would(width):
    torch.manual_seed(0)
    hidden = torch.randn(50, width).double()
    targets = hidden[:, :3] + torch.randn(50, 3)

    def error(ridge):
        known = hidden[:40]
        solved = ridge_weights(known.T @ known, known.T @ targets[:40], ridge)
        return (hidden[40:] @ solved - targets[40:]).square().sum()

    assert best_ridge(hidden, targets) == min(RIDGES, key=error)
    assert min(RIDGES) < best_ridge(hidden, targets) < max(RIDGES)


def test_a_reservoir_keeps_every_image_equally_often():
    model = built("replay", **{"parts.buffer.size": 5})
    tasks = [
        feature_rows(model, torch.zeros(n, 1), [0] * n, start=at) for at, n in ((0, 4), (4, 16))
    ]
    buffer, kept = model.parts["buffer"], torch.zeros(20)
    empty = model.state(["buffer"])
    torch.manual_seed(0)
    for _ in range(1000):
        model.load(empty, ["buffer"])
        for rows in tasks:
            buffer.fit(rows)
        assert torch.equal(buffer.values[:, 0, 0, 0].long(), buffer.index)
        kept[buffer.index] += 1 / 1000
    torch.testing.assert_close(kept, torch.full((20,), 5 / 20), atol=0.05, rtol=0)


def test_replay_keeps_what_sequential_training_loses(train, tasks):
    changes = {
        "stages.task": {"epochs": 20, "train": {"backbone": 3e-3, "head": 1e-2}},
        "data.holdout": 0.3,
    }
    plain, replayed = (
        train(each, source=tasks, target=[], set=changes).metrics["continual"]
        for each in ("sequential", "replay")
    )
    assert replayed["forgetting"] < 0.2 < 0.5 < plain["forgetting"]
    assert replayed["memory_bytes"] > plain["memory_bytes"] == 0


def test_l2p_takes_the_nearest_prompts_and_trains_keys_only_by_matching(train, monkeypatch):
    pool = built("l2p").parts["pool"]
    pool.keys.data = torch.eye(10, 64)
    cosines, places = pool.choose(torch.tensor([[0.0, 3, 1, 0, 4, 2, *[0] * 58]]))
    assert places.tolist() == [[4, 1, 5, 2]]
    assert cosines.sum().item() == pytest.approx(10 / 30**0.5)
    reached = gradients_by_loss(monkeypatch)
    unmatched = train("l2p", set={"stages.task.losses.match.weight": 0})
    assert reached == {"classify": {"pool", "head"}, "match": {"pool"}}
    assert torch.equal(weights(unmatched)["0.pool.keys"], built("l2p").parts["pool"].keys)


def test_alignment_changes_only_the_head(train, tasks):
    aligned = train("slca", source=tasks)
    plain = train("slca", source=tasks, set={"stages.align.steps": 0})
    assert identical(weights(aligned, "backbone", "classes"), weights(plain, "backbone", "classes"))
    assert torch.equal(weights(aligned)["0.head.marked"], weights(plain)["0.head.weight"])
    assert (weights(aligned)["0.head.weight"] != weights(plain)["0.head.weight"]).any(1).all()
    assert [each["episode"] for each in events(aligned, "train") if each["stage"] == "align"] == [1]
    assert weights(aligned)["0.align/classify.in_task"].tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_training_goes_on_from_the_unaligned_head():
    model = built("slca")
    unaligned = model.head.weight.detach().clone()
    model.head.weight.data += 1
    model.begin_episode(Episode(1, "source", {"source": (1,)}))
    assert torch.equal(model.head.weight, unaligned)


def test_earlier_means_fade_and_logits_are_measured_by_task():
    model = built("slca", **{"parts.classes.ridge": 0})
    sampler = model.parts["classes"]
    for label in (0, 1):
        sampler.fit(feature_rows(model, torch.ones(2, 800), [label] * 2))
    drawn = sampler.draw(2)
    assert drawn.features[:, 0].tolist() == pytest.approx([0.95, 1])
    in_task = torch.tensor([[1.0, 1, 0], [0, 0, 1]])
    assert mean_task_length(torch.tensor([[3.0, 4, -1]]), in_task).item() == pytest.approx(3)
