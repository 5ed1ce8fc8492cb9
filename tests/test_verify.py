"""`verify`: its interval, its sample, its files, and its page."""

import codecs
import csv
import json
import re
import shutil
from collections import Counter
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import binomtest

import shiftkit
from browsing import opened
from shiftkit import ShiftkitError
from shiftkit.evaluation.predictions import Predictions
from shiftkit_verify.interval import least_net, merit, net_bounds
from shiftkit_verify.sample import ROUNDS, draw
from shiftkit_verify.verdict import BLANK, ERRORS, judge
from shiftkit_verify.workspace import compare

NAMES = ("ok", "dent", "crack")
OUT = Path("check")


def cases(*groups):
    """The true, old and new class of each image, from groups of (count, true, old, new)."""
    table = np.array(groups)
    return np.repeat(table[:, 1:], table[:, 0], axis=0).T


BETTER = cases((100, 0, 0, 0), (100, 1, 1, 1), (100, 0, 1, 0), (70, 1, 0, 1), (10, 0, 0, 1))
TIE = cases((40, 0, 0, 0), (90, 0, 1, 0), (90, 0, 0, 1), (20, 2, 0, 1))


class Reader:
    """A model that reads its answer from one channel of an image."""

    def __init__(self, channel, names=NAMES, order=None):
        self.channel, self.names, self.classes = channel, names, tuple(order or names)

    def digest(self):
        return f"model-{self.channel}"

    def predict(self, paths, progress):
        unreadable = {path: "empty" for path in paths if not Path(path).stat().st_size}
        probabilities = torch.zeros(len(paths), len(self.classes))
        for row, path in enumerate(paths):
            if path not in unreadable:
                name = self.names[pixel(path)[self.channel]]
                probabilities[row, self.classes.index(name)] = 1
        return Predictions(paths, self.classes, probabilities, unreadable)


def pixel(path):
    with Image.open(path) as image:
        return image.getpixel((0, 0))


