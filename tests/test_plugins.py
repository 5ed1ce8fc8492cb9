"""Discovery through entry points, and the contract of parts."""

import re
from pathlib import Path

import pytest
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.discovery import registry
from shiftkit.discovery.catalog import installed
from shiftkit.parts.network import lending
from shiftkit.testing import check_part
from shiftkit_basics import ArgmaxSpec
from shiftkit_clip import TextContextSpec, TextHeadSpec
from shiftkit_dualprompt import KeysSpec
from shiftkit_ebtsa import LangevinSpec, PrototypeSpec
from shiftkit_incremental import PromptPoolSpec
from shiftkit_safe import NeighbourVoteSpec
from shiftkit_shot import BottleneckSpec, EntropyRejectSpec
from shiftkit_shot.hypothesis import Bottleneck
from shiftkit_shot.open_set import EntropyReject
from shiftkit_t2i.specs import AdapterSpec, SketchSpec, SmallDenoiserSpec
from support import TINY_CLIP, events, identical, weights
from tiny_diffusion import tiny_pipeline

GUIDE = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text()
HEADER = "import shiftkit\nSHIFTKIT_INTERFACE = 1\n"
OPTIONS = {
    "timm": {"name": "test_resnet", "pretrained": False},
    "timm-classifier": {"name": "test_resnet", "cut": {"outputs": 3, "layer": "fc"}},
    "torchvision": {"name": "shufflenet_v2_x0_5", "cut": {"outputs": 3, "layer": "fc"}},
    "transformers": {
        "config": '{"model_type": "resnet", "depths": [1], "hidden_sizes": [8]}',
        "cut": {"outputs": 3, "layer": "classifier.1"},
    },
    "module": {"cut": {"outputs": 3, "layer": "2"}},
    "clip": TINY_CLIP,
    "zero-shot": {"clip": TINY_CLIP},
    "random-ridge": {"width": 20},
    "rendered": {"size": 20},
    "second-opinion": {"first": "own", "second": "own"},
}
DENOISER = {"denoiser": SmallDenoiserSpec(widths=[16, 16], steps=2), "condition": SketchSpec()}
READ = {
    "t2i-adapter": DENOISER,
    "denoising": DENOISER | {"adapter": AdapterSpec()},
    "rendered": DENOISER | {"adapter": AdapterSpec()},
    "second-opinion": {"own": ArgmaxSpec()},
    "adjusted-cross-entropy": {"votes": NeighbourVoteSpec()},
    "key-match": {"router": KeysSpec()},
    "pool-match": {"pool": PromptPoolSpec()},
    "domain-cross-entropy": {"head": TextHeadSpec(prompt="words"), "words": TextContextSpec()},
}


@pytest.mark.parametrize("name", sorted(installed().parts()))
def test_bundled_parts_keep_the_contract(name):
    spec = installed().part(name)
    required = {"loss": {"on": "a"}, "alignment": {"between": ("a", "b")}}.get(spec.kind, {})
    if name == "stable-diffusion":
        required = {"weights": tiny_pipeline(), "steps": 2}
    part = spec(**required | OPTIONS.get(name, {}))
    read = {"head": PrototypeSpec(), "langevin": LangevinSpec()} if part.reads() else {}
    own = torch.nn.Sequential(torch.nn.MaxPool2d(112), torch.nn.Flatten(), torch.nn.Linear(12, 3))
    with lending(own):
        check_part(part, **READ.get(name, read))


def test_the_contract_catches_hidden_state(monkeypatch):
    fit = EntropyReject.fit

    def fit_unsaved(part, rows):
        fit(part, rows)
        part._non_persistent_buffers_set.add("threshold")

    monkeypatch.setattr(EntropyReject, "fit", fit_unsaved)
    monkeypatch.setattr(EntropyReject, "load_state_dict", lambda part, state: None)
    with pytest.raises(AssertionError, match="state_dict"):
        check_part(EntropyRejectSpec())


