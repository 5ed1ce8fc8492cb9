"""The default recipe, its parts, and stages that a guard can skip or roll back."""

import math

import pytest
import torch
from torch.nn.functional import normalize

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.parts import Verdict, View
from shiftkit_safe import neighbours
from shiftkit_safe.augment import move_in_frame
from shiftkit_safe.guard import NeighbourGuard, evenness
from shiftkit_safe.neighbours import look_alikes, mutual_pairs, spread
from shiftkit_safe.temperature import doubt_of, expected_error, temperature_for
from shiftkit_safe.votes import shares_in_order
from support import built, events, feature_rows, identical, images_of, weights, write_domain
from test_no_leak import rearranged
from test_resume import ctrl_c_every

CLASSIFIER = ("backbone", "neck", "head")
SHORT = {"stages.adapt.epochs": 2, "stages.balance.epochs": 1}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scene(truth, predicted, sureness=3.0, **changes):
    """A model, and rows that cluster by `truth` and that it gives the classes `predicted`."""
    model = built("safe", **changes)
    truth, noise = torch.tensor(truth), torch.Generator().manual_seed(1)
    features = torch.eye(256)[truth] + 0.02 * torch.randn(len(truth), 256, generator=noise)
    rows = feature_rows(model, features)
    rows.logits = torch.eye(3)[torch.tensor(predicted)] * torch.as_tensor(sureness).view(-1, 1)
    return model.parts, rows


def verdicts(monkeypatch, before=None, after=True):
    monkeypatch.setattr(NeighbourGuard, "before", lambda *_: before)
    monkeypatch.setattr(NeighbourGuard, "after", lambda *_: Verdict(after, "So it seems."))


def adapted(run, images, **changes):
    return shiftkit.run("safe", from_run=run.folder, target=images, set=SHORT | changes)


def outcomes(run):
    return [each["outcome"] for each in run.metrics["decisions"]]


def test_mutual_pairs_match_a_slow_search_at_any_scale(monkeypatch):
    monkeypatch.setattr(neighbours, "ROWS_AT_ONCE", 7)
    features = torch.randn(30, 5)
    nearest = (normalize(features) @ normalize(features).T).argsort(descending=True)[:, 1:5]
    wanted = {(a, b) for b in range(30) for a in range(b) if a in nearest[b] and b in nearest[a]}
    for scale in (1e-4, 1e4):
        assert set(map(tuple, mutual_pairs(scale * features, 4).tolist())) == wanted


