"""The run folder, and predicting and scoring with it."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from sklearn import metrics

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.data.listing import list_images
from shiftkit.evaluation.scores import score
from support import CLASSES, events, target_scores, write_domain

FILES = {
    "looks.safetensors",
    "manifest.json",
    "recipe.toml",
    "log.jsonl",
    "metrics.json",
    "model.safetensors",
    "report.html",
}


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_a_moved_run_needs_nothing_else(train, source, target, tmp_path):
    run = train(source=shutil.copytree(source, tmp_path / "copy"))
    assert contents(run.folder).keys() == {*FILES, ".lock"}
    shutil.rmtree(tmp_path / "copy")
    moved = shiftkit.load(run.folder.rename("moved"))
    assert torch.equal(moved.predict(target).probabilities, run.predict(target).probabilities)


def test_the_log_has_terms_rates_and_label_statistics(finished):
    last = events(finished, "train")[-1]
    assert last["losses"].keys() == {"entropy", "diversity", "pseudo"}
    assert last["lr"].keys() == {"backbone", "neck"}
    assert len(events(finished, "validate")) == 10
    first, second = (event["statistics"] for event in events(finished, "fit"))
    assert (first["labelled"], first["classes"]) == (1, 3)
    assert second.keys() - first.keys() == {"changed"}


def test_a_run_is_replaced_only_when_asked(train):
    train(out="run")
    Path("run/notes.txt").write_text("mine")
    before = contents("run")
    with pytest.raises(ShiftkitError, match="already holds a run"):
        train(out="run", seed=1)
    with pytest.raises(ShiftkitError, match="timm has no model"):
        train(out="run", overwrite=True, backbone="nonesuch")
    with pytest.raises(ShiftkitError, match="became nan"):
        train(out="run", overwrite=True, set={"stages.adapt.train.neck": 1e30})
    assert contents("run") == before
    train(out="run", seed=1, overwrite=True)
    assert {name for name, data in contents("run").items() if data != before[name]} == FILES


def test_other_folders_are_never_written_into(train):
    Path("mine").mkdir()
    Path("mine/manifest.json").write_text("{}")
    with pytest.raises(ShiftkitError, match="not a run"):
        train(out="mine", overwrite=True)
    assert [train().folder.name for _ in range(2)] == ["shot-digits", "shot-digits-2"]


def test_a_diverging_run_names_the_loss_and_is_not_usable(train):
    with pytest.raises(ShiftkitError, match="the loss 'classify' became nan"):
        train(out="run", set={"stages.source.train.neck": 1e30})
    with pytest.raises(ShiftkitError, match="has not finished"):
        shiftkit.load("run")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("manifest.json", b'"shiftkit_format": 1', b'"shiftkit_format": 2', "Upgrade shiftkit"),
        ("model.safetensors", b"neck", b"nick", "not the file that the run wrote"),
        ("recipe.toml", b"width = 256", b"width = 8", "does not describe the saved weights"),
    ],
)
def test_damaged_runs_are_refused(name, old, new, message, finished):
    path = Path(shutil.copytree(finished.folder, "copy"), name)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ShiftkitError, match=message):
        shiftkit.load("copy")


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "stored").glob("format-*")))
def test_runs_of_every_format_open(folder):
    expected = json.loads((folder / "expected.json").read_text())
    images = [Image.linear_gradient("L").rotate(angle) for angle in (0, 90)]
    run = shiftkit.load(folder)
    assert run.metrics["after"]
    predictions = run.predict(images)
    assert list(predictions.classes) == expected["classes"]
    torch.testing.assert_close(
        predictions.probabilities, torch.tensor(expected["probabilities"]), atol=1e-4, rtol=0
    )


def test_scores_agree_with_scikit_learn():
    torch.manual_seed(0)
    truth, predicted = torch.randint(4, (200,)).square() // 3, torch.randint(4, (200,))
    ours = score(torch.cat([predicted, predicted[:5]]), truth.tolist() + [-1] * 5, "abcd")
    recall = metrics.recall_score(truth, predicted, average=None, labels=[0, 1, 3])
    assert (ours.images, ours.scored) == (205, 200)
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert ours.recall == pytest.approx(dict(zip("abd", recall, strict=True)))
    assert ours.balanced_accuracy == pytest.approx(recall.mean())


def test_predict_evaluate_and_the_run_agree(finished, target):
    shiftkit.predict(finished.folder, target, out="labels.csv")
    rows = rows_of("labels.csv")
    assert list(rows[0]) == ["path", "label", "confidence"]
    assert [row["path"] for row in rows] == sorted(map(str, target.rglob("*.png")))
    right = sum(row["label"] == Path(row["path"]).parent.name for row in rows) / len(rows)
    assert right > 0.9
    assert right == shiftkit.evaluate(finished.folder, target).accuracy
    assert right == target_scores(finished)["accuracy"]


def test_a_prediction_does_not_depend_on_its_companions(finished, target):
    together = finished.predict(target)[5]
    for alone in (together.path, Image.open(together.path)):
        assert finished.predict(alone)[0][1:] == (
            together.label,
            pytest.approx(together.confidence),
        )


def test_predict_takes_several_folders_and_no_arrays(finished, source, target):
    assert len(finished.predict([source, target])[40:]) == 44
    with pytest.raises(ShiftkitError, match="paths or PIL images, not Tensor"):
        finished.predict(torch.zeros(2, 1, 28, 28))


def test_predictions_read_back_as_a_list_from_any_folder(finished, target):
    shutil.copytree(target, "new")
    finished.predict("new", out="results/labels.csv")
    assert finished.evaluate("results/labels.csv").accuracy == 1


def test_predict_replaces_only_predictions(finished, target):
    for _ in range(2):
        finished.predict(target, out="labels.csv")
    assert not Path("labels.csv.bak").exists()
    corrected = Path("labels.csv").read_text().replace(",bar,", ",box,", 1)
    Path("labels.csv").write_text(corrected)
    finished.predict(target, out="labels.csv")
    assert Path("labels.csv.bak").read_text() == corrected
    with pytest.raises(ShiftkitError, match="the list of images"):
        finished.predict("labels.csv", out="labels.csv")
    Path("truth.csv").write_text("path,label\na.jpg,cat\n")
    with pytest.raises(ShiftkitError, match="not a file of predictions"):
        finished.predict(target, out="truth.csv")
    assert len(rows_of("truth.csv")) == 1


def test_names_stay_text_in_the_csv_and_the_report(train, tmp_path):
    odd = write_domain(tmp_path / "odd", seed=0)
    names = ["=1+1", "<img src=x onerror=y>", "-1"]
    for old, new in zip(CLASSES, names, strict=True):
        (odd / old).rename(odd / new)
    run = train(source=odd, target=odd, set={"stages.source.epochs": 12})
    assert "<img src=x" not in (run.folder / "report.html").read_text()
    assert "&lt;img" in (run.folder / "report.html").read_text()

    shutil.copytree(odd, "@new")
    run.predict("@new", out="labels.csv")
    assert {row["label"] for row in rows_of("labels.csv")} == {"'=1+1", *names[1:]}
    assert all(row["path"].startswith("./@new/") for row in rows_of("labels.csv"))
    assert set(list_images("labels.csv").labels) == set(names)


def test_unlabelled_images_cannot_be_scored(finished, train, target):
    shutil.copytree(target / "bar", "flat")
    with pytest.raises(ShiftkitError, match="flat cannot be scored"):
        finished.evaluate("flat")
    with pytest.raises(ShiftkitError, match=r"data.test: .* cannot be scored"):
        train(test="flat")
    assert "accuracy" not in target_scores(train(target="flat"))


def test_tiny_sets(train, tmp_path):
    pair = write_domain(tmp_path / "pair", seed=0, classes=CLASSES[:2], each=1)
    seventeen = write_domain(tmp_path / "seventeen", seed=0, classes=["bar"], each=17)
    assert train(source=pair, target=seventeen).classes == CLASSES[:2]
    with pytest.raises(ShiftkitError, match="one image is too few"):
        train(target=pair / "bar")
