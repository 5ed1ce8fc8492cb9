"""The event files, as TensorBoard itself reads them."""

import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support import events, identical, target_scores, weights


def curves(folder):
    reader = EventAccumulator(str(folder / "tensorboard")).Reload()
    return {
        tag: [(point.step, point.value) for point in reader.Scalars(tag)]
        for tag in reader.Tags()["scalars"]
    }


def test_it_logs_only_when_asked_and_changes_no_weight(train, cli, monkeypatch):
    monkeypatch.delenv("SHIFTKIT_TENSORBOARD", raising=False)
    monkeypatch.delitem(sys.modules, "shiftkit_tensorboard.events", raising=False)
    plain = train()
    assert not (plain.folder / "tensorboard").exists()
    assert "shiftkit_tensorboard.events" not in sys.modules

    monkeypatch.setenv("SHIFTKIT_TENSORBOARD", "1")
    run = train()
    assert identical(weights(plain), weights(run))
    live = curves(run.folder)
    logged = [each for each in events(run, "train") if each["stage"] == "adapt"]
    assert live["1 adapt/losses/entropy"] == [
        (each["step"], pytest.approx(each["losses"]["entropy"])) for each in logged
    ]
    (accuracy,) = (live[tag] for tag in live if tag.startswith("scores/t") and "/accuracy" in tag)
    assert accuracy[-1] == (1, pytest.approx(target_scores(run)["accuracy"]))

    for _ in range(2):
        assert cli("tensorboard", plain.folder)[0] == 0
    assert curves(plain.folder) == live


def test_a_replaced_run_takes_its_curves_with_it(train, monkeypatch):
    monkeypatch.setenv("SHIFTKIT_TENSORBOARD", "1")
    first = curves(train(out="r").folder)
    second = curves(train(out="r", overwrite=True, seed=1).folder)
    assert first != second
    assert list(map(len, first.values())) == list(map(len, second.values()))
    monkeypatch.setenv("SHIFTKIT_TENSORBOARD", "0")
    assert not (train(out="r", overwrite=True).folder / "tensorboard").exists()


def test_without_the_extra_or_a_run_it_says_what_to_do(cli, monkeypatch):
    assert "has no log.jsonl" in cli("tensorboard", ".")[2]
    monkeypatch.delitem(sys.modules, "shiftkit_tensorboard.events")
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    assert "pip install 'shiftkit[tensorboard]'" in cli("tensorboard", ".")[2]
