import sys

import pytest

import shiftkit
from shiftkit.cli import main
from shiftkit.discovery.catalog import installed
from shiftkit.engine.device import limit_hub_timeout
from support import QUICK, small_backbone, write_domain
from tiny_diffusion import small_diffusion

limit_hub_timeout()  # some tests load a library's model by themselves


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("data") / "source", seed=0)


@pytest.fixture(scope="session")
def target(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("data") / "target", seed=1, brightness=60)


@pytest.fixture(scope="session")
def third(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("data") / "third", seed=2, brightness=30)


@pytest.fixture(scope="session")
def shots(tmp_path_factory):
    return write_domain(tmp_path_factory.mktemp("data") / "shots", seed=3, brightness=60, each=3)


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    """Two tasks, of which the later one's classes sort first."""
    root = tmp_path_factory.mktemp("tasks")
    return [
        write_domain(root / "first", seed=4, classes=("dot", "post")),
        write_domain(root / "second", seed=5, classes=("bar", "box")),
    ]


@pytest.fixture
def train(source, target, third, shots):
    """Runs any recipe for a moment on the small domains."""

    def train(recipe="shot-digits", set=None, **changes):
        original = shiftkit.check(recipe).recipe
        quick = {"data.splits": False} if original.data.splits.source else {}
        for name, stage in original.stages.items():
            if stage.losses:
                length = {"epochs": 2} if stage.steps is None else {"steps": 4}
                quick[f"stages.{name}"] = length | {"batch_size": 16}
        if original.scenario == "semi-supervised":
            quick["data.labelled_target"] = shots
        if original.data.chunk_size:
            quick["data.chunk_size"] = 14
        if "langevin" in original.parts:
            quick |= {"parts.langevin.steps": 2, "parts.queue.per_class": 8}
        if "teacher" in original.parts:  # a random CLIP is sure of nothing
            quick["parts.teacher.threshold"] = 0
        if original.data.tasks:
            quick["data.tasks"] = False
        quick |= small_diffusion(original)
        if original.model.head and original.model.head.use == "random-ridge":
            quick["model.head.width"] = 50
        if original.model.backbone and "backbone" not in changes:
            quick |= small_backbone(recipe)
        sources = [source, third] if original.scenario == "domain-generalisation" else source
        changes = {"source": sources, "target": target} | changes
        return shiftkit.run(recipe, set=quick | (set or {}), progress=False, **changes)

    return train


@pytest.fixture(scope="session")
def finished(source, target, tmp_path_factory):
    """One finished run, for tests that only read it."""
    out = tmp_path_factory.mktemp("finished") / "run"
    longer = QUICK | {"stages.source.epochs": 12}
    return shiftkit.run("shot-digits", source=source, target=target, out=out, set=longer)


@pytest.fixture
def cli(capsys):
    """Calls the command line in this process. Returns the exit code, stdout and stderr."""

    def cli(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return cli


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a module, given as its source, an installed plugin for one test."""

    def install(name, code):
        site = tmp_path / "site"
        metadata = site / f"{name}-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[shiftkit]\n{name} = {name}\n")
        (site / f"{name}.py").write_text(code)
        monkeypatch.syspath_prepend(site)
        sys.modules.pop(name, None)
        installed.cache_clear()

    yield install
    installed.cache_clear()
