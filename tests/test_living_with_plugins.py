"""Plugins that break or clash, parts with no package, and finding a plugin."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.discovery.catalog import installed
from shiftkit.parts import Loss
from shiftkit.testing import check_plugin
from support import CLASSES, QUICK, events, identical, weights

STORED = Path(__file__).parent / "stored" / "format-1"
HEADER = "import shiftkit\nSHIFTKIT_INTERFACE = 1\n"
HEAD = """
import torch
import shiftkit
from shiftkit.parts import Head

class OwnSpec(shiftkit.HeadSpec):
    '''A head.'''
    use: str = "own"

@shiftkit.register(OwnSpec)
class Own(Head):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.linear = torch.nn.Linear(setup.width, len(setup.classes))

    def forward(self, features, route):
        return self.linear(features)
"""


def offering(*names):
    """A plugin with a head of each name, which cannot be built."""
    return HEADER + (
        "def spec(name):\n"
        "    class Spec(shiftkit.HeadSpec):\n        use: str = name\n"
        "    return Spec\n"
        f"@shiftkit.hookimpl\ndef shiftkit_parts(): return map(spec, {names})\n"
    )


def forget_loose_parts():
    os.environ.pop("SHIFTKIT_PLUGINS", None)
    installed.cache_clear()


@pytest.fixture(autouse=True)
def nothing_stays_registered(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget_loose_parts()


def test_bundled_plugins_load_without_torch():
    assert [each.name for each in shiftkit.plugins() if each.error] == []
    check_plugin("shot")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("raise SystemExit('no licence')", "SystemExit: no licence"),
        ("def f(:", "SyntaxError"),
        ("", "states no interface"),
        ("SHIFTKIT_INTERFACE = 2", "Upgrade shiftkit."),
        ("SHIFTKIT_INTERFACE = 0", "Upgrade aaa."),
        (offering("twin", "twin"), "offers 'twin' twice"),
        (offering("a:b"), "no space or colon"),
        (HEADER + "@shiftkit.hookimpl\ndef shiftkit_parts(): return [int]", "not a spec class"),
        (
            HEADER + "def odd(x: 'Nonesuch'): ...\n"
            "@shiftkit.hookimpl\ndef shiftkit_commands(): return [odd]",
            "Nonesuch",
        ),
    ],
)
def test_every_command_names_a_broken_plugin_and_works(code, error, install, cli):
    install("aaa", "print('noise')\n" + code)
    code, out, err = cli("plugins", "--json")
    assert error in next(each["error"] for each in json.loads(out) if each["name"] == "aaa")
    code, _, err = cli("check", "demo")
    assert code == 0
    assert "'aaa' is left out" in err
    assert error in err


def test_a_broken_recipe_or_spec_hides_no_other(install, cli, tmp_path):
    (tmp_path / "torn.toml").write_text("[")
    install(
        "aaa",
        HEADER + "class Spec(shiftkit.HeadSpec):\n    use: str = 'odd'\n    x: 'Nonesuch' = 1\n"
        "@shiftkit.hookimpl\ndef shiftkit_parts(): return [Spec]\n"
        f"@shiftkit.hookimpl\ndef shiftkit_recipes(): return [{str(tmp_path / 'torn.toml')!r}]",
    )
    assert "cannot be read" in cli("recipes")[1]
    assert "shot-digits" in cli("recipes")[1]
    assert "has a fault in 'odd'" in cli("parts", "odd")[2]
    for command in ("parts", "parts --json", "parts --markdown", "schema"):
        assert "centroids" in cli(*command.split())[1]


def test_a_plugin_that_takes_every_name_changes_no_recipe_and_no_run(install, finished, target):
    recipes = {**shiftkit.recipes(), "run": finished.folder / "recipe.toml"}
    recipes["stored"] = STORED / "recipe.toml"
    swapped = Path("swapped.toml")
    swapped.write_text(
        "extends = 'dualprompt'\nmodel.prompts.expert.use = 'incremental:prompt-pool'"
    )

    network = timm.create_model("test_resnet", num_classes=3).eval()
    torch.save(network.state_dict(), "model.pt")
    described = {"classes": CLASSES, "image_size": 32}
    imported = [(network, described), ("model.pt", described | {"arch": "test_resnet"})]

    def everything():
        plans = {name: shiftkit.check(path).recipe for name, path in recipes.items()}
        plans["adapted"] = shiftkit.check("shot", from_run=finished.folder).recipe
        plans["swapped"] = shiftkit.check(swapped).recipe
        plans["backbone"] = shiftkit.check("shot-digits", backbone="resnet18").recipe
        models = [shiftkit.load(finished.folder), shiftkit.load(STORED)]
        models += [shiftkit.load(each, **described) for each, described in imported]
        return plans, [list(model.predict(target, progress=False)) for model in models]

    before = everything()
    install("aaa", offering(*installed().parts()))
    assert "aaa:linear" in installed().parts()
    assert everything() == before


def test_a_clash_changes_no_weight_and_the_run_outlives_it(install, train, target):
    plain = train()
    install("aaa", offering("lenet", "weight-norm", "entropy"))
    again = shiftkit.run(plain.folder / "recipe.toml", progress=False)
    assert identical(weights(plain), weights(again))
    assert (again.folder / "recipe.toml").read_text() == (plain.folder / "recipe.toml").read_text()


@pytest.mark.parametrize("package", ["basics", "shiftkit"])
def test_naming_the_package_keeps_the_options(package, install):
    before = shiftkit.check("sequential").recipe
    install("aaa", offering("linear"))
    assert before.model.head.zero
    assert shiftkit.check("sequential", set=f"model.head.use={package}:linear").recipe == before


def test_a_clash_is_resolved_by_distribution_when_entry_points_share_a_name(install, cli, tmp_path):
    install("my_heads", offering("linear"))
    (tmp_path / "site/my_heads-1.0.dist-info/entry_points.txt").write_text(
        "[shiftkit]\nbasics = my_heads\n"
    )
    with pytest.raises(ShiftkitError, match=r"by shiftkit and by my-heads.*'my-heads:linear'"):
        installed().part("linear")
    assert installed().part("basics:linear").__module__ == "shiftkit_basics"
    assert installed().part("My_Heads:linear").__module__ == "my_heads"
    assert "Write 'basics:linear' or 'my-heads:linear'" in cli("plugins")[1]
    with pytest.raises(ShiftkitError, match="Did you mean 'basics:linear'"):
        installed().part("nobody:linear")


def test_recipes_and_commands_clash_too(install, cli, tmp_path):
    (tmp_path / "shot.toml").write_text("extends = 'shot-im'\nseed = 7")
    install(
        "aaa",
        HEADER + "def check(): print('mine')\n"
        "@shiftkit.hookimpl\ndef shiftkit_commands(): return [check]\n"
        f"@shiftkit.hookimpl\ndef shiftkit_recipes(): return [{str(tmp_path / 'shot.toml')!r}]",
    )
    assert "'shot:shot' or 'aaa:shot'" in cli("check", "shot")[2]
    assert shiftkit.check("aaa:shot").recipe.seed == 7
    assert shiftkit.check("shot-office31").recipe.seed == 0  # it extends its own plugin's
    assert cli("aaa:check")[1] == "mine\n"


def test_a_run_keeps_to_the_package_that_its_part_came_from(install, train, target, tmp_path):
    install("first", HEAD + "SHIFTKIT_INTERFACE = 1")
    run = train(set={"model.head.use": "own"})
    install("second", offering("own"))
    sys.modules.pop("first")
    assert list(shiftkit.predict(run.folder, target)) == list(run.predict(target))
    shutil.rmtree(tmp_path / "site" / "first-1.0.dist-info")
    installed.cache_clear()
    with pytest.raises(ShiftkitError, match="from the package first"):
        shiftkit.load(run.folder)


def test_an_observers_random_draws_change_no_weight(install, train):
    settings = {"stages.source": {"epochs": 1, "batch_size": 8}}  # it is scored within the epoch
    plain = weights(train(set=settings))
    install(
        "dice", HEADER + "import torch\n@shiftkit.hookimpl\ndef shiftkit_observe(): torch.rand(9)"
    )
    assert identical(plain, weights(train(set=settings)))


def test_a_notebook_registers_a_part_and_can_run_its_cell_again(train):
    for value in (1.0, 2.0):

        class FlatSpec(shiftkit.LossSpec):
            use: str = "flat"
            level: float = value

        @shiftkit.register(FlatSpec)
        class Flat(Loss):
            def forward(self, view):
                return 0 * view.logits.sum() + self.spec.level

        run = train(set={"stages.adapt.losses.mine": {"use": "flat", "on": "target"}})
        assert events(run, "train")[-1]["losses"]["mine"] == value
    forget_loose_parts()
    assert shiftkit.load(run.folder).classes == run.classes  # prediction needs no loss


def test_the_guides_file_trains(train):
    guide = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text(encoding="utf-8")
    Path("my_loss.py").write_text(re.search(r"```python\n(import.*?)```", guide, re.DOTALL)[1])
    shiftkit.add_plugin("my_loss.py")
    run = train(set=dict(re.findall(r"--plugin my_loss.py --set (\S+)=(\S+)", guide)))
    assert -1 < events(run, "train")[-1]["losses"]["entropy"] < -1 / 3


def test_a_file_serves_every_verb_and_a_run_never_runs_it(cli, source, target):
    Path("my_head.py").write_text(HEAD + "open('ran', 'w').close()")
    short = [f"--set={key}={value}" for key, value in QUICK.items()]
    recipe = ["shot-digits", "--source", source, "--target", target, "--set", "model.head.use=own"]
    for command in (
        ["check", *recipe],
        ["run", *recipe, *short, "--out", "r"],
        ["predict", "r", target, "--out", "labels.csv"],
        ["evaluate", "r", target],
        ["parts", "own"],
        ["recipes", "show", "r/recipe.toml", "--resolved"],
    ):
        assert "there is no part 'own'" in cli(*command)[2]
        assert cli(*command, "--plugin", "my_head.py")[0] == 0
        forget_loose_parts()

    Path("ran").unlink()
    shutil.copy("my_head.py", "r")
    assert "had it from my_head.py" in cli("evaluate", "r", target)[2]
    assert not Path("ran").exists()


def test_a_file_can_use_the_hooks_and_reaches_child_processes(cli):
    Path("random.py").write_text(
        offering("mine") + "def greet(): print('hello')\n"
        "@shiftkit.hookimpl\ndef shiftkit_commands(): return [greet]"
    )
    assert cli("--plugin=random.py", "greet")[:2] == (0, "hello\n")
    assert hasattr(sys.modules["random"], "shuffle")
    child = [sys.executable, "-m", "shiftkit", "parts", "mine"]
    assert subprocess.run(child, cwd=Path.cwd().parent, capture_output=True).returncode == 0


def test_a_sweep_knows_a_file_again_until_it_is_edited(source, target):
    changes = {"source": str(source), "target": str(target), "set": ["model.head.use=own"]}
    Path("light.py").write_text(
        offering("own").replace("= name", "= name; implementation = 'light:X'")
    )
    shiftkit.add_plugin("light.py")
    first = shiftkit.fingerprint("shot-digits", **changes)
    script = f"import shiftkit; print(shiftkit.fingerprint('shot-digits', **{changes}), end='')"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == first
    Path("light.py").write_text(Path("light.py").read_text() + "# edited")
    shiftkit.add_plugin("light.py")
    assert shiftkit.fingerprint("shot-digits", **changes) != first


def test_a_broken_file_stops_the_command(cli):
    Path("mine.py").write_text("\n1 / 0")
    assert cli("check", "demo", "--plugin", "mine.py")[::2] == (
        1,
        "Error: --plugin mine.py: ZeroDivisionError: division by zero (line 2)\n",
    )
    assert "no such .py file" in cli("check", "demo", "--plugin", "other.py")[2]


@pytest.mark.parametrize(
    ("words", "plugin"),
    [
        ("GMM-consolidation", "ldaucid"),
        ("MMD-attraction", "ape"),
        ("SGLD-energy", "ebtsa"),
        ("T2I-condition-adapter", "t2i"),
        ("Rostami", "ldaucid"),
        ("ranpac replay", "incremental"),
    ],
)
def test_search_finds_the_plugin(words, plugin, cli):
    found = [each["name"] for each in json.loads(cli("plugins", "search", words, "--json")[1])]
    assert plugin in found
    assert "shot" not in found


def test_search_takes_a_newer_registry(cli):
    Path("newer.toml").write_text(
        "version = 2\n[far]\ndistribution = 'shiftkit-far'\nsummary = 'Telescopes'\nstars = 5"
    )
    assert cli("plugins", "search", "telescope")[0] == 1
    for command in ("search telescope --registry newer.toml", "--registry newer.toml search far"):
        assert "not installed: pip install shiftkit-far" in cli("plugins", *command.split())[1]
    Path("newer.toml").write_text("[far]\nsummary = 'Telescopes'")
    assert "newer.toml: far.distribution" in cli("plugins", "--registry", "newer.toml")[2]
    assert "no registry file" in cli("plugins", "--registry", "nowhere.toml")[2]