def test_a_large_set_is_searched_in_blocks(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 20)
    truth = [0] * 30 + [1] * 30
    pairs = look_alikes(scene(truth, truth)[1])
    assert (pairs[:, 0] % 3 == pairs[:, 1] % 3).all()
    assert (pairs[:, 0] // 30 == pairs[:, 1] // 30).all()
    assert len(pairs.unique()) > 50


def test_values_spread_along_pairs_only():
    values = torch.tensor([[6.0], [0.0], [0.0], [5.0]])
    assert spread(values, torch.tensor([[0, 1], [1, 2]]), 1).flatten().tolist() == [3, 2, 0, 5]


def test_the_vote_mends_stray_errors_and_spares_a_rare_class():
    truth = [0] * 60 + [1] * 38 + [2] * 2
    predicted = [1, 1, 1, *truth[3:]]
    parts, rows = scene(truth, predicted, [1.0] * 3 + [3.0] * 97)
    rows.features[:3] = rows.features[3:60].mean(0)
    assert parts["votes"].label(rows).target.tolist() == truth


@pytest.mark.parametrize(("anchors", "label"), [(5, 2), (0, 0)])
def test_a_class_that_hides_among_another_keeps_its_surest_image(anchors, label):
    changes = {"parts.votes.anchors": anchors}
    parts, rows = scene([0] * 10, [2] + [0] * 9, **changes)
    rows.features = normalize(torch.ones(10, 256))
    rows.features[:2, 0] += 0.1
    rows.logits[0] /= 3
    assert parts["votes"].label(rows).target[0] == label


def test_known_shares_decide_how_many_get_each_label():
    truth = [0] * 80 + [1] * 20
    shares = {"parts.votes.shares": {"bar": 0.8, "box": 0.2}}
    parts, rows = scene(truth, [0] * 40 + [2] * 40 + [1] * 20, **shares)
    assert parts["votes"].label(rows).target.tolist() == truth


def test_shares_as_people_give_them():
    classes = ("ok", "dent", "scratch")
    assert shares_in_order({"OK": 0.9}, classes) == pytest.approx([0.9, 0.05, 0.05])
    assert shares_in_order({"dent": 3, "ok": 95, "scratch": 2}, classes) == [0.95, 0.03, 0.02]
    for given, message in (
        ({"dents": 0.1}, "no class 'dents'.*dent"),
        ({"ok": 95}, "add up to 95"),
        ({"ok": 1}, "at least two"),
    ):
        with pytest.raises(ShiftkitError, match=message):
            shares_in_order(given, classes)


def test_a_common_label_pulls_less_than_a_rare_one():
    parts, rows = scene([0] * 98 + [1] * 2, [0] * 98 + [1] * 2)
    parts["votes"].fit(rows)
    losses = []
    for position in (0, 99):
        view = next(rows.subset(torch.tensor([position])).views()).labelled_by(parts["votes"])
        view._known["logits"] = torch.zeros(1, 3)
        losses.append(parts["adapt/pseudo"](view))
    assert losses[0] < math.log(3) < losses[1]


@pytest.mark.parametrize("size", [(40, 40), (24, 64)])
def test_every_corner_stays_in_the_frame_and_on_its_side(size):
    # Each corner has a channel, and is one pixel in, so that the edge does not smear it.
    images = torch.zeros(200, 4, *size)
    for channel, (top, left) in enumerate([(1, 1), (1, -4), (-4, 1), (-4, -4)]):
        images[:, channel, top : top + 3, left : left + 3] = 1
    sides, place = 1 - 0.25 * torch.rand(200, 2), torch.randn(200, 2).sign()
    moved = move_in_frame(images, sides, 0.2 * torch.randn(200).sign(), place)
    ink = moved.sum((2, 3))
    assert (ink > 0.75 * ink.mean(1, keepdim=True) - 1).all()
    assert ink.min() > 1.5
    column = (moved.sum(2) * torch.arange(size[1])).sum(2) / ink
    assert (column[:, [0, 2]] < column[:, [1, 3]]).all()


def test_augmentation_keeps_colours():
    model, batch = built("safe"), images_of(16)
    colours = torch.rand(16, 3, 1, 1).expand(-1, -1, 32, 32)
    move = model.parts["move"]
    assert torch.allclose(move(View(model, batch.replace(images=colours))).images, colours)
    assert not torch.allclose(move(View(model, batch)).images, batch.images)


def test_evenness():
    assert evenness(torch.arange(1000) % 10, 10) == 1
    assert evenness(torch.arange(1000) % 5, 10) == pytest.approx(0.5, abs=0.01)


TRUTH = [0] * 40 + [1] * 40 + [2] * 40
NOISY = [(label + (number % 8 == 0)) % 3 for number, label in enumerate(TRUTH)]


@pytest.mark.parametrize(
    ("after", "passed"),
    [(TRUTH, True), (NOISY, False), ([0, 1, 2] * 40, False), ([0] * 120, False)],
    ids=["mended", "unchanged", "torn", "collapsed"],
)
def test_the_guard_passes_only_a_gain(after, passed):
    parts, rows = scene(TRUTH, NOISY)
    parts["guard"].fit(rows)
    assert parts["guard"].before(rows) is None
    assert parts["guard"].after(scene(TRUTH, after)[1]).passed == passed


@pytest.mark.parametrize(
    ("guard", "predicted", "reason"),
    [
        ("guard", NOISY[:60], "by heart"),
        ("guard", TRUTH, "too few for a gain"),
        ("guard", [0, 1, 2] * 40, "too many"),
        ("even-guard", [label % 2 for label in NOISY], "equal size"),
    ],
)
def test_the_guard_skips_what_cannot_help(guard, predicted, reason):
    parts, rows = scene(TRUTH[: len(predicted)], predicted)
    parts[guard].fit(rows)
    verdict = parts[guard].before(rows)
    assert not verdict.passed
    assert reason in verdict.reason


def test_confidence_rises_only_as_far_as_neighbours_bear_out():
    def error(*values):
        return expected_error(*torch.tensor(values)).item()

    assert error(0.4, 0.2, 0.1, 1) == pytest.approx(0.2)
    assert error(0.4, 0.2, 0.3, 1) == pytest.approx(0.4)
    assert error(0.4, 0.2, 0.1, 0.05) == pytest.approx(0.35)
    assert error(0.1, 0.4, 0.2, 1) == pytest.approx(0.1)
    logits = 20 * torch.randn(50, 4)
    temperature = temperature_for(logits, torch.tensor(0.3))
    assert doubt_of(logits / temperature) == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("outcome", ["skipped", "rolled back"])
def test_a_refused_stage_leaves_the_model_alone(outcome, finished, third, monkeypatch, capsys):
    verdicts(monkeypatch, Verdict(False, "So it seems.") if outcome == "skipped" else None, False)
    run = adapted(finished, third)
    assert identical(weights(run, *CLASSIFIER), weights(finished, *CLASSIFIER))
    assert torch.equal(run.predict(third).probabilities, finished.predict(third).probabilities)
    assert bool(events(run, "train")) == (outcome == "rolled back")
    assert outcomes(run) == [each["outcome"] for each in events(run, "decision")] == [outcome] * 2
    assert f"adapt: {outcome}. So it seems." in capsys.readouterr().err


def test_the_first_stage_trains_around_the_stored_statistics(finished, third, monkeypatch):
    verdicts(monkeypatch)
    run = adapted(finished, third, **{"stages.balance.epochs": 0})
    before, after = weights(finished), weights(run)
    assert outcomes(run)[0] == "kept"
    assert not torch.equal(before["0.neck.norm.weight"], after["0.neck.norm.weight"])
    assert torch.equal(before["0.neck.norm.running_mean"], after["0.neck.norm.running_mean"])
    assert identical(weights(finished, "head"), weights(run, "head"))


@pytest.mark.parametrize("kept", [True, False])
def test_a_run_that_stops_on_trial_ends_as_an_unbroken_one(kept, finished, third, monkeypatch):
    verdicts(monkeypatch, after=kept)
    options = {"from_run": finished.folder, "target": third, "set": SHORT, "out": "run"}
    with ctrl_c_every(4), pytest.raises(KeyboardInterrupt):
        shiftkit.run("safe", **options)
    run = shiftkit.run("safe", **options, resume=True)
    assert outcomes(run) == ["kept" if kept else "rolled back"] * 2
    assert identical(weights(run), weights(adapted(finished, third)))


def test_hidden_labels_change_no_weight_that_is_kept(finished, third, tmp_path, monkeypatch):
    verdicts(monkeypatch)
    flat = rearranged(third, tmp_path / "flat", [""])
    assert identical(weights(adapted(finished, third)), weights(adapted(finished, flat)))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_it_trains_a_bare_backbone_under_a_linear_head(name, train, target, monkeypatch):
    verdicts(monkeypatch)
    bare = {"model.neck": False, "stages.source.train.neck": False, "model.head.use": "linear"}
    bare["model.backbone.pretrained"] = False
    first = train("source-only", backbone=name, image_size=32, set=bare)
    run = adapted(first, target)
    assert not identical(weights(first, "backbone"), weights(run, "backbone"))
    assert run.predict(target).probabilities.isfinite().all()


def test_five_images_leave_the_model_alone(finished, tmp_path):
    run = adapted(finished, write_domain(tmp_path / "few", 7, ("bar",), each=5, brightness=60))
    assert outcomes(run) == ["skipped"] * 2


def test_a_guard_must_be_one():
    with pytest.raises(ShiftkitError, match=r"stages\.adapt\.guard: .* no guard 'votes'"):
        shiftkit.check("safe", set={"stages.adapt.guard": "votes"})


@pytest.mark.slow
def test_the_demo_gains():
    metrics = shiftkit.run("safe-demo", progress=False).metrics
    (name,) = (name for name in metrics["after"] if name.startswith("target"))
    assert metrics["after"][name]["accuracy"] > metrics["before"][name]["accuracy"] + 0.05
