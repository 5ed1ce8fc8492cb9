"""Weights depend on the seed and the visible data, and on nothing else."""

import random
import shutil

import pytest
import torch

import shiftkit
from support import CLASSES, identical, weights


def rearranged(folder, destination, subfolders):
    """The same images under other names, in folders chosen at random."""
    choose = random.Random(0)
    for path in folder.rglob("*.png"):
        copy = destination / choose.choice(subfolders) / f"{choose.random()}.png"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return destination


@pytest.mark.parametrize("recipe", sorted(shiftkit.recipes()))
def test_hidden_labels_change_no_weight(recipe, train, target, tmp_path):
    true = weights(train(recipe))
    shuffled = rearranged(target, tmp_path / "shuffled", [*CLASSES, "stranger"])
    assert identical(true, weights(train(recipe, target=shuffled)))
    assert identical(
        true, weights(train(recipe, target=rearranged(target, tmp_path / "flat", [""])))
    )


def test_hidden_labels_change_no_weight_of_a_timm_model(train, target, tmp_path):
    small = {
        "backbone": "test_resnet",
        "image_size": 32,
        "set": {"model.backbone.pretrained": False},
    }
    flat = rearranged(target, tmp_path / "flat", [""])
    assert identical(weights(train("shot", **small)), weights(train("shot", target=flat, **small)))


def test_a_test_set_changes_no_weight(train, source):
    assert identical(weights(train()), weights(train(test=source)))


def test_the_seed_alone_decides(train):
    first = weights(train(seed=3))
    torch.manual_seed(99)
    state = torch.get_rng_state()
    assert identical(first, weights(train(seed=3)))
    assert torch.equal(state, torch.get_rng_state())
    assert not identical(first, weights(train(seed=4)))


def test_a_source_free_episode_holds_neither_source_nor_labels(train, monkeypatch):
    from shiftkit.engine.loop import StageRun

    seen, run = {}, StageRun.run
    monkeypatch.setattr(StageRun, "run", lambda s, p: (seen.update({s.name: s}), run(s, p)))
    train()
    assert seen["adapt"].sets.keys() == {"target"}
    assert seen["adapt"].sets["target"].rows.labels is None
    assert seen["adapt"].validation is None


def test_a_stored_recipe_gives_the_same_run_again(train):
    run = train("shot-open")
    assert identical(weights(run), weights(shiftkit.run(run.folder / "recipe.toml")))
