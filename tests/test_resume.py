"""Runs that stop and carry on, and runs that share a source stage."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors import SafetensorError

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine import checkpoints
from shiftkit.engine.checkpoints import Checkpoints
from shiftkit.engine.loop import StageRun
from shiftkit.runs import tensors
from support import CLASSES, QUICK, events, identical, spy, weights

PAPERS = (
    *("shot", "ape", "conda", "ebtsa", "ldaucid"),
    *("dualprompt", "s-iprompts", "dapl", "t2i-adapter"),
)
OTHERS = sorted(name for name in shiftkit.recipes() if name not in PAPERS)


@contextlib.contextmanager
def ctrl_c_every(offers):
    """Inside, a run is interrupted once it has had that many chances to save."""
    offer, made = Checkpoints.offer, []

    def counting(self, gather):
        made.append(None)
        if len(made) % offers == 0:
            signal.raise_signal(signal.SIGINT)
        offer(self, gather)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoints, "offer", counting)
        yield


def stopped(train, offers=3, **changes):
    with ctrl_c_every(offers), pytest.raises(KeyboardInterrupt):
        train(out="run", **changes)


def without_times(records):
    return [{k: v for k, v in each.items() if k not in ("elapsed", "seconds")} for each in records]


@pytest.mark.parametrize(
    "recipe", [*PAPERS, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHERS)]
)
def test_an_interrupted_run_ends_as_an_unbroken_one(recipe, train, tasks, monkeypatch):
    in_turn = shiftkit.check(recipe).recipe.scenario.endswith("incremental")
    changes = {"source": tasks} if in_turn else {}
    offers = spy(monkeypatch, Checkpoints, "offer", lambda *_: None)
    unbroken = train(recipe, **changes)
    if not offers:
        pytest.skip("it has no stage")
    run, stops, every = None, 0, len(offers) // 3 + 1
    with ctrl_c_every(every):
        while run is None:
            try:
                run = train(recipe, out="run", resume=True, **changes)
            except KeyboardInterrupt:
                stops += 1
    assert stops
    assert identical(weights(unbroken), weights(run))
    assert without_times(events(run, "train")) == without_times(events(unbroken, "train"))
    assert without_times(run.metrics["stages"]) == without_times(unbroken.metrics["stages"])
    assert not Path("run/checkpoint.safetensors").exists()


KILLER = """
import os, signal, sys
import shiftkit
from shiftkit.engine import checkpoints
from shiftkit.runs import tensors

checkpoints.LEAST_SECONDS_BETWEEN, checkpoints.MOST_SHARE_OF_TIME = 0, 1e9
save_file, saves = tensors.save_file, []

def dying(state, path, metadata):
    saves.append(save_file(state, path, metadata))
    if len(saves) == 4:
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)

