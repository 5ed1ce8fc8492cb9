"""SHOT's mathematics against known answers, and its variants end to end."""

import math
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.cluster import KMeans

import shiftkit
from shiftkit.parts import entropy
from shiftkit.recipe.schedule import Clock
from shiftkit_shot.clustering import Centroids, centroid_labels
from shiftkit_shot.losses import diversity
from shiftkit_shot.open_set import two_means_threshold
from support import CLASSES, events, identical, target_scores, weights, write_domain


def information_loss(rows):
    probabilities = torch.as_tensor(rows)
    return (entropy(probabilities).mean() + diversity(probabilities)).item()


def test_information_loss_of_two_opposite_rows():
    assert information_loss([[0.9, 0.1], [0.1, 0.9]]) == pytest.approx(-0.3681, abs=5e-5)


def test_information_loss_of_identical_and_of_balanced_certain_rows():
    assert information_loss([[0.7, 0.2, 0.1]] * 4) == pytest.approx(0, abs=1e-6)
    assert information_loss(torch.eye(5)) == pytest.approx(-math.log(5), abs=1e-4)


@pytest.mark.parametrize(
    ("eligible_above", "expected"),
    [(0, [0, 0, 1, 1]), (None, [0, 0, 1, 1]), (1, [1, 1, 1, 1]), (10, [0, 1, 1, 1])],
    ids=["corrects the head", "no filter", "small class is ineligible", "none eligible"],
)
def test_clustering_of_four_points(eligible_above, expected):
    features = torch.tensor([[2.0, 0], [2, 0], [0, 2], [0, 2]])
    first = torch.tensor([0.9, 0.4, 0.1, 0.2])
    probabilities = torch.stack([first, 1 - first], 1)
    labels = centroid_labels(features, probabilities, eligible_above=eligible_above)
    assert labels.tolist() == expected


@pytest.mark.parametrize("recount", [True, False])
def test_clustering_equals_a_slow_reference(recount):
    random = np.random.default_rng(0)
    features, shares = random.normal(size=(90, 5)), random.dirichlet(np.ones(8), 90)
    points = [np.append(row, 1) / np.linalg.norm(np.append(row, 1)) for row in features]
    affinity, labels = shares, shares.argmax(1)
    for round_ in range(2):
        if recount or not round_:
            eligible = [k for k in range(8) if (labels == k).sum() > 10]
        centres = {k: np.average(points, axis=0, weights=affinity[:, k]) for k in eligible}
        unit = {k: centre / np.linalg.norm(centre) for k, centre in centres.items()}
        labels = np.array([max(unit, key=lambda k: unit[k] @ point) for point in points])
        affinity = np.eye(8)[labels]
    assert 1 < len(eligible) < 8
    ours = centroid_labels(
        torch.tensor(features), torch.tensor(shares), eligible_above=10, recount=recount
    )
    assert ours.tolist() == labels.tolist()


def test_final_learning_rate_factor(finished):
    schedule = shiftkit.check("shot").recipe.stages["adapt"].schedule
    assert schedule.factor(Clock(195, 195, 15)) == pytest.approx(0.16556, abs=1e-5)
    assert events(finished, "train")[-1]["lr"]["neck"] == pytest.approx(0.0016556, abs=1e-7)


def test_adaptation_moves_everything_but_the_classifier(train):
    before, after = train("source-only-digits"), train("shot-digits")
    assert identical(weights(before, "head"), weights(after, "head"))
    for key, value in weights(before, "backbone", "neck").items():
        assert not torch.equal(value, weights(after)[key]), key


def test_refreshing_labels_leaves_batch_norm_untouched(train):
    only_refresh = {"stages.adapt.epochs": 0, "stages.adapt.fit.clusters": "start"}
    # In bf16 the refresh cannot reuse the pass that scored the source model.
    both = {"precision": "bf16"}
    before = train("source-only", backbone="dtn", set=both)
    after = train("shot", backbone="dtn", set=only_refresh | both)
    assert len(events(after, "fit")) == 1
    assert identical(weights(before), weights(after, "backbone", "neck", "head"))


@pytest.mark.parametrize("open_set", [False, True])
def test_one_step_equals_the_objective_written_out(open_set, train, target):
    def layers(state, images):
        functional = torch.nn.functional
        x = images * 2 - 1
        for layer in ("0.backbone.layers.0", "0.backbone.layers.3"):
            x = functional.conv2d(x, state[f"{layer}.weight"], state[f"{layer}.bias"])
            x = functional.max_pool2d(x, 2).relu()
        return x.flatten(1) @ state["0.neck.linear.weight"].T + state["0.neck.linear.bias"]

    # Trained for long enough that no image lies between two centroids.
    settings = {"precision": "fp32", "model.neck.dropout": 0.0, "stages.source.epochs": 15}
    start = weights(train("source-only-digits", set=settings))
    one_step = {"epochs": 1, "batch_size": 64, "train.backbone": False, "losses.pseudo.weight": 0.3}
    one_step["losses.entropy.labelled_only"] = settings["parts.clusters.open_set"] = open_set
    stepped = train(set=settings | {f"stages.adapt.{k}": v for k, v in one_step.items()})

    grey = [Image.open(p).convert("L").resize((28, 28), 2) for p in target.rglob("*.png")]
    hidden = layers(start, torch.tensor(np.stack(grey))[:, None] / 255)
    scale = start["0.neck.norm.weight"].clone().requires_grad_()
    rows = start["0.head.length"] * torch.nn.functional.normalize(start["0.head.direction"])

    def forward(mean, variance):
        features = (hidden - mean) / (variance + 1e-5).sqrt() * scale + start["0.neck.norm.bias"]
        return features, (features @ rows.T + start["0.head.bias"]).softmax(1)

    features, p = forward(start["0.neck.norm.running_mean"], start["0.neck.norm.running_var"])
    known = entropy(p) <= (two_means_threshold(entropy(p)) if open_set else math.inf)
    assert known.all() != open_set
    labels = centroid_labels(features[known], p[known])
    p = forward(hidden.mean(0), hidden.var(0, correction=0))[1]
    pseudo = -p[known, labels].log().mean()
    loss = entropy(p[known]).mean() - entropy(p.mean(0)) + 0.3 * pseudo
    gradient = torch.autograd.grad(loss, scale)[0] + 1e-3 * scale
    expected = -0.01 * 11**-0.75 * 1.9 * gradient  # Nesterov's first step is 1 + momentum
    moved = weights(stepped)["0.neck.norm.weight"] - scale
    torch.testing.assert_close(moved, expected, atol=2e-7, rtol=1e-2)
    assert moved.abs().max() > 2e-6


