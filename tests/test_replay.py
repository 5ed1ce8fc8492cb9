"""Steps that replay as CUDA graphs. Which ones can is also known without a GPU."""

import pytest
import torch

import shiftkit
from shiftkit.engine.loop import StageRun
from shiftkit.engine.replay import Replay
from shiftkit.engine.tracing import Trace
from support import events, identical, weights

CPU = torch.device("cpu")
STATIC = ("shot", "shot-digits", "dualprompt", "s-iprompts", "mcc")


def watched(*steps):
    traces = [Trace(CPU) for _ in steps]
    for trace, step in zip(traces, steps, strict=True):
        with trace:
            step()
    return traces


@pytest.mark.parametrize(
    ("step", "waits"),
    [
        (lambda x: x[x.argsort()].norm(), False),
        (lambda x: x[x > 0], True),
        (lambda x: x.sum().item(), True),
        (lambda x: x.long().unique(), True),
        (lambda x: torch.linalg.cholesky(x.abs().diag()), True),
    ],
)
def test_a_read_by_the_host_is_seen(step, waits):
    values = torch.randn(4)
    assert bool(watched(lambda: step(values))[0].waits) == waits


def test_steps_differ_by_a_number_or_a_tensor_and_not_by_its_values():
    first, second = torch.ones(3), torch.ones(3)
    usual, again, scaled, other = watched(
        lambda: first.mul_(2), lambda: first.mul_(2), lambda: first.mul_(3), lambda: second.mul_(2)
    )
    assert usual.calls == again.calls
    assert scaled.calls != usual.calls != other.calls


def longer(recipe):
    stages = shiftkit.check(recipe).recipe.stages
    return (
        {"cuda_graphs": True}
        | {f"stages.{name}.steps": 24 for name in stages if stages[name].losses}
        | {f"stages.{name}.epochs": 100 for name in stages if stages[name].losses}
    )


@pytest.fixture
def captures(monkeypatch):
    """Has the CPU watch its steps as a GPU does."""
    captures = []
    monkeypatch.setattr(StageRun, "_worth_replaying", lambda stage: True)
    monkeypatch.setattr(Replay, "_has_room", lambda replay: True)
    monkeypatch.setattr(Replay, "_capture", lambda replay, step: captures.append(None) or step)
    return captures


def test_a_part_that_reads_the_clock_keeps_its_stage_eager(train, captures):
    (stage,) = events(train("dann", device="cpu"), "replay")
    assert (stage["refusal"], captures) == ("a part reads the clock", [])


@pytest.mark.parametrize("recipe", STATIC)
def test_the_steps_are_static_through_schedules_and_fits(recipe, train, captures):
    stages = events(train(recipe, set=longer(recipe), device="cpu"), "replay")
    assert [stage["refusal"] for stage in stages] == [None] * len(captures)
    assert min(stage["steps"] for stage in stages) >= 12


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a GPU")
@pytest.mark.parametrize("recipe", sorted(shiftkit.recipes()))
def test_replayed_steps_equal_eager_ones(recipe, train, monkeypatch):
    run = train(recipe, set=longer(recipe))
    assert recipe not in STATIC or all(stage["steps"] for stage in events(run, "replay"))
    call = Replay.__call__

    def eagerly(replay, step, layout):
        replay._graph = replay._graph and step
        return call(replay, step, layout)

    monkeypatch.setattr(Replay, "_capture", lambda replay, step: step)
    monkeypatch.setattr(Replay, "__call__", eagerly)
    assert identical(weights(run), weights(train(recipe, set=longer(recipe))))
