"""Sources in turn: tasks, their scores, continuing a run, and weights that are only named."""

import json
import shutil
from itertools import pairwise

import pytest
import timm
import torch
from safetensors.torch import save_file

import shiftkit
import shiftkit_timm.backbone
from shiftkit import ShiftkitError
from shiftkit.engine.model import under
from support import built, events, identical, weights, write_domain

BY_TASK = ["dualprompt", "dualprompt-k-means", "l2p", "sequential", "replay", "slca", "ranpac"]
OTHER_PARTS = {
    "model.neck": {"use": "bottleneck", "width": 8},
    "model.head": {"use": "weight-norm"},
    "parts.buffer": {"use": "nearest-to-mean", "size": 8},
    "stages.task.train.neck": 1e-3,
}


@pytest.fixture(scope="module")
def whole(tasks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks") / "whole"
    for each in tasks:
        shutil.copytree(each, folder, dirs_exist_ok=True)
    return folder


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        *((each, {}) for each in [*BY_TASK, "class-means", "s-iprompts", "s-liprompts"]),
        ("replay", OTHER_PARTS),
    ],
)
def test_a_continued_run_equals_one_that_never_stopped(recipe, changes, train, tasks, tmp_path):
    third = write_domain(tmp_path / "third", 6, ("tile", "post", "bar"))
    sources = [*(shutil.copytree(each, tmp_path / each.name) for each in tasks), third]
    unbroken = train(recipe, source=sources, set=changes, seed=3)
    run = train(recipe, source=sources[0], set=changes, seed=3)
    for earlier, source in pairwise(sources):
        shutil.rmtree(earlier)
        run = train(recipe, source=source, from_run=run.folder, set=changes)
    assert identical(weights(unbroken), weights(run))
    assert run.classes == unbroken.classes == ("dot", "post", "bar", "box", "tile")
    reloaded = shiftkit.load(run.folder).predict(third).probabilities
    assert torch.equal(reloaded, unbroken.predict(third).probabilities)


def test_a_continued_run_carries_its_matrix_on(train, tasks, whole):
    unbroken = train("dualprompt", source=tasks, target=[], test=whole).metrics["continual"]
    first = train("dualprompt", source=tasks[0], target=[], test=whole)
    run = train("dualprompt", source=tasks[1], target=[], test=whole, from_run=first.folder)
    assert run.metrics["continual"] == unbroken
    assert [name[-8:] for name in unbroken["sets"]] == ["(task 0)", "(task 1)"]
    assert unbroken["matrix"][0][1] is None
    assert "Routing accuracy after" in (run.folder / "report.html").read_text()


def test_tasks_that_were_not_scored_again_leave_no_final_mean(train, tasks):
    first = train("dualprompt", source=tasks[0], target=[])
    run = train("dualprompt", source=tasks[1], target=[], from_run=first.folder)
    summary = run.metrics["continual"]
    assert summary["matrix"][0] == [first.metrics["continual"]["final_mean"], None]
    assert summary["matrix"][1][0] is summary["final_mean"] is summary["forgetting"] is None


def test_a_set_is_known_by_its_pixels_and_not_by_its_folder(train, source, target, third, tmp_path):
    def at(month, images):
        return shutil.copytree(images, tmp_path / month / "photos" / "new")

    common = {"recipe": "s-iprompts", "target": []}
    first = train(**common, source=at("jan", source), test=at("jan-test", third))
    later = common | {"source": at("feb", target), "from_run": first.folder}
    summary = train(**later, test=[at("feb-test", target), third]).metrics["continual"]
    assert summary["sets"] == summary["averaged"] == ["test photos/new", "test photos/new #2"]
    unbroken = train(**common, source=[source, target], test=[third, target]).metrics["continual"]
    assert (summary["matrix"], summary["routing"]) == (unbroken["matrix"], unbroken["routing"])

    only_the_old = train(**later, test=third).metrics["continual"]
    assert only_the_old["averaged"] == ["test photos/new", "validation photos/new #2"]


@pytest.mark.parametrize(
    ("recipe", "change", "error"),
    [
        ("ranpac", {"stages.task.episodes": "later"}, "none learns source 0"),
        ("dualprompt", {"stages.task.losses.match": False}, "train.router: no loss reads it"),
        ("zero-shot", {"model.head.use": "linear"}, "'linear' has weights that would stay random"),
        ("shot-digits", {"model.head.use": "domain-linear"}, "episode 1 would stay random"),
    ],
)
def test_what_would_learn_nothing_is_refused(recipe, change, error, train):
    with pytest.raises(ShiftkitError, match=error):
        train(recipe, set=change)


def test_the_best_weights_of_a_later_domain_are_judged_by_its_own_prompt(train, source, target):
    changes = {
        "data.holdout": 0.4,
        "stages.domain": {"keep_best": 6, "epochs": 6, "train": {"head": 0.1}},
    }
    run = train("s-iprompts", source=[source, target], target=[], set=changes)
    assert len({each["accuracy"] for each in events(run, "validate") if each["episode"]}) > 1


