"""Adapting a finished run, with no source images."""

import pytest
import torch

import shiftkit
from shiftkit import ShiftkitError
from support import QUICK, identical, target_scores, weights

SHORT = {"stages.adapt.epochs": 2, "stages.adapt.batch_size": 16}


def adapted(recipe, run, target, **changes):
    return shiftkit.run(recipe, from_run=run.folder, target=target, set=SHORT | changes)


@pytest.mark.parametrize("several", [False, True])
def test_it_equals_one_run_from_the_source(train, source, third, target, several):
    sources = [source, third] if several else source
    whole = shiftkit.run("shot-digits", source=sources, target=target, set=QUICK)
    run = adapted("shot-digits", train("source-only-digits", source=sources), target)
    classifier = ("backbone", "neck", "head")
    assert identical(weights(whole, *classifier), weights(run, *classifier))
    assert target_scores(run, "before") == target_scores(whole, "before")
    assert identical(weights(run), weights(shiftkit.run(run.folder / "recipe.toml")))


@pytest.mark.parametrize("first", ["sequential", "s-iprompts", "ebtsa-digits", "shot-open"])
def test_any_classifier_starts_as_it_was(train, first, target):
    earlier = train(first)
    run = adapted("shot-im", earlier, target, **{"stages.adapt.train.backbone": 1e-30})
    before = earlier.predict(target).probabilities
    assert target_scores(run, "before")["confidence"] == pytest.approx(before.max(1)[0].mean())
    assert torch.equal(
        shiftkit.load(run.folder).predict(target).probabilities, run.predict(target).probabilities
    )


def test_what_needs_the_source_is_refused(finished, source, target):
    for recipe, changes, error in [
        ("ldaucid", {}, "is fitted on the source"),
        ("dann", {}, "nor adapt without its source"),
        ("shot", {"source": source}, "takes the source's place"),
        ("shot", {"image_size": 64}, "data.image_size: it is"),
    ]:
        with pytest.raises(ShiftkitError, match=error):
            shiftkit.check(recipe, from_run=finished.folder, target=target, **changes)
