"""report.html: what it says, that it stays one inert file, and how a browser shows it."""

import base64
import html
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import squareform
from sklearn.manifold._t_sne import _joint_probabilities

import shiftkit
from browsing import opened
from shiftkit.engine.model import Model
from shiftkit.evaluation.samples import Samples
from shiftkit.evaluation.set_sample import Change, Moment, SetSample
from shiftkit_report.curves import loss_curves
from shiftkit_report.page import write_report
from shiftkit_report.scores import outcome, percent
from shiftkit_report.tsne import affinities, squared_distances, tsne
from support import spy, target_scores

HOSTILE = '"></title><img src=x onerror=alert(1)>{{7*7}}'
# So brief a source stage leaves predictions for adaptation to change.
CHANGING = {"stages.source.epochs": 1, "stages.adapt.epochs": 6}


def source_of(folder):
    return (Path(folder) / "report.html").read_text(encoding="utf-8")


def text_of(folder):
    bare = re.sub(r"<style>.*?</style>|<[^>]*>", " ", source_of(folder), flags=re.DOTALL)
    return " ".join(html.unescape(bare).split())


@pytest.fixture
def copied(finished):
    return shutil.copytree(finished.folder, Path("copied"))


@pytest.fixture
def thousand(copied):
    """A run with a thousand hostile class names, of which the last has collapsed."""
    names = [f"{HOSTILE}{number}" for number in range(1000)]
    scores = {"images": 5000, "scored": 5000, "accuracy": 0.8, "balanced_accuracy": 0.8}
    scores |= {"confidence": 0.9, "changed": 0.1, "recall": dict.fromkeys(names, 0.8)}
    scores |= dict.fromkeys(("support", "predicted"), dict.fromkeys(names, 5))
    after = scores | {"accuracy": 0.85, "recall": scores["recall"] | {names[-1]: 0}}
    name = f"target {HOSTILE}"
    metrics = {"metric": "accuracy", "before": {name: scores}, "after": {name: after}}
    (copied / "metrics.json").write_text(json.dumps(metrics))
    moment = Moment(np.random.default_rng(0).normal(size=(60, 8)).astype("float32"), names[:60])
    change = Change(f"a\udce9{HOSTILE[:2]}<b>.png", np.zeros((300, 200, 3), "uint8"), *names[:3])
    write_report(copied, {name: SetSample(False, names[1:61], moment, moment, [change])})
    return copied


def test_it_gives_the_outcome_and_every_class_before_and_after(finished):
    text, then, now = (
        text_of(finished.folder),
        *(target_scores(finished, m) for m in ("before", "after")),
    )
    assert percent(now["accuracy"]) in re.search("<h1>(.*)</h1>", source_of(finished.folder))[1]
    for name, recall in now["recall"].items():
        assert f"{name} 14 {percent(then['recall'][name])} {percent(recall)}" in text
    assert "adapt: entropy" in text
    assert 'scenario = "source-free"' in text
    assert source_of(finished.folder).count('aria-label="Features') == 2
    assert not re.search(r"""<script|<link|(src|href)="(?!data:)""", source_of(finished.folder))


def test_thumbnails_are_the_images_whose_prediction_changed(train, target):
    run = train(set=CHANGING)
    answers = {Path(each.path).name: each for each in run.predict(target, progress=False)}
    shown = re.findall(
        r'base64,([^"]*)" alt="([^"]*)">.*?<bdi>(.*?)</bdi>.*?<bdi>(.*?)</bdi>',
        source_of(run.folder),
        re.DOTALL,
    )
    assert 0 < len(shown) == min(24, round(42 * target_scores(run)["changed"]))
    for data, name, before, after in shown:
        assert before != after == answers[name].label
        thumbnail = Image.open(io.BytesIO(base64.b64decode(data)))
        original = (
            Image.open(answers[name].path).convert("L").resize(thumbnail.size, Image.BILINEAR)
        )
        assert np.abs(np.asarray(thumbnail, int) - np.asarray(original)).mean() < 3


def test_the_sample_costs_no_pass(train, monkeypatch):
    passes = spy(monkeypatch, Model, "encode", lambda model, images, *rest: len(images))
    train()
    with_sample = sum(passes)
    passes.clear()
    monkeypatch.setattr(Samples, "note", lambda *arguments: None)
    train()
    assert sum(passes) == with_sample