def test_a_clip_read_from_a_file_needs_it_no_more(train, tasks, tmp_path):
    file = tmp_path / "clip.safetensors"
    save_file(under("backbone.network.", built("s-liprompts").state()), file)
    changes = {"model.backbone.pretrained": True, "model.backbone.weights": file}
    run = train("s-liprompts", source=tasks[0], set=changes)
    file.unlink()
    assert shiftkit.load(run.folder).classes == run.classes
    assert len(train("s-liprompts", source=tasks[1], from_run=run.folder, set=changes).classes) == 4


def test_the_command_line_takes_the_backbone_and_size_from_the_run(train, tasks, cli):
    first = train("dualprompt", source=tasks[0], target=[], out="first")
    code, out, _ = cli(
        "run", "dualprompt", "--from", "first", "--source", tasks[1], "--out", "next"
    )
    assert code == 0
    assert "routing accuracy after episode" in out
    assert identical(weights(first, "backbone"), weights(shiftkit.load("next"), "backbone"))
    assert identical(weights(shiftkit.load("next")), weights(shiftkit.run("next/recipe.toml")))


def test_a_run_is_continued_in_place_by_its_own_recipe(train, tasks, tmp_path):
    gone = shutil.copytree(tasks[0], tmp_path / "gone")
    train("replay", source=gone, test=gone, out="run")
    shutil.rmtree(gone)
    run = shiftkit.run(
        "run/recipe.toml", from_run="run", source=tasks[1], out="run", overwrite=True
    )
    assert identical(weights(run), weights(train("replay", source=tasks)))


def test_what_cannot_be_continued_is_refused(train, tasks, finished):
    first = train("dualprompt", source=tasks[0]).folder
    for recipe, changes, error in [
        ("dualprompt", {"from_run": finished.folder}, "is a 'source-free' run"),
        ("dualprompt", {"source": tasks[0]}, "brings no new class"),
        ("dualprompt", {"set": {"data.image_size": 48}}, r"data.image_size: it is \[48, 48\] here"),
        ("dualprompt-imagenet-r", {}, "model.prompts.expert.length: it is 20 here, and 5 in"),
        ("joint", {}, "does not learn sources in turn"),
        ("l2p", {}, "model.prompts.pool: it is 'prompt-pool' here, and absent in"),
    ]:
        with pytest.raises(ShiftkitError, match=error):
            train(recipe, **{"source": tasks[1], "from_run": first} | changes)


def test_tasks_cut_from_one_source_equal_a_source_for_each(train, tasks, whole):
    cut = train("replay", source=whole, set={"data.tasks": 2})
    assert identical(weights(cut), weights(train("replay", source=tasks[::-1])))
    with pytest.raises(ShiftkitError, match="its 4 classes cannot make 5 tasks"):
        train("replay", source=whole, set={"data.tasks": 5})


def test_a_later_task_is_invisible_to_an_earlier_one(train, tasks):
    first, both = (train("sequential", source=each, target=[]) for each in (tasks[0], tasks))
    (alone,), (among,) = (run.metrics["stages"][0]["sets"].values() for run in (first, both))
    assert alone["confidence"] == pytest.approx(among["confidence"])


class TestFrozenWeights:
    ON_HUB = {"model.backbone.pretrained": True}

    @pytest.fixture(autouse=True)
    def hub(self, tmp_path, monkeypatch):
        """A file that stands for the hub's copy of test_vit."""
        file = tmp_path / "hub.safetensors"
        save_file(timm.create_model("test_vit").state_dict(), file)
        create = shiftkit_timm.backbone._create_pretrained

        def from_the_file(spec, size):
            return create(spec.model_copy(update={"weights": str(file)}), size)

        monkeypatch.setattr(shiftkit_timm.backbone, "_create_pretrained", from_the_file)
        monkeypatch.setattr(shiftkit_timm.backbone, "try_to_load_from_cache", lambda *_: str(file))
        return file

    def test_they_are_named_and_checked(self, train, tasks, hub):
        run = train("dualprompt", source=tasks[0], set=self.ON_HUB)
        assert not weights(run, "backbone")
        frozen = json.loads((run.folder / "manifest.json").read_text())["frozen"]
        assert frozen["backbone"]["name"] == "test_vit.r160_in1k"
        reloaded = shiftkit.load(run.folder).predict(tasks[0])
        assert torch.equal(reloaded.probabilities, run.predict(tasks[0]).probabilities)
        later = train("dualprompt", source=tasks[1], from_run=run.folder, set=self.ON_HUB)
        assert identical(
            weights(later), weights(train("dualprompt", source=tasks, set=self.ON_HUB))
        )

        save_file(timm.create_model("test_vit").state_dict(), hub)
        with pytest.raises(ShiftkitError, match=r"test_vit.r160_in1k with the SHA-256 .* differ"):
            shiftkit.load(run.folder)
        with pytest.raises(ShiftkitError, match="differ"):
            train("dualprompt", source=tasks[1], from_run=run.folder, set=self.ON_HUB)

    def test_trained_ones_are_stored(self, train):
        assert weights(train("sequential", backbone="test_vit", image_size=32), "backbone")

    def test_a_file_of_the_users_is_stored(self, train, hub):
        run = train("dualprompt", set=self.ON_HUB | {"model.backbone.weights": hub})
        hub.unlink()
        assert shiftkit.load(run.folder).classes == run.classes