def write_images(table, folder="images", name="{}.png"):
    Path(folder).mkdir(exist_ok=True)
    for number, classes in enumerate(table.T):
        pixels = np.array([[classes, [number % 256, number // 256, 0]]], np.uint8)
        Image.fromarray(pixels).save(Path(folder, name.format(number)))


def verify(*labels, old=None, new=None, images="images", out=OUT, seed=None):
    files = [Path(each) for each in labels]
    return compare(old or Reader(1), new or Reader(2), images, Path(out), files, seed, False)


def rows_of(file):
    with open(file, encoding="utf-8", newline="") as stream:
        return list(csv.reader(stream))


def fill(file=OUT / "to-label.csv", to="filled.csv", names=NAMES, blank=0, **dialect):
    rows = [[path, names[pixel(path)[0]]] for path, _ in rows_of(file)[1:]]
    for row in rows[:blank]:
        row[1] = ""
    with open(to, "w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, **dialect).writerows([["path", "label"], *rows])
    return to


def simulate(table, seed, asked=50, confidence=None):
    truth, old, new = table
    confidence = np.ones(len(old)) if confidence is None else confidence
    sample, order = draw(list(NAMES), old, new, confidence, np.random.default_rng(seed))
    return sample, np.where(np.arange(len(order)) < asked, truth[order], BLANK)


@pytest.mark.parametrize("population", [13, 40, 90])
def test_the_bound_keeps_its_error_rate_for_every_population(population):
    drawn, error, worst = 12, 0.05, 0
    samples = [(g, n) for g, n in product(range(drawn + 1), repeat=2) if g + n <= drawn]
    bounds = {each: least_net(*each, drawn, population, error) for each in samples}
    for gained in range(population + 1):
        for lost in range(population - gained + 1):
            ways = sum(
                comb(gained, g) * comb(lost, n) * comb(population - gained - lost, drawn - g - n)
                for (g, n), bound in bounds.items()
                if bound > gained - lost
            )
            worst = max(worst, ways / comb(population, drawn))
    assert worst <= error
    assert population < 20 or worst > 0.9 * error  # and it wastes none


def test_with_two_classes_and_a_vast_folder_it_is_clopper_and_pearsons():
    exact = binomtest(35, 50).proportion_ci(0.95)
    low, high = net_bounds(35, 15, 0, 50, 10**6, 0.05)
    assert (low / 1e6, high / 1e6) == pytest.approx(
        (2 * exact.low - 1, 2 * exact.high - 1), abs=0.02
    )


@pytest.mark.parametrize("drawn", [38, 50, 138, 150])
def test_a_better_label_never_lowers_a_samples_merit(drawn):
    """So a blank that is counted at its worst can only widen the interval."""
    gained, lost = np.nonzero(np.add.outer(*2 * [np.arange(drawn)]) < drawn)
    for sizes in ((drawn, drawn + 1), (drawn, 10**6)):
        assert (merit(gained + 1, lost, *sizes) > merit(gained, lost, *sizes)).all()
        assert (merit(gained, lost + 1, *sizes) < merit(gained, lost, *sizes)).all()


def test_a_sample_of_most_of_the_disputes_bounds_the_rest_closely():
    low, high = net_bounds(25, 21, 0, 50, 60, 0.05)
    assert 4 - 10 < low < 4 < high < 4 + 10


def test_two_rounds_cover_the_gain_with_a_picked_class_and_blanks_that_hide_losses():
    assert sum(ERRORS) == pytest.approx(0.05)
    table = cases((600, 0, 0, 0), (200, 0, 1, 0), (185, 0, 0, 1), (15, 2, 2, 0))
    verdicts = {"whole": [], "skipping": []}
    for seed in range(100):
        for asked in ROUNDS:
            sample, labels = simulate(table, seed, asked)
            if (verdict := judge(sample, labels)).verdict != "unclear":
                break
        verdicts["whole"].append(verdict)
        sample, labels = simulate(table, seed)
        verdicts["skipping"].append(judge(sample, np.where(labels == sample.old, BLANK, labels)))
    for each in verdicts.values():
        assert sum(verdict.low <= 0 <= verdict.high for verdict in each) >= 95
    assert np.mean([verdict.gain for verdict in verdicts["whole"]]) == pytest.approx(0, abs=0.7)


@pytest.mark.parametrize("false_alarms", [0, 150])
def test_a_model_that_stops_finding_a_rare_class_is_never_better(false_alarms):
    table = cases((8, 2, 2, 0), (false_alarms, 0, 2, 0), (900, 0, 1, 0), (5000, 0, 0, 0))
    confidence = np.where(table[0] == table[1], 0.9, 0.6)
    for seed in range(20):
        sample, labels = simulate(table, seed, confidence=confidence)
        verdict = judge(sample, labels)
        assert verdict.low > 0
        assert (verdict.verdict, verdict.lost_classes) == ("unclear", ["crack"])
        assert verdict.classes["crack"].lost >= 3
        assert judge(sample, np.where(labels == 2, BLANK, labels)).verdict == "unclear"


def test_dropping_a_class_that_is_absent_is_better_with_a_warning():
    verdict = judge(*simulate(cases((8, 0, 2, 0), (300, 0, 1, 0), (500, 1, 1, 1)), seed=0))
    assert verdict.verdict == "better"
    assert "predicts crack here and the new one never does" in verdict.warnings[0]


def test_it_asks_for_fifty_disputed_images_and_judges_them():
    write_images(BETTER)
    assert verify().verdict is None
    header, *rows = rows_of(OUT / "to-label.csv")
    assert header == ["path", "label"]
    assert len({path for path, _ in rows}) == 50
    assert all(not label and pixel(path)[1] != pixel(path)[2] for path, label in rows)
    assert not (OUT / "verdict.json").exists()

    assert verify(fill()).request is None
    verdict = json.loads((OUT / "verdict.json").read_text())
    assert verdict["verdict"] == "better"
    assert 0 < verdict["low"] < verdict["gain"] < verdict["high"]
    assert verdict["low"] <= 100 * 160 / 380 <= verdict["high"]
    gained = Counter(NAMES[pixel(path)[0]] for path, _ in rows if pixel(path)[0] == pixel(path)[2])
    assert {name: each["gained"] for name, each in verdict["classes"].items()} == gained

    swapped = {"old": Reader(2), "new": Reader(1), "out": "swapped"}
    verify(**swapped)
    assert verify(fill("swapped/to-label.csv"), **swapped).verdict.verdict == "worse"


def test_few_disputes_give_the_exact_gain_and_none_need_no_labels():
    write_images(cases((88, 0, 0, 0), (6, 0, 1, 0), (1, 0, 0, 1), (5, 2, 0, 1)))
    assert len(verify().request.paths) == 12
    verdict = verify(fill()).verdict
    assert (verdict.verdict, verdict.low, verdict.gain, verdict.high) == ("better", 5, 5, 5)

    same = {"new": Reader(1, order=NAMES[::-1]), "out": "same"}
    for result in (verify(**same), verify("same/to-label.csv", **same)):
        assert (result.verdict.verdict, result.verdict.high, result.request) == ("unclear", 0, None)


def test_an_unclear_verdict_offers_one_more_round_and_no_labels_are_lost():
    write_images(TIE)
    verify()
    typed = Path(fill(to=OUT / "to-label.csv", blank=2)).read_bytes()
    verify()
    first = verify(OUT / "to-label.csv")
    assert (first.verdict.verdict, first.verdict.blank) == ("unclear", 2)
    rows = rows_of(first.request.csv)[1:]
    assert (len(rows), sum(not label for _, label in rows)) == (150, 102)

    typed_again = fill(first.request.csv, to=first.request.csv).read_bytes()
    verify(OUT / "to-label.csv")
    second = verify(first.request.csv)
    assert (second.verdict.round, second.verdict.labelled, second.request) == (2, 150, None)
    assert second.verdict.high - second.verdict.low < (first.verdict.high - first.verdict.low) / 2
    assert (OUT / "to-label.csv").read_bytes() == typed
    assert first.request.csv.read_bytes() == typed_again

    (OUT / "sample.json").unlink()
    with pytest.raises(ShiftkitError, match=r"to-label\.csv exists"):
        verify()


def test_labels_as_people_save_them_give_the_same_verdict():
    names = ("007", "=1+1", "Riß, groß")
    models = {"old": Reader(1, names), "new": Reader(2, names, order=names[::-1])}
    write_images(TIE, name="é, {}.png")
    verify(**models)
    clean = verify(fill(names=names), **models).verdict
    retyped = fill(names=("7", "'=1+1", " RISS, GROSS "), delimiter=";", quoting=csv.QUOTE_ALL)
    assert verify(retyped, **models).verdict == clean
    # Neither model answers the third class, so it is as good as none.
    assert verify(fill(names=(*names[:2], "None of these")), **models).verdict == clean
    lines = [f"{Path(path).name}\t{label}" for path, label in rows_of(fill(names=names))[:0:-1]]
    Path("short.txt").write_text("\n".join(lines), encoding="utf-8")
    assert verify("short.txt", **models).verdict == clean


def test_the_list_goes_through_a_spreadsheet_that_expects_semicolons():
    write_images(BETTER, name="é{}.png")
    verify()
    assert (OUT / "to-label.csv").read_bytes().startswith(codecs.BOM_UTF8)
    clean = verify(fill(blank=1)).verdict
    lines = [f"{path},;{label}" for path, label in rows_of("filled.csv")[1:]]
    Path("saved.csv").write_text("\r\n".join(["path,label;", *lines]), encoding="utf-8-sig")
    assert verify("saved.csv").verdict == clean


def test_labels_for_every_image_give_the_exact_gain_in_one_call():
    write_images(BETTER)
    Path("all.csv").write_text(
        "".join(f"images/{n}.png,{NAMES[c]}\n" for n, c in enumerate(BETTER[0]))
    )
    verdict = verify("all.csv").verdict
    assert verdict.low == verdict.high == pytest.approx(100 * 160 / 380)


def test_bad_labels_and_other_models_are_refused():
    write_images(BETTER)
    verify()
    for message, labels, changes in [
        ("'dnet'.*Did you mean 'dent'", [fill(to="a.csv", names=("ok", "dnet"))], {}),
        ("Keep one label", [fill(), fill(to="b.csv", names=NAMES[::-1])], {}),
        ("no image of the sample has a label", [OUT / "to-label.csv"], {}),
        ("there is no file", ["nonesuch.csv"], {}),
        ("another NEW", [fill()], {"new": Reader(0)}),
        ("other way round", [fill()], {"old": Reader(2), "new": Reader(1)}),
        ("--seed 0", [], {"seed": 1}),
        ("share no class", [], {"new": Reader(2, "abc"), "out": "other"}),
        ("is a file", [], {"out": fill()}),
    ]:
        with pytest.raises(ShiftkitError, match=message):
            verify(*labels, **changes)
    assert not (OUT / "verdict.json").exists()


def test_the_folder_may_move_or_grow_but_not_become_another():
    write_images(BETTER)
    Path("images/empty.png").touch()
    assert "empty.png" in verify().warnings[0]
    clean = verify(fill()).verdict
    assert clean.images == 380

    Path("images").rename("moved")
    assert verify("filled.csv", images="moved").verdict == clean
    Path("moved").rename("images")
    write_images(TIE, name="later-{}.png")
    grown = verify("filled.csv").verdict
    assert (grown.low, grown.high) == (clean.low, clean.high)
    assert "240 are new" in grown.warnings[0]
    with pytest.raises(ShiftkitError, match="has changed"):
        verify()

    shutil.copy("images/later-200.png", rows_of("filled.csv")[1][0])
    assert verify("filled.csv").verdict.blank == 1
    write_images(TIE, "other")
    with pytest.raises(ShiftkitError, match="are gone"):
        verify("filled.csv", images="other")


def test_the_page_holds_nothing_of_who_said_what():
    write_images(cases((20, 0, 1, 0), (20, 0, 0, 2)))
    verify()
    verify(old=Reader(2), new=Reader(1), out="swapped")
    assert (OUT / "label.html").read_text() == Path("swapped/label.html").read_text()


def test_the_command_compares_two_runs(cli, train, finished, target):
    old = train(set={"stages.source.steps": 1, "stages.adapt.steps": 1})
    assert old.digest() == shiftkit.load(old.folder).digest() != finished.digest()
    command = ("verify", old.folder, finished.folder, target, "--out", OUT)
    code, out, _ = cli(*command)
    assert (code, "label.html" in out) == (0, True)
    paths = [path for path, _ in rows_of(OUT / "to-label.csv")[1:]]
    Path("labels.csv").write_text("".join(f"{path},{Path(path).parent.name}\n" for path in paths))
    code, out, _ = cli(*command, "--labels", "labels.csv")
    gain = 100 * (finished.evaluate(target).accuracy - old.evaluate(target).accuracy)
    assert gain
    assert f"Gain: {gain:+.2f} points (exact)" in out
    result = shiftkit.verify(old.folder, finished.folder, target, out=OUT, labels="labels.csv")
    assert result.verdict.gain == pytest.approx(gain)


def saved_by(page):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(download.value.suggested_filename)
    return download.value.suggested_filename


@pytest.mark.slow
def test_a_browser_labels_by_single_keys_zooms_and_remembers():
    write_images(TIE, name='a "b", <c> {}.png')
    verify()
    paths = [path for path, _ in rows_of(OUT / "to-label.csv")[1:]]
    with opened(OUT / "label.html") as page:
        fitted = page.locator("#image").bounding_box()
        page.keyboard.type("++")
        zoomed = page.locator("#image").bounding_box()
        page.keyboard.press("Shift+ArrowRight")
        assert zoomed["width"] == pytest.approx(2.25 * fitted["width"], rel=0.01)
        assert page.locator("#image").bounding_box()["x"] < zoomed["x"]

        for key in ("n", "ArrowLeft", "Delete", "ArrowRight"):
            page.keyboard.press(key)
        page.keyboard.type("".join(str(pixel(path)[0] + 1) for path in paths[1:]))
        page.reload()
        assert page.get_by_role("status").inner_text() == "49 labelled"
        assert rows_of(saved_by(page))[1:] == rows_of(fill(blank=1))[1:]
    second = verify("labels.csv").request
    with opened(second.page) as page:
        page.keyboard.type("".join(str(pixel(path)[0] + 1) for path in second.paths))
        assert verify(saved_by(page)).verdict.labelled == 150


@pytest.mark.slow
def test_a_browser_finds_one_of_a_thousand_classes_by_typing():
    names = ("</script><img src=x onerror=alert(1)>", "=cat-1", "cat 1")
    classes = [f"cat 1{number}" for number in range(997)] + list(names)
    models = {"old": Reader(1, names, classes), "new": Reader(2, names, classes)}
    write_images(cases((2, 0, 1, 0), (2, 1, 0, 1), (2, 2, 0, 2)))
    request = verify(**models).request
    with opened(request.page) as page:
        for path in request.paths:
            page.keyboard.press("Enter")  # with nothing typed, it must choose nothing
            page.keyboard.type(("SCRIPT", "cat-", "cat 1")[pixel(path)[0]])
            page.keyboard.press("Enter")
        saved = saved_by(page)
    assert not re.search(",=", Path(saved).read_text())
    assert verify(saved, **models).verdict.gain == 100
