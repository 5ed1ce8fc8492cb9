"""The plugins that `shiftkit new-plugin` writes, and the outside one under docs/examples/."""

import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import shiftkit
from shiftkit import ShiftkitError, scaffold
from shiftkit.discovery.catalog import installed
from shiftkit.testing import check_effect, check_part, check_plugin

EXAMPLE = Path(__file__).parents[1] / "docs" / "examples" / "shiftkit-bnm"


@pytest.fixture
def develop(tmp_path, monkeypatch):
    """Installs a project in place for one test, as `pip install --editable` would."""
    modules = []

    def develop(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        ((name, module),) = project["entry-points"]["shiftkit"].items()
        metadata = tmp_path / "site" / f"{module}-0.1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0.1.0\n")
        (metadata / "entry_points.txt").write_text(f"[shiftkit]\n{name} = {module}\n")
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.syspath_prepend(folder / "src" if (folder / "src").exists() else folder)
        modules.append(module)
        installed.cache_clear()
        (tests,) = folder.glob("tests/test_*.py")
        return [each for key, each in runpy.run_path(tests).items() if key.startswith("test_")]

    yield develop
    installed.cache_clear()
    for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
        del sys.modules[name]


@pytest.mark.parametrize("kind", scaffold.kinds())
def test_a_new_plugins_recipe_is_valid_and_its_part_keeps_the_contract(kind, develop):
    _, contract, _ = develop(scaffold.new_plugin("my-idea", kind=kind).resolve())
    contract()
    recipe = shiftkit.check("my-idea").recipe
    assert 'use = "my-idea"' in recipe.to_toml()
    assert installed().part("my-idea").kind == kind


@pytest.mark.parametrize(
    "kind",
    [pytest.param(k, marks=() if k == "memory" else pytest.mark.slow) for k in scaffold.kinds()],
)
def test_a_new_plugin_passes_its_own_tests(kind, cli, develop):
    code, out, _ = cli("new-plugin", "shiftkit-idea", "--kind", kind)
    assert (code, out.splitlines()[-1].strip()) == (0, "shiftkit run shiftkit-idea")
    tests = develop(Path("shiftkit-idea").resolve())
    assert len(tests) == 3
    for test in tests:
        test()


def test_new_plugins_are_tidy():
    for kind in scaffold.kinds():
        scaffold.new_plugin(f"tidy-{kind}", kind=kind)
    for command in (["check", "--select", "E,F,W"], ["format", "--check"]):
        subprocess.run([sys.executable, "-m", "ruff", *command, "--no-cache", "."], check=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my idea", "cannot name a package"),
        ("../idea", "cannot name a package"),
        ("3d", "cannot name a package"),
        ("torch", "an installed module"),
        ("shiftkit", "an installed module"),
        ("shiftkit-shot", "an installed module"),
        ("random", "a word of Python"),
        ("lambda", "a word of Python"),
        ("shot", "an installed plugin"),
        ("demo", "an installed recipe"),
        ("mmd", "an installed part"),
        ("shiftkit-gmm", "an installed part"),
    ],
)
def test_a_name_that_would_do_harm_is_refused(name, message):
    with pytest.raises(ShiftkitError, match=message):
        scaffold.new_plugin(name)
    assert not list(Path().iterdir())


def test_nothing_is_overwritten(cli):
    Path("idea").mkdir()
    Path("idea/README.md").write_text("mine")
    assert "idea exists" in cli("new-plugin", "idea")[2]
    assert Path("idea/README.md").read_text() == "mine"
    assert "Did you mean 'memory'" in cli("new-plugin", "other", "--kind", "memry")[2]


def test_the_example_keeps_the_contract_and_knows_the_answers(develop):
    _, known_answers = develop(EXAMPLE)
    known_answers()
    check_part(installed().part("nuclear-norm")(on="target"))
    assert shiftkit.check("bnm-demo").recipe.stages["adapt"].losses.keys() == {"pseudo", "bnm"}


def test_the_checks_can_fail(install, source, target):
    with pytest.raises(AssertionError, match="is installed"):
        check_plugin("heavy")
    install("heavy", "import torch\nSHIFTKIT_INTERFACE = 1")
    with pytest.raises(AssertionError, match="must not import torch"):
        check_plugin("heavy")
    Path("mine.toml").write_text(
        f"extends = 'shot-digits'\ndata = {{ source = '{source}', target = '{target}' }}"
    )
    with pytest.raises(AssertionError, match="must change the scores"):
        check_effect("mine.toml", {"description": "changes nothing"})