def test_the_contract_catches_dependence_on_the_batch(monkeypatch):
    monkeypatch.setattr(Bottleneck, "forward", lambda neck, x: neck.linear(x - x.mean(0)))
    with pytest.raises(AssertionError, match="independently"):
        check_part(BottleneckSpec())


def test_the_guides_plugin_mixes_into_shot_and_changes_nothing_else(install, train, tmp_path):
    plain = weights(train())
    entry, implementation = re.findall(r"```python\n(# shiftkit_sure.*?)```", GUIDE, re.DOTALL)
    install("shiftkit_sure", entry)
    (tmp_path / "site" / "shiftkit_sure_labeler.py").write_text(implementation)
    Path("mix.toml").write_text(re.search(r"```toml\n(extends.*?)```", GUIDE, re.DOTALL)[1])
    check_part(installed().part("sure")())
    assert identical(plain, weights(train()))

    run = train("mix.toml", set={"parts.clusters.threshold": 0.34})
    assert events(run, "train")[-1]["losses"]["pseudo"] > 0
    assert not torch.equal(plain["0.neck.linear.weight"], weights(run)["0.neck.linear.weight"])


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import nonesuch", "No module named 'nonesuch'"),
        ("SHIFTKIT_INTERFACE = 7", "its SHIFTKIT_INTERFACE is 7"),
        (HEADER + "@shiftkit.hookimpl\ndef shiftkit_parts(): 1 / 0", "ZeroDivisionError"),
        (HEADER + "@shiftkit.hookimpl\ndef shiftkit_prats(): ...", "unknown hook"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_rest_work(code, error, install, cli):
    install("aaa", code)
    assert error in cli("plugins")[1]
    assert cli("check", "shot")[0] == 0
    assert "Failed to load: aaa" in cli("check", "nonesuch")[2]


def test_a_clash_names_both_sides(install):
    install(
        "other",
        HEADER + "class Spec(shiftkit.HeadSpec):\n    use: str = 'linear'\n"
        "@shiftkit.hookimpl\ndef shiftkit_parts(): return [Spec]",
    )
    with pytest.raises(ShiftkitError, match="'basics:linear' or 'other:linear'"):
        shiftkit.check("shot", set=["model.head.use=linear"])
    head = shiftkit.check("shot", set=["model.head.use=other:linear"]).recipe.model.head
    assert type(head).__module__ == "other"


def test_a_missing_part_says_what_to_install(monkeypatch):
    known = {"far": registry.Entry(name="far", distribution="shiftkit-far", parts=["telescope"])}
    monkeypatch.setattr(registry, "known_plugins", lambda: known)
    with pytest.raises(ShiftkitError, match="pip install shiftkit-far"):
        shiftkit.check("shot", set=["model.head.use=telescope"])


def test_a_plugin_adds_a_command(install, cli):
    install(
        "greeter",
        HEADER + "def greet(name: str): print('hello', name)\n"
        "@shiftkit.hookimpl\ndef shiftkit_commands(): return [greet]",
    )
    assert cli("greet", "you")[:2] == (0, "hello you\n")


def test_a_plugin_adds_a_verb_but_replaces_none(install):
    install(
        "doubler",
        HEADER + "def double(x): return 2 * x\ndef run(): ...\n"
        "@shiftkit.hookimpl\ndef shiftkit_verbs(): return [double, run]",
    )
    assert shiftkit.double(4) == 8
    assert shiftkit.run.__module__ == "shiftkit.api"
    with pytest.raises(AttributeError, match="Did you mean 'double'"):
        shiftkit.dooble(4)


def test_an_observer_sees_the_log_as_it_grows_and_cannot_spoil_the_run(install, train, capsys):
    install(
        "watcher",
        HEADER + "seen = []\n@shiftkit.hookimpl\ndef shiftkit_observe(folder, event):\n"
        "    seen.append(len((folder / 'log.jsonl').read_text().splitlines()))\n"
        "    if len(seen) == 12: 1 / 0",
    )
    run = train()
    seen = __import__("watcher").seen
    assert seen == list(range(1, 13))
    assert (run.folder / "report.html").exists()
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1
