"""Weights depend on the seed and the visible data, and on nothing else."""

import random
import shutil

import pytest
import torch

import shiftkit
from shiftkit.engine.loop import StageRun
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
    seen, run = {}, StageRun.run
    monkeypatch.setattr(StageRun, "run", lambda s, p: (seen.update({s.name: s}), run(s, p)))
    train()
    assert seen["adapt"].sets.keys() == {"target"}
    assert seen["adapt"].sets["target"].rows.labels is None
    assert seen["adapt"].validation is None


def test_a_stored_recipe_gives_the_same_run_again(train):
    run = train("shot-open")
    assert identical(weights(run), weights(shiftkit.run(run.folder / "recipe.toml")))


@pytest.mark.parametrize("recipe", ["ldaucid-digits", "ldaucid", "conda"])
def test_only_the_memory_reaches_an_earlier_episode(recipe, train, target, third, monkeypatch):
    true = weights(train(recipe, target=[target, third]))
    run, seen, overwritten = StageRun.run, {}, set()

    def with_the_past_erased(stage, progress):
        for pool in (pool for number, pool in seen.items() if number < stage.episode.number):
            noise = torch.randint(256, pool.store[pool.rows.index].shape, dtype=torch.uint8)
            pool.store[pool.rows.index] = noise
            assert torch.equal(pool.take(slice(None)).images, noise)
            overwritten.add(pool)
        (seen[stage.episode.number],) = stage.sets.values()
        run(stage, progress)

    monkeypatch.setattr(StageRun, "run", with_the_past_erased)
    erased = train(recipe, target=[target, third])
    assert identical(true, weights(erased))
    assert len(overwritten) == (6 if recipe == "conda" else 2)


def test_file_names_do_not_decide_which_shots_are_drawn(train, target, tmp_path):
    drawn = {"data.labelled_target": [], "data.shots": 2}
    true = train("ape", set=drawn)
    renamed = tmp_path / "renamed"
    for number, path in enumerate(sorted(target.rglob("*.png"), reverse=True)):
        (renamed / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, renamed / path.parent.name / f"{number}.png")
    assert identical(weights(true), weights(train("ape", target=renamed, set=drawn)))