tensors.save_file = dying
shiftkit.run(sys.argv[1], out="run")
"""


@pytest.mark.parametrize(
    "recipe", [PAPERS[0], *(pytest.param(name, marks=pytest.mark.slow) for name in PAPERS[1:])]
)
def test_a_run_killed_while_it_saves_carries_on(recipe, train):
    unbroken = train(recipe)
    stored = unbroken.folder / "recipe.toml"
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    killed = subprocess.run([sys.executable, "-c", KILLER, stored], env=threads)
    assert killed.returncode == -signal.SIGKILL
    run = shiftkit.run(stored, out="run", resume=True)
    assert events(run, "resume")
    assert identical(weights(unbroken), weights(run))
    assert not list(Path("run").glob("*.partial"))


def test_sigterm_saves_first(train, monkeypatch):
    class Stop(Exception):
        pass

    def stop(*_):
        raise Stop

    update = StageRun._update
    monkeypatch.setattr(
        StageRun, "_update", lambda *given: (signal.raise_signal(signal.SIGTERM), update(*given))
    )
    usual = signal.signal(signal.SIGTERM, stop)
    try:
        with pytest.raises(Stop):
            train(out="run")
    finally:
        assert signal.signal(signal.SIGTERM, usual) is stop
    assert tensors.Snapshot.read(Path("run/checkpoint.safetensors")).facts["steps"][0] == 1


def test_a_changed_recipe_or_image_is_refused_and_a_moved_one_is_not(train, source):
    stopped(train)
    with pytest.raises(ShiftkitError, match="add --resume or --overwrite"):
        train(out="run")
    with pytest.raises(ShiftkitError, match=r"stages.adapt.epochs: it is 3 now, and was 2"):
        train(out="run", resume=True, set={"stages.adapt.epochs": 3})
    moved = shutil.copytree(source, Path("moved"))
    image = next((moved / CLASSES[0]).iterdir())
    mislabelled = image.rename(moved / CLASSES[1] / image.name)
    with pytest.raises(ShiftkitError, match=r"data\.\w+: its images or labels are not"):
        train(out="run", resume=True, source=moved)
    mislabelled.rename(image)
    assert identical(weights(train(out="run", resume=True, source=moved)), weights(train()))


def test_resuming_a_finished_run_trains_nothing(train, target, monkeypatch):
    first = train(out="run").predict(target).probabilities
    monkeypatch.setattr(StageRun, "run", None)
    assert torch.equal(train(out="run", resume=True).predict(target).probabilities, first)


def test_a_run_stays_whole_until_the_one_that_replaces_it_is(train):
    first = weights(train(out="run"))
    stopped(train, seed=1, overwrite=True)
    assert identical(first, weights(shiftkit.load("run")))
    assert identical(weights(train(out="run", seed=1, resume=True)), weights(train(seed=1)))
    assert not Path("run/.next").exists()


def test_a_second_run_cannot_take_a_folder_in_use(train, monkeypatch):
    run = StageRun.run

    def with_a_rival(stage, progress):
        monkeypatch.setattr(StageRun, "run", run)
        for insisting in ({"overwrite": True}, {"resume": True}):
            with pytest.raises(ShiftkitError, match="another run has taken"):
                train(out="run", **insisting)
        run(stage, progress)

    monkeypatch.setattr(StageRun, "run", with_a_rival)
    assert identical(weights(train(out="run")), weights(train()))


def test_a_full_disk_loses_no_checkpoint(train, monkeypatch):
    def full(state, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("No space left on device")

    stopped(train)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "LEAST_SECONDS_BETWEEN", 0)
        patch.setattr(tensors, "save_file", full)
        with pytest.raises(ShiftkitError, match=r"cannot be written \(No space"):
            train(out="run", resume=True)
    assert identical(weights(train(out="run", resume=True)), weights(train()))


def test_running_out_of_memory_names_the_setting(train, monkeypatch):
    monkeypatch.setattr(StageRun, "_update", lambda *_: torch.empty(1 << 55))
    with pytest.raises(ShiftkitError, match=r"not enough memory. Lower stages.source.batch_size"):
        train()


def test_a_source_stage_is_shared_only_while_it_is_the_same(train, third, monkeypatch):
    trained = spy(monkeypatch, StageRun, "run", lambda stage, _: stage.name)
    train("shot", shared="shared")
    for recipe, changes, again in [
        ("shot-im", {"target": third}, False),
        ("shot-open", {}, False),
        ("shot", {"seed": 1}, True),
        ("shot", {"source": third}, True),
        ("shot", {"set": {"stages.source.losses.classify.smoothing": 0}}, True),
    ]:
        trained.clear()
        run = train(recipe, shared="shared", **changes)
        assert ("source" in trained) == again
        if not again:
            alone = train(recipe, **changes)
            assert identical(weights(run), weights(alone))
            assert without_times(events(run, "train")) == without_times(events(alone, "train"))


def test_the_fingerprint_follows_recipe_pixels_and_labels(source, target):
    copy = shutil.copytree(source, Path("copy"))
    seen = set()

    def is_new(**changes):
        now = shiftkit.fingerprint("shot", source=copy, target=target, set=QUICK | changes)
        return now not in seen and not seen.add(now)

    assert is_new()
    image, other = list((copy / CLASSES[0]).iterdir())[:2]
    image.touch()
    assert not is_new()
    assert is_new(seed=1)
    image.write_bytes(other.read_bytes())
    assert is_new()
    image.rename(copy / CLASSES[1] / image.name)
    assert is_new()
