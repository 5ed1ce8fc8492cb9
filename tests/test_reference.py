"""`shiftkit parts`, the JSON Schema and docs/parts.md, which all come from the specs."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import shiftkit
from shiftkit.discovery.catalog import installed
from shiftkit.discovery.json_schema import recipe_schema


@pytest.fixture(scope="module")
def editor():
    schema = recipe_schema(installed())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_page_is_current(cli):
    page = (Path(__file__).parents[1] / "docs" / "parts.md").read_text(encoding="utf-8")
    is_current = cli("parts", "--markdown")[1] == page
    assert is_current, "run `make docs`"


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("gmm", "a stage to `fit` it on rows with labels"),
        ("cross-entropy", "Needs: a stream with labels"),
        ("cross-entropy", "number ≥ 0, < 1"),
        ("learned-prompt", "a backbone that takes tokens"),
        ("key-match", "the part `router`, which is `keys`"),
        ("memory", "reservoir"),
    ],
)
def test_parts_says_what_one_needs(name, said, cli):
    assert said in cli("parts", name)[1]


def test_parts_as_json(cli):
    options = json.loads(cli("parts", "crop-flip", "--json")[1])["options"]
    assert {"name": "flip", "takes": "true or false", "default": "true"}.items() < options[
        0
    ].items()


def test_the_schema_takes_every_recipe_as_written_and_as_resolved(editor):
    for name, path in shiftkit.recipes().items():
        for tables in (tomllib.loads(path.read_text()), shiftkit.check(name).recipe.to_tables()):
            assert [error.json_path for error in editor.iter_errors(tables)] == [], name


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("stages.adapt.epochs = 3", "stages.adapt.epoks = 3"),
        ("stages.adapt = false", "stages.adapt = true"),
        ("model.head.use = 'linear'", "model.head.use = 'gmm'"),
        ("parts.a.use = 'ldaucid:gmm'", "parts.a.use = 'linear'"),
        ("parts.a = { use = 'gmm', ridge = 1 }", "parts.a = { use = 'gmm', flip = true }"),
        ("parts.a = { use = 'gmm', fade = 1 }", "parts.a = { use = 'gmm', fade = 2 }"),
        ("stages.a.schedule.use = 'cosine'", "stages.a.schedule.use = 'sine'"),
        ("stages.a.fit.b = 'end'", "stages.a.fit.b = 'never'"),
        ("data.source = ['a', { use = 'printed-digits' }]", "data.source = 3"),
        ("scenario = 'continual'", "scenario = 'continuous'"),
    ],
)
def test_the_schema_catches_a_slip(good, bad, editor):
    assert editor.is_valid(tomllib.loads(good))
    assert not editor.is_valid(tomllib.loads(bad))


def test_none_of_it_imports_torch():
    commands = ["schema", "parts --markdown", "plugins search mmd", "new-plugin idea"]
    script = (
        "import sys; from shiftkit.cli import make_app\n"
        f"for each in {commands}: make_app()(each.split(), standalone_mode=False)\n"
        "sys.exit(' '.join(sys.modules.keys() & {'torch', 'numpy', 'PIL', 'tensorboard'}) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert Path("idea/pyproject.toml").exists()
