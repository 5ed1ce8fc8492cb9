import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shiftkit

SHORT = ["--set", "stages.source.epochs=1", "--set", "stages.adapt.epochs=1"]


def test_run_predict_evaluate(cli, source, target):
    code, out, err = cli(
        "run", "shot-digits", "--source", source, "--target", target, "--out", "r", *SHORT
    )
    assert code == 0
    assert out.split()[:2] == ["before", "after"]
    assert "adapt: 1/1 in" in err
    assert "\x1b" not in out + err
    assert cli("predict", "r", target, "--out", "labels.csv")[0] == 0
    assert len(Path("labels.csv").read_text().splitlines()) == 43
    assert "balanced accuracy" in cli("evaluate", "r", target)[1]
    assert json.loads(cli("evaluate", "r", target, "--json")[1])["recall"].keys() == {
        "bar",
        "box",
        "post",
    }


def test_a_terminal_gets_a_bar(cli, finished, target, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    err = cli("predict", finished.folder, target, "--out", "labels.csv")[2]
    assert "━" in err
    assert "left" in err


def test_predict_finishes_around_an_unreadable_file(cli, finished, target):
    shutil.copytree(target / "bar", "new")
    Path("new/a.jpg").write_text("not an image")
    code, _, err = cli("predict", finished.folder, "new", "--out", "labels.csv")
    lines = Path("labels.csv").read_text().splitlines()
    assert (code, lines[1], len(lines)) == (1, "new/a.jpg,,", 16)
    assert "new/a.jpg: not an image" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run shot", "Add --source PATH and --target PATH"),
        ("run shoot", "Did you mean 'shot'"),
        ("run mine.toml", "no recipe file mine.toml"),
        ("run shot --source a --target b", "data.source: there is no folder"),
        ("predict . . --out x.csv", "not a run folder"),
        ("evaluate nowhere .", "no run folder nowhere"),
    ],
)
def test_a_fault_is_one_line(command, message, cli):
    code, _, err = cli(*command.split())
    assert (code, len(err.splitlines())) == (1, 1)
    assert message in err
    assert not Path("runs").exists()


def test_recipes_list_show_copy(cli):
    assert cli("recipes")[1] == cli("recipes", "list")[1]
    assert all(name in cli("recipes")[1] for name in shiftkit.recipes())
    assert 'extends = "shot-im"' in cli("recipes", "show", "shot")[1]
    assert "resnet50.tv_in1k" in cli("recipes", "show", "shot", "--resolved")[1]
    assert cli("recipes", "copy", "shot")[0] == 0
    assert shiftkit.check("shot.toml").recipe == shiftkit.check("shot").recipe
    assert "exists" in cli("recipes", "copy", "shot")[2]


def test_parts_and_plugins(cli):
    assert "eligible_above" in cli("parts", "centroids")[1]
    listed = {each["name"]: each for each in json.loads(cli("plugins", "--json")[1])}
    assert "centroids" in listed["shot"]["parts"]
    assert "ICML" in listed["shot"]["paper"]


@pytest.mark.parametrize(
    "command", ["--help", "recipes", "parts", "plugins", "check demo", "check shot --source SOURCE"]
)
def test_browsing_imports_nothing_heavy(command, source):
    arguments = command.replace("SOURCE", str(source)).split()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "shiftkit", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "timm", "PIL", "sklearn"}