def test_source_training_keeps_the_latest_of_the_best(train, monkeypatch):
    from shiftkit.engine.loop import StageRun

    states, accuracies = [], iter([0.1, 0.9, 0.9, 0.2])

    def validate(stage, pool, clock):
        states.append({f"0.{key}": value for key, value in stage.model.state().items()})
        return next(accuracies)

    monkeypatch.setattr(StageRun, "_validate", validate)
    run = train("source-only-digits", set={"stages.source.keep_best": 4})
    assert [identical(weights(run), state) for state in states] == [False, False, True, False]


def test_shot_im_makes_no_label_pass(train):
    run = train("shot-im")
    assert not events(run, "fit")
    assert events(run, "train")[-1]["losses"].keys() == {"entropy", "diversity"}


def test_partial_set_drops_diversity_and_small_classes(train, tmp_path):
    some = write_domain(tmp_path / "some", seed=2, classes=CLASSES[1:])
    run = train("shot-partial", target=some, set={"stages.source.epochs": 12})
    assert events(run, "train")[-1]["losses"].keys() == {"entropy", "pseudo"}
    assert target_scores(run)["recall"] == {"box": 1, "post": 1}


def test_two_means_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    values = np.concatenate([random.normal(0.2, 0.1, 70), random.normal(0.8, 0.1, 30)])
    centres = KMeans(2, n_init=10, random_state=0).fit(values[:, None]).cluster_centers_
    assert two_means_threshold(torch.tensor(values)).item() == pytest.approx(centres.mean())
    assert two_means_threshold(torch.tensor([0.3, 0.3])) == 0.3


def test_open_set_stores_its_threshold(train, tmp_path):
    wider = write_domain(tmp_path / "wider", seed=2, classes=(*CLASSES, "dot"))
    run = train("shot-open", target=wider, set={"stages.source.epochs": 12})
    fitted = events(run, "fit")[-1]["statistics"]
    assert weights(run, "predictor")["0.predictor.threshold"] == fitted["threshold"]
    assert 0 < events(run, "fit")[0]["statistics"]["labelled"] < 1
    assert target_scores(run)["support"]["unknown"] == 14
    assert target_scores(run, "before")["predicted"]["unknown"] == 0

    loaded = shiftkit.load(run.folder)
    together = {row.path: row.label for row in loaded.predict(wider)}
    rejected = [path for path, label in together.items() if label == "unknown"]
    assert len(rejected) == round(fitted["rejected"] * len(together)) > 0
    assert {row.label for row in loaded.predict(rejected)} == {"unknown"}
    assert loaded.evaluate(wider).recall == target_scores(run)["recall"]


def test_a_batch_of_unknowns_makes_no_update(train, monkeypatch):
    label = Centroids.label

    def all_unknown(labeler, rows):
        labels = label(labeler, rows)
        labels.weight.zero_()
        return labels

    monkeypatch.setattr(Centroids, "label", all_unknown)
    assert identical(
        weights(train("source-only"), "backbone"), weights(train("shot-open"), "backbone")
    )


def test_several_sources_average_one_model_each(train, source, target, tmp_path):
    second = write_domain(tmp_path / "second", seed=3)
    run = train(source=[source, second])
    first = {k: v for k, v in weights(run, "backbone", "neck", "head").items() if k[0] == "0"}
    assert identical(first, weights(train(), "backbone", "neck", "head"))

    from shiftkit.evaluation.classifier import Classifier

    both, together = run._classifier, run.predict(target).probabilities
    apart = []
    for model in both.models:
        run._classifier = Classifier([model], both.classes, None)
        apart.append(run.predict(target).probabilities)
    assert not torch.allclose(*apart)
    torch.testing.assert_close(together, sum(apart) / 2)
    torch.testing.assert_close(together, shiftkit.predict(run.folder, target).probabilities)


def test_a_source_that_lacks_a_class_has_no_say_on_it(train, source, tmp_path):
    fewer = write_domain(tmp_path / "fewer", seed=3, classes=CLASSES[1:])
    run = train("source-only-digits", source=[fewer, source], set={"stages.source.epochs": 20})
    assert len(weights(run)["0.head.bias"]) == 2
    assert run.evaluate(source).recall["bar"] > 0.9


def test_several_targets_are_pooled_and_scored_apart(train, target, tmp_path):
    run = train(target=[target, shutil.copytree(target, tmp_path / "other" / "target")])
    assert events(run, "train")[-1]["steps"] == 2 * math.ceil(84 / 16)
    assert sum(name.startswith("target") for name in run.metrics["after"]) == 2


def test_the_demo_adapts():
    run = shiftkit.run("demo", progress=False)
    assert target_scores(run)["accuracy"] > target_scores(run, "before")["accuracy"] + 0.05
