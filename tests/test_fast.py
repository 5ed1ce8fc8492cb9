"""`--fast`, and the shortcuts that it switches on."""

import shutil
import threading
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from torch import nn

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.data import store
from shiftkit.data.pool import Pool
from shiftkit.engine.cut import Cut
from shiftkit.engine.model import Model
from shiftkit.engine.shortcuts import Bank
from shiftkit.engine.view import View
from shiftkit.evaluation.predictions import one_ahead
from shiftkit.parts import Rows
from shiftkit_basics import transformer
from shiftkit_shot import clustering
from support import built, identical, images_of, spy, weights
from test_resume import ctrl_c_every

RESNET = {"use": "timm", "name": "test_resnet", "pretrained": False}
PHOTOS = {"model.backbone": RESNET, "data.image_size": 32}
FAST = {"fast": True}
SLOW = pytest.mark.slow


@pytest.fixture
def shot(train):
    return lambda set=FAST, **changes: train("shot", PHOTOS | set, backbone=None, **changes)


def test_fast_applies_what_a_stage_declares_and_set_still_wins():
    assert not shiftkit.check("shot").recipe.stages["adapt"].takes_shortcuts()
    stage = shiftkit.check("shot", set=FAST).recipe.stages["adapt"]
    assert (stage.freeze_share, stage.bank, stage.epochs) == (0.8, True, 15)
    plan = shiftkit.check("shot", set=FAST | {"stages.adapt": {"bank": False}})
    assert not plan.recipe.stages["adapt"].bank
    assert "bank" not in plan.about_fast()
    assert "stages.adapt.freeze_share=0.8" in plan.about_fast()


def test_fast_leaves_out_an_inherited_shortcut_that_no_longer_fits():
    plan = shiftkit.check("shot", fast=True, set={"stages.adapt.train.backbone": False})
    assert not plan.recipe.stages["adapt"].freeze_share
    assert plan.about_fast() == "--fast sets stages.adapt.bank=true"


def test_a_fast_runs_own_recipe_keeps_its_changes():
    recipe = shiftkit.check("shot", set=FAST | {"stages.adapt.freeze_share": 0.5}).recipe
    Path("again.toml").write_text(recipe.to_toml())
    again = shiftkit.check("again.toml")
    assert again.recipe == recipe
    assert again.about_fast() is None


def test_every_recipe_takes_fast_and_keeps_its_length():
    for name in shiftkit.recipes():
        usual, fast = shiftkit.check(name), shiftkit.check(name, set=FAST)
        assert usual.about_fast() is None
        assert ("changes nothing" in fast.about_fast()) == (not fast.shortcuts)
        for key, stage in fast.recipe.stages.items():
            before = usual.recipe.stages[key]
            assert (stage.epochs, stage.steps) == (before.epochs, before.steps)


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("conda", {"stages.adapt.freeze_share": 0.5}, "works on images"),
        ("dualprompt", {"stages.task.freeze_share": 0.5}, "frozen already"),
        (
            "dualprompt",
            {"stages.task": {"cache_queries": True, "train": {"backbone": 0.1}}},
            "as the backbone trains",
        ),
        ("shot", {"stages.adapt.drop_tokens": 0.5}, "with prompts"),
        ("shot", FAST | {"stages.adapt.fast.bnak": True}, "bank"),
    ],
)
def test_a_shortcut_that_cannot_work_is_refused(recipe, changes, message):
    with pytest.raises(ShiftkitError, match=message):
        shiftkit.check(recipe, set=changes)


