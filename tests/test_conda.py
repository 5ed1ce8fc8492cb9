"""ConDA's mathematics against known answers, its buffer, and the stream of chunks."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from shiftkit import ShiftkitError
from shiftkit.data.pool import Pool
from shiftkit.engine.loop import StageRun
from shiftkit.engine.optimizer import Optimizer
from shiftkit.parts import Labels
from shiftkit_conda import mixup
from shiftkit_conda.buffer import Balanced
from shiftkit_conda.losses import divergence_from_uniform
from support import built, events, feature_rows, identical, spy, weights


@pytest.mark.parametrize(("reverse", "expected"), [(False, 0.1308), (True, 0.1438)])
def test_divergence_from_uniform(reverse, expected):
    divergence = divergence_from_uniform(torch.tensor([0.75, 0.25]), reverse)
    assert divergence.item() == pytest.approx(expected, abs=1e-4)


def test_mixed_cross_entropy():
    labels = Labels.certain(torch.tensor([0, 1]))
    mixed = mixup.mix_labels(labels, 2, torch.tensor([1, 0]), torch.tensor(0.25))
    loss = cross_entropy(torch.tensor([[0.8, 0.2]]).log(), mixed.target[:1])
    assert loss.item() == pytest.approx(1.2629, abs=1e-4)


def test_an_unlabelled_partner_lends_no_label():
    labels = Labels(torch.tensor([0, 1]), torch.tensor([1.0, 0]))
    mixed = mixup.mix_labels(labels, 2, torch.tensor([1, 0]), torch.tensor(0.25))
    assert mixed.target.tolist() == [[1, 0], [1, 0]]
    assert mixed.weight.tolist() == [0.25, 0.75]


def refill(model, first_class, clusters, start=0):
    """Fits the buffer on rows with these probabilities of the first class. Returns its contents."""
    first = torch.tensor(first_class)
    logits = torch.stack([first, 1 - first], 1).log()
    model.parts["buffer"].fit(feature_rows(model, logits, clusters, start=start))
    kept = model.parts["buffer"].contents()
    return dict(zip(kept.index.tolist(), kept.labels.target.tolist(), strict=True))


@torch.no_grad()
def two_classes(size, agreement=True):
    """A model whose features are its logits."""
    buffer = {"parts.buffer": {"size": size, "agreement": agreement}}
    model = built("conda", ("a", "b"), **buffer, **{"model.neck.width": 2})
    model.head.direction[:], model.head.length[:] = torch.eye(2), 1
    return model


@pytest.mark.parametrize(
    ("clusters", "agreement", "kept"),
    [
        ([0, 0, 1], True, {0: 0, 2: 1}),
        ([1, 0, 1], True, {1: 0, 2: 1}),
        ([1, 0, 1], False, {0: 0, 2: 1}),
    ],
)
def test_the_most_confident_that_agree_stay(clusters, agreement, kept):
    assert refill(two_classes(2, agreement), [0.9, 0.6, 0.3], clusters) == kept


def test_ties_go_to_the_lower_index_and_slots_are_not_lent():
    assert refill(two_classes(5), [0.8] * 4, [0] * 4) == {0: 0, 1: 0}


def test_a_short_class_is_topped_up_with_its_old_entries():
    model = two_classes(4)
    refill(model, [0.9, 0.9, 0.1, 0.1], [0, 0, 1, 1])
    # Of the old entries of class 1, the first is now the surest of class 0.
    assert refill(model, [0.99, 0.6, 0.7], [0, 0, 0], start=2) == {2: 0, 4: 0, 3: 1}


def test_a_buffer_is_empty_or_has_room_for_every_class(train):
    with pytest.raises(ShiftkitError, match="size 2, too small for 3 classes"):
        train("conda", set={"parts.buffer.size": 2})
    assert len(weights(train("conda", set={"parts.buffer.size": 0}))["0.buffer.index"]) == 0


def test_training_loads_only_the_chunk_and_a_buffer_within_its_quota(train, monkeypatch):
    loaded, episodes, run = [], [], StageRun.run
    take = Pool.take

    def noting_take(pool, positions):
        loaded.extend(pool.rows.index[positions].tolist())
        return take(pool, positions)

    def noting_run(stage, progress):
        held = stage.model.parts["buffer"].index.tolist()
        loaded.clear()
        run(stage, progress)
        if stage.name == "adapt":
            episodes.append((stage.sets["target"].rows.index.tolist(), held, set(loaded)))

    monkeypatch.setattr(Pool, "take", noting_take)
    monkeypatch.setattr(StageRun, "run", noting_run)
    before = spy(monkeypatch, Balanced, "fit", lambda buffer, _: buffer.target.long().bincount())
    finished = train("conda", set={"parts.buffer.size": 8, "stages.source.epochs": 8})
    assert sorted(row for chunk, _, _ in episodes for row in chunk) == list(range(42, 84))
    for chunk, held, used in episodes:
        assert len(chunk) == 14
        assert len(held) == len(set(held))
        assert used == {*chunk, *held}
    assert [sizes.max() for sizes in before[1:]] == [2, 2]
    monkeypatch.setattr(StageRun, "run", run)
    source_only = train("source-only", set={"stages.source.epochs": 8})
    assert identical(weights(finished, "head"), weights(source_only, "head"))


def test_one_unmixed_chunk_gives_shots_gradients(train, monkeypatch):
    def gradients(optimizer, loss):
        return torch.autograd.grad(loss, optimizer.parameters, retain_graph=True)

    monkeypatch.setattr(mixup.Beta, "sample", lambda _: torch.tensor(1.0))
    seen = spy(monkeypatch, Optimizer, "minimise", gradients)
    same = {"stages.source.epochs": 0, "stages.adapt.steps": 1, "precision": "fp32"}
    same |= {"model.backbone.pretrained": False}
    small = {"backbone": "test_resnet", "image_size": 32}
    train("shot", set=same, **small)
    train(
        "conda",
        set=same | {"data.chunk_size": 42, "stages.adapt.losses.pseudo.weight": 0.3},
        **small,
    )
    assert len(seen) == 2
    torch.testing.assert_close(*seen, atol=1e-4, rtol=1e-3)


def test_the_last_pass_serves_both_the_clusters_and_the_buffer(train, monkeypatch):
    from shiftkit.engine.model import Model

    passes = spy(monkeypatch, Model, "encode", lambda m, images, *_: (m.precision, m.neck.training))
    run = train("conda", set={"precision": "bf16", "stages.source.keep_best": 0})
    assert passes.count(("bf16", False)) == 3 * (2 + 1)  # before each of two epochs, and after
    assert [event["part"] for event in events(run, "fit")][:4] == ["clusters"] * 3 + ["buffer"]
