"""The one loop, on the shapes that the papers need, and the work that it must not repeat."""

from pathlib import Path

import pytest
import torch

from shiftkit import ShiftkitError
from shiftkit.engine.model import Model
from shiftkit_basics.losses import CrossEntropy
from support import PAPERS, PROMPTED, events, spy, weights


def test_an_epoch_covers_every_row_in_batches_of_one_size(train, monkeypatch):
    seen = spy(monkeypatch, CrossEntropy, "forward", lambda _, view: view.batch.index.tolist())
    train()
    first, second = (
        [row for batch in epoch for row in batch] for epoch in (seen[-6:-3], seen[-3:])
    )
    assert {len(batch) for batch in seen} == {16}
    assert set(first) == set(second) == set(range(42, 84))
    assert first != second


def test_labelling_and_scoring_share_a_pass(train, monkeypatch):
    passes = spy(monkeypatch, Model, "encode", lambda m, images, *_: (m.neck.training, len(images)))
    train(set={"precision": "fp32"})
    assert passes.count((False, 42)) == 3  # before each of two epochs, and after the last


def test_a_frozen_backbone_sees_each_image_once(train, monkeypatch):
    passes = spy(monkeypatch, Model, "encode", lambda _, images, *a: len(images))
    frozen = {"stages.adapt.train.backbone": False, "stages.source.epochs": 0, "precision": "fp32"}
    run = train(set=frozen | {"stages.adapt.epochs": 5})
    assert sorted(passes) == [4, 42]  # the held-out source images, and the target
    assert run.metrics["before"] != run.metrics["after"]


def test_only_the_backbone_runs_in_bf16(train, monkeypatch):
    from shiftkit_shot.digit_networks import LeNet

    low = spy(monkeypatch, LeNet, "encode", lambda *_: torch.is_autocast_enabled("cpu"))
    kinds = spy(monkeypatch, CrossEntropy, "forward", lambda _, view: view.logits.dtype)
    train(set={"precision": "bf16"})
    assert (low[0], low[-1]) == (True, False)  # training, and the final scores
    assert set(kinds) == {torch.float32}


@pytest.mark.parametrize(
    "recipe", ["shot", "shot-digits", *PAPERS, *PROMPTED, "dann", "mcc", "mme", "aad", "replay"]
)
def test_a_step_reads_nothing_back_from_the_device(recipe, train, monkeypatch):
    from torch.utils._python_dispatch import TorchDispatchMode

    from shiftkit.engine.loop import StageRun

    operations, total_loss = set(), StageRun._total_loss

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    def recorded(*arguments):
        with Recorder():
            return total_loss(*arguments)

    monkeypatch.setattr(StageRun, "_total_loss", recorded)
    train(recipe)
    assert "convolution" in operations
    assert not operations & {"_local_scalar_dense", "nonzero", "masked_select"}


def test_a_labeler_is_fitted_on_all_of_a_joined_stream(train, monkeypatch):
    seen = spy(monkeypatch, CrossEntropy, "forward", lambda _, view: view.labels.weight)
    both = {"join": ["source", "target"], "labels": "clusters"}
    changes = {
        "streams.both": both,
        "streams.target": False,
        "stages.adapt.losses.pseudo.on": "both",
    }
    train(set=changes | {"scenario": "unsupervised"})
    assert seen[-1].tolist() == [1] * 32


def test_a_part_with_nothing_to_train_is_refused_before_any_stage_runs(train):
    with pytest.raises(ShiftkitError, match=r"stages.adapt.train.entropy: it has no parameters"):
        train(out="run", set={"stages.adapt.train.entropy": 0.1})
    assert not Path("run").exists()


def test_streams_in_one_pass_share_batch_statistics(train, monkeypatch):
    passes = spy(monkeypatch, Model, "encode", lambda m, images, *_: (m.neck.training, len(images)))
    together = weights(train("coral"))
    assert [rows for training, rows in passes if training] == [32] * 4
    assert together["0.neck.norm.num_batches_tracked"] == 4
    apart = weights(train("coral", set={"stages.adapt.one_pass": []}))
    assert apart["0.neck.norm.num_batches_tracked"] == 8


def test_a_frozen_backbone_sees_a_memory_once_and_a_step_gathers_no_pixels(train, monkeypatch):
    passes = spy(monkeypatch, Model, "encode", lambda _, images, *a: len(images))
    pixels = spy(monkeypatch, CrossEntropy, "forward", lambda _, view: view.batch.images)
    train("ldaucid", set={"precision": "fp32", "parts.buffer.size": 9})
    assert sorted(passes) == [4, 9, 38, 42]  # held out, the memory, the source and the target
    assert len(pixels) == 12
    assert all(each is None for each in pixels)


def test_an_unscheduled_part_keeps_its_rate(train):
    rates = events(train("ebtsa"), "train")[-1]["lr"]
    assert rates == pytest.approx({"backbone": 1e-6, "head": 1e-5, "langevin": 1e-4})