def test_without_labels_it_shows_no_accuracy_and_says_how_to_verify(finished, target):
    Path("flat").mkdir()
    for path in target.rglob("*.png"):
        shutil.copy(path, "flat")
    quick = {"stages.adapt": {"epochs": 1, "batch_size": 16}}
    shiftkit.run("shot-digits", from_run=finished.folder, target="flat", out="my run", set=quick)
    text = text_of("my run").partition("Recipe With every default")[0]
    assert not re.search("accuracy|recall|mistake|✓", text, re.IGNORECASE)
    assert f"shiftkit verify 'my run/original' 'my run' {Path('flat').resolve()} --out" in text
    shiftkit.run("shot-digits", from_run="my run", target="flat", out="next", set=quick)
    assert f"shiftkit verify '{Path('my run').resolve()}' next " in text_of("next")


def test_pictures_and_reasons_appear_even_with_no_classifier(copied):
    (copied / "metrics.json").write_text(json.dumps({"metric": "accuracy", "after": {}}))
    (copied / "pictures").mkdir()
    Image.new("RGB", (4, 4)).save(copied / "pictures" / "<b>samples.png")
    skipped = {
        "event": "decision",
        "stage": "adapt",
        "outcome": "skipped",
        "reason": "too few <images>",
    }
    with (copied / "log.jsonl").open("a") as log:
        print(json.dumps(skipped), json.dumps(skipped), sep="\n", file=log)
    write_report(copied, {})
    assert "<b>samples" in text_of(copied)
    assert "The stage adapt was skipped 2 times. too few <images>" in text_of(copied)
    assert source_of(copied).count("data:image/png") == 1
    assert "By class" not in text_of(copied)


def test_a_thousand_hostile_classes_stay_text_and_the_collapsed_one_leads(thousand):
    assert source_of(thousand).count("<img") == 1
    assert f"recall fell by over half for {HOSTILE}999" in text_of(thousand)
    assert f"Change {HOSTILE}999 5 80.0% 0.0%" in text_of(thousand)
    assert "969 more classes" in text_of(thousand)


def test_the_outcome_is_of_a_test_set_and_says_when_it_fell():
    def scores(accuracy):
        return {"accuracy": accuracy, "recall": {}}

    before = {"validation a": scores(0.1), "target b": scores(0.1), "test c": scores(0.7)}
    metrics = {"metric": "accuracy", "before": before, "after": dict.fromkeys(before, scores(0.6))}
    assert outcome(metrics) == "On test c, accuracy fell from 70.0% to 60.0%."


def test_a_curve_is_bounded_and_passes_over_what_is_not_finite():
    values = [float("nan"), *range(1000)]
    line = {"stage": "s", "member": 0, "episode": 0}
    (curve,) = loss_curves(line | {"step": n + 1, "losses": {"a": v}} for n, v in enumerate(values))
    assert (curve.first, curve.last, curve.steps, len(curve.points.split())) == (0, 999, 1001, 200)


def test_the_map_keeps_neighbours_together():
    random, cluster = np.random.default_rng(0), np.arange(120) % 8
    features = (random.normal(size=(8, 32))[cluster] + random.normal(0, 0.6, (120, 32))).astype("f")
    distances = squared_distances(features @ features.T)
    reference = squareform(_joint_probabilities(distances, 20, 0))
    assert np.abs(affinities(distances) - reference).sum() < 0.01
    places = tsne(features)
    nearest = np.argsort(squared_distances(places @ places.T), axis=1)[:, :8]
    assert (cluster[nearest] == cluster[:, None]).mean() > 0.98
    assert np.isfinite(tsne(np.zeros((6, 3), "f"))).all()


@pytest.mark.slow
@pytest.mark.parametrize("width", [380, 1200])
def test_a_browser_shows_it_whole_and_fetches_nothing(train, thousand, width):
    for folder in (train(set=CHANGING).folder, thousand):
        with opened(folder / "report.html", width) as page:
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert widths
            assert all(widths)
            assert page.get_by_role("img", name="Features after").bounding_box()["height"] > 200
            recipe = page.get_by_text('scenario = "source-free"')
            assert not recipe.is_visible()
            page.get_by_text("With every default filled in").click()
            assert recipe.is_visible()