@pytest.mark.parametrize(
    "name",
    [
        *("test_resnet", "test_vit", "test_convnext", "test_efficientnet"),
        *(pytest.param(f"torchvision:{n}", marks=SLOW) for n in ("resnet18", "mobilenet_v3_small")),
    ],
)
def test_the_halves_of_a_backbone_give_the_wholes_output_and_gradient(name):
    library, _, model = name.rpartition(":")
    network = (torchvision.models.get_model if library else timm.create_model)(model).eval()
    images = torch.rand(3, 3, 160, 160)
    cut = Cut.after(0.6, network, images[:2])
    late = [each for each in network.parameters() if each not in cut.parameters()]
    outputs = network(images), cut.late(cut.early(images).detach())
    torch.testing.assert_close(*outputs)
    whole, half = (torch.autograd.grad(each.sum(), late, allow_unused=True) for each in outputs)
    reached = [(a, b) for a, b in zip(whole, half, strict=True) if b is not None]
    assert 2 < len(reached) < len(list(network.parameters()))
    torch.testing.assert_close(*zip(*reached, strict=True))


def test_a_backbone_with_a_path_around_the_cut_is_not_cut():
    class Skipping(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))

        def forward(self, x):
            first = self.blocks[0](x)
            return self.blocks[2](self.blocks[1](first)) + first

    assert Cut.after(0.6, Skipping(), torch.rand(2, 4)) is None
    assert Cut.after(0.6, nn.Linear(4, 4), torch.rand(2, 4)) is None


def test_early_layers_keep_their_weights_and_take_the_targets_statistics(shot):
    source = weights(shot({"stages.adapt.epochs": 0}))
    adapted = weights(shot())
    moved = {key for key in source if not torch.equal(source[key], adapted[key])}
    moved = {key.removeprefix("0.backbone.network.") for key in moved}
    assert {"bn1.running_mean", "layer4.0.conv1.weight"} <= moved
    assert not {"bn1.weight", "layer1.0.conv1.weight"} & moved


def test_frozen_statistics_stay_frozen_below_the_cut_too(shot):
    source = weights(shot({"stages.adapt.epochs": 0}), "backbone")
    adapted = weights(shot(FAST | {"stages.adapt.freeze_statistics": True}), "backbone")
    assert identical(
        *({k: v for k, v in each.items() if "running" in k} for each in (source, adapted))
    )


def test_more_epochs_cost_no_more_passes_through_the_early_layers(shot, monkeypatch):
    whole = spy(monkeypatch, Model, "encode", lambda _, images, *rest: len(images))
    early = spy(monkeypatch, Cut, "early", lambda _, images: len(images))
    counts = []
    for epochs in (1, 3):
        shot(FAST | {"stages.adapt.epochs": epochs})
        counts.append((sum(whole), sum(early)))
        whole.clear()
        early.clear()
    assert counts[0] == counts[1]


def test_cached_rows_are_those_that_the_whole_backbone_would_give(train, monkeypatch):
    """Without augmentation or BatchNorm, the cache is exact."""
    pairs = []
    monkeypatch.setattr(store, "MOST_BYTES_IN_MEMORY", 0)

    def both(bank, positions, view):
        pairs.append((view.batch.index, view.encoded))

    changes = {"model.backbone": RESNET | {"name": "test_convnext"}, "data.image_size": 32}
    changes |= {"streams.target.through": [], "precision": "fp32", "stages.source.epochs": 0}
    changes |= {"stages.adapt.bank": True, "stages.adapt.steps": 1}
    monkeypatch.setattr(Bank, "record", both)
    for share in (0, 0.5):
        train("shot", changes | {"stages.adapt.freeze_share": share}, backbone=None)
    torch.testing.assert_close(*pairs)


def test_the_bank_holds_what_the_steps_computed(shot, monkeypatch):
    seen = spy(monkeypatch, Bank, "record", lambda _, at, view: (at.clone(), view.features))
    recalled, recall = [], Bank.recall

    def noting(bank, rows):
        recall(bank, rows)
        recalled.append((len(seen), rows.features))

    monkeypatch.setattr(Bank, "recall", noting)
    shot({"stages.adapt.bank": True})
    steps, features = recalled[1]
    expected = torch.full_like(features, torch.nan)
    for positions, values in seen[:steps]:
        expected[positions] = values.detach()
    assert torch.equal(features, expected)


