"""Shots, chunks, published splits and rotated digits, and what a continual run reports."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.data.listing import list_images
from shiftkit.engine.loop import StageRun
from shiftkit.evaluation.continual import summarise
from shiftkit_basics import RotatedDigitsSpec
from support import CLASSES, PAPERS, PROMPTED, spy, target_scores, weights, write_domain


def test_saved_runs_predict_the_same_in_a_new_process(train, target):
    baselines = ("dann", "coral", "mcc", "mme", "aad", "tent", "adabn")
    runs = [train(recipe) for recipe in (*PAPERS, *PROMPTED, *baselines)]
    program = (
        "import json, sys, shiftkit\n"
        "for folder in sys.argv[2:]:\n"
        "    print(json.dumps(shiftkit.predict(folder, sys.argv[1]).probabilities.tolist()))"
    )
    command = [sys.executable, "-c", program, target, *(run.folder for run in runs)]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    for run, line in zip(runs, lines, strict=True):
        assert torch.equal(torch.tensor(json.loads(line)), run.predict(target).probabilities)


def test_labelled_images_that_are_also_in_the_target_are_not_scored(train, target, tmp_path):
    for name in CLASSES:
        (tmp_path / "few" / name).mkdir(parents=True)
        shutil.copy(target / name / f"{name}0.png", tmp_path / "few" / name / "copy.png")
    run = train("mme", set={"data.labelled_target": tmp_path / "few"})
    assert target_scores(run)["images"] == 39
    with pytest.raises(ShiftkitError, match=r"every image of .* is also trained on"):
        train("mme", set={"data.labelled_target": target})


def test_shots_are_drawn_from_the_labelled_images_if_there_are_any(train, monkeypatch):
    sets = spy(monkeypatch, StageRun, "run", lambda stage, _: stage.sets)
    train("mme", set={"data.shots": 1})
    assert {key: len(pool) for key, pool in sets[0].items()} == {
        "source": 42,
        "target": 42,
        "labelled_target": 3,
    }


def test_shots_need_labels_and_their_scenario(source, target):
    with pytest.raises(ShiftkitError, match=r"data.shots: .* has no labels"):
        shiftkit.check("ape", source=source, target=write_flat(target), set={"data.shots": 3})
    with pytest.raises(ShiftkitError, match=r"data.labelled_target=PATH .*data.shots=3"):
        shiftkit.run("ape", source=source, target=target)


def write_flat(folder):
    Path("flat").mkdir()
    for path in folder.rglob("*.png"):
        shutil.copy(path, "flat")
    return "flat"


@pytest.mark.parametrize(
    ("size", "chunks"), [(20, [14] * 3), (41, [21, 21]), (2, [2] * 21), (50, [42])]
)
def test_chunks_are_even_and_cover_the_target(size, chunks, train, monkeypatch):
    seen = spy(monkeypatch, StageRun, "run", lambda stage, _: (stage.name, stage.sets))
    train("conda", set={"data.chunk_size": size, "stages.adapt.epochs": 1})
    rows = [sets["target"].rows.index.tolist() for name, sets in seen if name == "adapt"]
    assert list(map(len, rows)) == chunks
    assert sorted(row for chunk in rows for row in chunk) == list(range(42, 84))


def test_scoring_follows_only_some_chunks_and_changes_no_weight(train, target, third):
    def run(scored):
        changes = {"data.chunk_size": 7, "data.scored_chunks": scored}
        return train("conda", target=[target, third], set=changes)

    few, every = run(2), run(99)
    assert few.metrics["continual"]["episodes"] == [
        "0: source",
        *(f"{n}: target, chunk {(n - 1) % 6 + 1} of 6" for n in (3, 6, 9, 12)),
    ]
    assert len(every.metrics["continual"]["matrix"]) == 13
    assert few.metrics["continual"]["forgetting"] == every.metrics["continual"]["forgetting"]
    torch.testing.assert_close(weights(few), weights(every), atol=0, rtol=0)


def test_final_mean_and_forgetting_of_a_known_matrix():
    matrix = [
        [0.9, 0.99, 0.1, 0.2],
        [0.8, 0.6, 0.2, 0.2],
        [0.7, 0.7, 0.5, 0.3],
        [0.6, 0.5, 0.6, 0.9],
    ]
    records = [
        {
            "episode": n,
            "kind": "target",
            "domains": [n],
            "chunk": 1,
            "chunks": 1,
            "sets": {
                name: {
                    "accuracy": x,
                    "domain": "abcd".index(name),
                    "scored": 7 if name == "d" else 1,
                }
                for name, x in zip("abcd", row, strict=True)
            },
        }
        for n, row in enumerate(matrix)
    ]
    summary = summarise(records, "accuracy")
    assert summary["matrix"] == matrix
    assert summary["final_mean"] == pytest.approx(0.65)
    assert summary["final_pooled"] == pytest.approx(0.8)
    # What b scored before its episode does not count, and c has gained.
    assert summary["forgetting"] == pytest.approx((0.3 + 0.2 - 0.1) / 3)


def test_a_continual_run_reports_its_matrix_and_memory(train, target, third, cli):
    run = train("ldaucid-digits", target=[target, third], set={"metric": "balanced_accuracy"})
    summary = run.metrics["continual"]
    final = [scores["balanced_accuracy"] for scores in run.metrics["after"].values()]
    assert np.shape(summary["matrix"]) == (3, 3)
    assert summary["matrix"][-1] == final
    assert summary["final_mean"] == pytest.approx(np.mean(final))
    kept = weights(run, "buffer", "classes").values()
    assert summary["memory_bytes"] == sum(tensor.nbytes for tensor in kept) > 28 * 28 * 38
    assert "Forgetting is" in (run.folder / "report.html").read_text()
    printed = cli("run", run.folder / "recipe.toml")[1]
    assert f"final mean {summary['final_mean']:.1%}" in printed
    assert f"{summary['memory_bytes']:,} bytes" in printed


def test_unlabelled_targets_are_judged_by_their_test_sets(train, target, shots):
    flat = write_flat(target)
    bare = train("ldaucid-digits", target=flat, set={"data.holdout": 0}).metrics["continual"]
    assert (bare["sets"], bare["final_mean"], bare["forgetting"]) == ([], None, None)
    tested = train("ldaucid-digits", target=flat, test=shots).metrics["continual"]
    assert [name.split()[0] for name in tested["averaged"]] == ["validation", "test"]


def test_mmes_lists_choose_the_images_and_folders_name_the_classes(monkeypatch):
    for seed, domain in enumerate(("real", "sketch")):
        write_domain(Path("data/multi", domain), seed, each=6)
    lists = {
        "labeled_source_images_real": ("real", range(5)),
        "labeled_target_images_sketch_3": ("sketch", range(3)),
        "unlabeled_target_images_sketch_3": ("sketch", range(3, 5)),
    }
    Path("data/txt/multi").mkdir(parents=True)
    for name, (domain, numbers) in lists.items():
        lines = (f"{domain}/{c}/{c}{n}.png {CLASSES.index(c)}\n" for c in CLASSES for n in numbers)
        Path(f"data/txt/multi/{name}.txt").write_text("".join(lines))
    sets = spy(monkeypatch, StageRun, "run", lambda stage, _: stage.sets)
    domains = {"source": "data/multi/real/", "target": "data/multi/sketch"}
    run = shiftkit.run("ape-domainnet", backbone="lenet", set={"stages.adapt.steps": 1}, **domains)
    assert [len(pool) for pool in sets[0].values()] == [15, 6, 9]
    assert run.classes == CLASSES
    with pytest.raises(
        ShiftkitError, match=r"data.source: .*txt/multi/labeled_source_images_sketch"
    ):
        shiftkit.check("ape-domainnet", source="data/multi/sketch", target="data/multi/real")


def test_rotated_digits_turn_a_folder_and_split_it_alike_at_every_angle(source):
    def digits(degrees, split):
        return list_images(RotatedDigitsSpec(images=source, degrees=degrees, split=split))

    upright, turned = digits(0, "test"), digits(90, "test")
    assert turned.origin == "digits at 90 degrees"
    assert upright.labels == turned.labels
    assert all(
        np.array_equal(np.rot90(a), b) for a, b in zip(upright.images, turned.images, strict=True)
    )
    trained = {image.tobytes() for image in digits(0, "train").images}
    assert trained.isdisjoint(image.tobytes() for image in upright.images)
    assert len(trained) + len(upright) == 42


def test_rotated_digits_name_an_unreadable_file():
    Path("digits").mkdir()
    Image.new("I;16", (8, 8), 32768).save("digits/a.png")
    assert list_images(RotatedDigitsSpec(images="digits")).images[0].getpixel((4, 4)) == 128
    Path("digits/b.png").write_text("not an image")
    with pytest.raises(ShiftkitError, match=r"b.png cannot be read"):
        list_images(RotatedDigitsSpec(images="digits"))


def test_shots_are_left_out_of_a_test_set_too(train, shots):
    run = train("mme", test=shots, set={"data.shots": 1})
    assert [scores["images"] for scores in run.metrics["after"].values()] == [42, 6]
    with pytest.raises(ShiftkitError, match=r"data.test: every image"):
        train("mme", test=shots)


def test_a_demo_on_the_users_source_drops_its_own_targets(source, third):
    assert shiftkit.check("ebtsa-demo", source=[source, third]).recipe.data.target == []
    assert shiftkit.check("conda-demo", source=source).missing_data() == ["--target PATH"]
    assert len(shiftkit.check("ebtsa-demo").recipe.data.target) == 2
