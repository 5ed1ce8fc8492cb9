"""Two ranks on the CPU, under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import shiftkit
from support import identical, weights

PAPERS = ("shot", "ape", "conda", "ebtsa", "ldaucid", "dualprompt", "s-iprompts", "dapl")

EACH_RANK = """
import os, signal, sys
import shiftkit
from safetensors.torch import save_file
from shiftkit.engine.loop import StageRun

rank, update, updates = os.environ["RANK"], StageRun._update, []

def interrupted_once(*given):
    updates.append(update(*given))
    if len(updates) == 3 and rank == "1":
        signal.raise_signal(signal.SIGINT)

for recipe in sys.argv[1:]:
    run = shiftkit.run(f"{recipe}/recipe.toml", out=f"{recipe}-2", device="cpu")
    save_file(run._classifier.models[0].state(), f"{recipe}-rank-{rank}")

StageRun._update = interrupted_once
try:
    shiftkit.run(f"{sys.argv[1]}/recipe.toml", out="stopped", device="cpu")
except KeyboardInterrupt:
    shiftkit.run(f"{sys.argv[1]}/recipe.toml", out="stopped", device="cpu", resume=True)
"""


@pytest.mark.parametrize(
    "recipes",
    [
        ("shot", "ape", "dualprompt"),
        pytest.param((*PAPERS, "s-liprompts", "safe", "t2i-adapter-demo"), marks=pytest.mark.slow),
    ],
)
def test_two_ranks_agree_with_each_other_and_with_one(recipes, train):
    # With no dropout or BatchNorm in the backbone, dividing a batch changes only its rounding.
    plain = {"backbone": "test_vit", "image_size": 32, "set": {"model.backbone.pretrained": False}}
    for recipe in recipes:
        train(recipe, out=recipe, device="cpu", **(plain if recipe == "ape" else {}))
    Path("each_rank.py").write_text(EACH_RANK)
    launch = ["--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1", "each_rank.py"]
    subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *recipes],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=600,
    )
    for recipe in recipes:
        assert identical(load_file(f"{recipe}-rank-0"), load_file(f"{recipe}-rank-1"))
    for recipe in ("ape", "dualprompt"):
        one, two = (weights(shiftkit.load(name)) for name in (recipe, f"{recipe}-2"))
        torch.testing.assert_close(two, one, atol=2e-3, rtol=0)
    assert '"resume"' in Path("stopped/log.jsonl").read_text()
    assert identical(weights(shiftkit.load("stopped")), weights(shiftkit.load(f"{recipes[0]}-2")))