def test_prompts_train_on_fewer_tokens_and_are_scored_on_all(train, tasks, monkeypatch):
    rows = spy(
        monkeypatch,
        transformer,
        "attend",
        lambda _, k, *rest: (torch.is_grad_enabled(), k.shape[2]),
    )
    changes = {"data.image_size": 64, "stages.task.cache_queries": True}
    train("dualprompt", changes | {"stages.task.drop_tokens": 0.5}, source=tasks)
    assert set(rows) == {(True, 1 + 8), (False, 1 + 16)}


def test_each_image_keeps_its_own_random_patches_and_every_leading_row():
    kept = transformer.kept_rows(torch.arange(12.0).expand(50, 12)[..., None], 2, 0.7)[..., 0]
    assert (kept[:, :2] == torch.tensor([0, 1])).all()
    assert all(len(row.unique()) == 5 for row in kept)
    assert len(kept.unique()) == 12


def test_a_cached_query_is_the_unaugmented_images(train, tasks, monkeypatch):
    queries = spy(monkeypatch, Model, "prompting", lambda _, view, on: on and View.query.fget(view))
    changes = {"stages.task.cache_queries": True, "stages.task.steps": 1, "precision": "fp32"}
    train("dualprompt", changes, source=tasks[0])
    unaugmented = {"streams.source": False, "parts.crop": False, "parts.flip": False}
    train("dualprompt", changes | unaugmented, source=tasks[0])
    torch.testing.assert_close(*(each for each in queries if each is not False))


@pytest.mark.parametrize("recipe", ["shot", "dualprompt"])
def test_an_interrupted_fast_run_ends_as_an_unbroken_one(recipe, shot, train, tasks):
    def run(**changes):
        if recipe == "shot":
            return shot(**changes)
        return train(recipe, FAST | {"stages.task.drop_tokens": 0.5}, source=tasks, **changes)

    resumed = None
    with ctrl_c_every(4):
        while resumed is None:
            try:
                resumed = run(out="run", resume=True)
            except KeyboardInterrupt:
                continue
    assert identical(weights(run()), weights(resumed))


def test_hidden_labels_do_not_reach_a_fast_run(shot, target):
    Path("flat").mkdir()
    for number, file in enumerate(sorted(target.rglob("*.png"), reverse=True)):
        shutil.copy(file, f"flat/{number}.png")
    assert identical(weights(shot()), weights(shot(target="flat")))


def test_a_frozen_backbone_passes_a_set_once_whether_routed_or_not(monkeypatch):
    model = built("dapl", precision="fp32")
    passes = spy(monkeypatch, Model, "encode", lambda _, images, *rest: len(images))
    pool = Pool(images_of(5))
    assert torch.equal(Rows(model, pool).encoded, Rows(model, pool, routed=True).encoded)
    assert passes == [5]


def test_clustering_in_blocks_gives_the_same_labels(monkeypatch):
    torch.manual_seed(0)
    features, probabilities = torch.randn(100, 8), torch.randn(100, 5).softmax(1)
    whole = clustering.centroid_labels(features, probabilities, rounds=3)
    monkeypatch.setattr(clustering, "ROWS_AT_ONCE", 7)
    assert torch.equal(clustering.centroid_labels(features, probabilities, rounds=3), whole)


def test_decoding_keeps_just_one_block_ahead_and_passes_on_its_errors():
    made = [threading.Event() for _ in range(3)]

    def blocks():
        for number, event in enumerate(made):
            event.set()
            yield number
        raise MemoryError

    ahead = one_ahead(blocks())
    assert next(ahead) == 0
    assert made[1].wait(60)
    assert not made[2].is_set()
    assert [next(ahead), next(ahead)] == [1, 2]
    with pytest.raises(MemoryError):
        next(ahead)
