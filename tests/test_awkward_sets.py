"""Sets that are smaller, or have more classes, than a method's authors had in mind."""

import shutil

import numpy as np
import pytest
from PIL import Image

from support import CLASSES, PAPERS, PROMPTED, target_scores, weights, write_domain

QUICK = ("shot", "ldaucid")
RECIPES = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in ("shot", "shot-open", "dann", "aad", "tent", "slca", "ranpac", *PAPERS, *PROMPTED)
]


def finite(run):
    return all(tensor.float().isfinite().all() for tensor in weights(run).values())


def given(recipe, source, target, other):
    """The arguments for a recipe that wants two sources, or labelled target images."""
    labelled = {"data.labelled_target": other} if recipe == "ape" else {}
    sources = [source, other] if recipe == "ebtsa" else source
    return {"source": sources, "target": target, "set": labelled}


@pytest.mark.parametrize("recipe", RECIPES)
def test_two_classes_one_of_a_single_image_and_less_than_a_batch(recipe, train, tmp_path):
    source, target, other = (
        write_domain(tmp_path / name, seed, classes=CLASSES[:2], each=2)
        for seed, name in enumerate(("source", "target", "other"))
    )
    for folder in (source, target, other):
        (folder / "bar" / "bar1.png").unlink()
    run = train(recipe, **given(recipe, source, target, other))
    assert (run.classes, finite(run), len(run.predict(target))) == (CLASSES[:2], True, 3)


@pytest.mark.parametrize("recipe", RECIPES)
def test_one_image_more_than_a_batch_and_a_target_of_one_class(recipe, train, shots, tmp_path):
    source = write_domain(tmp_path / "source", seed=0, each=11)
    target = write_domain(tmp_path / "target", seed=1, classes=["post"], each=17)
    changes = given(recipe, source, target, shots)
    run = train(recipe, **changes)
    assert finite(run)
    assert run.evaluate(target).support == {"post": 17}


def test_an_empty_class_folder_shifts_no_label(train, source, target, tmp_path):
    gappy = shutil.copytree(target, tmp_path / "gappy")
    for image in (gappy / "bar").iterdir():
        image.unlink()
    (gappy / "post").rename(gappy / "POST")
    assert target_scores(train(target=gappy))["support"] == {"box": 14, "post": 14}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["shot", "conda", "ldaucid", "dualprompt"])
def test_a_thousand_classes(recipe, train, tmp_path):
    random = np.random.default_rng(0)
    for number in range(1000):
        (folder := tmp_path / "many" / str(number)).mkdir(parents=True)
        Image.fromarray(random.integers(256, size=(8, 8), dtype="u1")).save(folder / "a.png")
    few = tmp_path / "few.txt"
    few.write_text("".join(f"many/{number}/a.png {number}\n" for number in range(0, 1000, 50)))
    run = train(recipe, source=tmp_path / "many", target=few)
    assert (run.classes, finite(run)) == (tuple(map(str, range(1000))), True)
    assert (run.folder / "report.html").stat().st_size < 5_000_000
