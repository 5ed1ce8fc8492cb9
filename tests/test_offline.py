"""An engineer's checkpoint goes through adapt, verify and export on a machine with no network."""

import csv
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torchvision

import shiftkit
from own_models import ORDER, TINY_FLAGS, answers, lively, pixels
from support import write_domain

GUIDE = (Path(__file__).parents[1] / "docs" / "engineers.md").read_text()
# Runs commands, or Python given as text. An attempt to reach any host fails, and is remembered.
OFFLINE = """
import json, sys

attempts = []

def no_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(arguments)
        raise OSError("Network is unreachable")

sys.addaudithook(no_network)
from shiftkit.cli import main

for command in json.loads(sys.argv[1]):
    try:
        exec(command, {}) if isinstance(command, str) else main(command)
    except SystemExit as stop:
        assert not stop.code, command
assert not attempts, attempts
"""
# As a person would, but by the folder that each image lies in.
LABEL = """
import csv, pathlib
rows = list(csv.reader(open("check/to-label.csv")))[1:]
with open("labels.csv", "w", newline="") as file:
    labelled = [(path, pathlib.Path(path).parent.name) for path, _ in rows]
    csv.writer(file).writerows([("path", "label"), *labelled])
"""


def run_offline(*commands):
    home = Path("empty-home").absolute()
    home.mkdir()
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "TORCH_", "XDG_"))}
    done = subprocess.run(
        [sys.executable, "-c", OFFLINE, json.dumps(commands)],
        env=kept | {"HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not [path for path in home.rglob("*") if path.suffix in (".safetensors", ".pth")]
    return done.stderr


def test_a_checkpoint_needs_no_network_and_no_cache(source, target):
    torch.manual_seed(0)
    network = lively(timm.create_model("test_resnet", num_classes=3), pixels(source))
    torch.save(network.state_dict(), "model.pt")
    compare = ["verify", "model.pt", "new", str(target), "--out", "check", *TINY_FLAGS]
    run_offline(
        ["adapt", "model.pt", str(target), "--out", "safe", *TINY_FLAGS],
        # The default may rightly leave this model alone, and `verify` needs some disagreement.
        ["adapt", "model.pt", str(target), "--out", "new", "--recipe", "adabn", *TINY_FLAGS],
        compare,
        LABEL,
        [*compare, "--labels", "labels.csv"],
        ["export", "safe", "--format", "onnx", "--out", "safe.onnx"],
        ["export", "safe", "--format", "state-dict", "--out", "safe.pt"],
        ["export", "safe", "--format", "bundle", "--out", "bundle"],
    )
    old, new = (shiftkit.evaluate(each, target).accuracy for each in ("new/original", "new"))
    verdict = json.loads(Path("check/verdict.json").read_text())
    assert verdict["labelled"] > 0
    assert verdict["gain"] == pytest.approx(100 * (new - old), abs=0.01)

    network.load_state_dict(torch.load("safe.pt"))
    found = shiftkit.predict("bundle", sorted(target.glob("*/*.png"))).probabilities
    assert torch.allclose(answers(network, pixels(target)), found, atol=1e-4)
    assert Path("safe.onnx").stat().st_size > 1_000_000


@pytest.mark.slow
def test_the_guide_runs_as_shown():
    names = dict(zip(ORDER, ["ok", "dent", "scratch"], strict=True))
    for line in (1, 2, 3):
        folder = write_domain(Path(f"photos/line-{line}"), line, each=4, brightness=20 * line)
        for old, new in names.items():
            (folder / old).rename(folder / new)
    Path("classes.txt").write_text("\n".join(names.values()))
    photos = Path("photos/line-1")
    images = pixels(photos, torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms())
    network = lively(torchvision.models.resnet18(num_classes=3), images)
    torch.save(network.state_dict(), "model.pt")
    rows = zip(sorted(photos.glob("*/*.png")), *answers(network, images).max(1), strict=True)
    with Path("production.csv").open("w", newline="") as file:
        table = [(path, int(label), float(top)) for path, top, label in rows]
        csv.writer(file).writerows([("path", "label", "confidence"), *table])

    commands = []
    for block in re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            commands += [LABEL] * ("--labels" in line) + [shlex.split(line)[1:]]
    python = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1]
    model = "import torchvision\nmodel = torchvision.models.resnet18(num_classes=3)\n"
    said = run_offline(*commands, model + python)
    assert re.search(r"```\n(Read .*?)```", GUIDE, re.DOTALL)[1] in said
    for name in ("adapted.line-2.pt", "adapted.source.pt", "own.pt"):
        network.load_state_dict(torch.load(name))
    assert list(shiftkit.load("shipped").sites) == ["source", "line-2", "line-3"]
