"""Each format gives the run's answers without shiftkit, or is refused with the reason."""

import json
from pathlib import Path

import onnx
import onnxruntime
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision import transforms

import shiftkit
import shiftkit_timm.backbone
from own_models import (
    BRIEFLY,
    ORDER,
    PREPARED,
    TINY,
    Own,
    answers,
    lively,
    pixels,
    prefixed,
    write_photos,
)
from shiftkit import ShiftkitError
from shiftkit.parts import Pretrained
from shiftkit_export import onnx_file

TEMPERED = """
import torch
import shiftkit
from shiftkit.parts import Predictor

SHIFTKIT_INTERFACE = 1

class BentSpec(shiftkit.PredictorSpec):
    use: str = "bent"
    implementation = "bending:Bent"
    linear: bool = True

class Bent(Predictor):
    def forward(self, view):
        logits = view.logits if self.spec.linear else 3 * view.logits.tanh()
        return (logits / 2.5 + torch.tensor([0.5, 0, -1])).softmax(1)

@shiftkit.hookimpl
def shiftkit_parts():
    return [BentSpec]
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def adapted(photos, tmp_path_factory):
    """A run that began as a Lightning checkpoint."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("adapted")
    network = lively(timm.create_model("test_resnet", num_classes=3), pixels(photos))
    state = prefixed("net.", network.state_dict()) | {"loss.weight": torch.tensor([1.0, 9, 9])}
    torch.save({"state_dict": state}, folder / "last.ckpt")
    return shiftkit.adapt(folder / "last.ckpt", photos, out=folder / "run", **TINY | BRIEFLY)


def of_the_run(run, photos):
    return run.predict(sorted(photos.glob("*/*.png")), progress=False).probabilities


def of_the_onnx_file(path, photos):
    """Goes by nothing but the file's own metadata."""
    session = onnxruntime.InferenceSession(path)
    told = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    steps = [
        transforms.Grayscale() if told["channels"] == "grey" else nn.Identity(),
        transforms.Resize(
            told["resize_to"][0] if told["resize"] == "crop" else told["resize_to"],
            transforms.InterpolationMode(told["interpolation"]),
        ),
        transforms.CenterCrop(told["size"]),
        transforms.ToTensor(),
    ]
    images = pixels(photos, transforms.Compose(steps)).numpy()
    return torch.from_numpy(session.run(["probabilities"], {"images": images})[0])


def agree(first, second):
    assert second.std(0).max() > 1e-3, "every image gets the same answer, which shows nothing"
    return torch.allclose(first, second, atol=1e-4)


def test_onnx_gives_the_runs_answers_by_its_own_metadata(adapted, photos, cli):
    code, said, _ = cli("export", adapted.folder, "--format", "onnx", "--out", "model.onnx")
    assert code == 0
    assert "0=post, 1=bar, 2=box" in said
    assert agree(of_the_onnx_file("model.onnx", photos), of_the_run(adapted, photos))
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == ORDER
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    assert b"site-packages" not in Path("model.onnx").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        *("s-iprompts", "s-liprompts", "dualprompt", "l2p", "dapl"),
        *("shot-open", "ranpac", "ape", "source-only-digits"),
    ],
)
def test_onnx_has_prompts_routing_and_ensembles(recipe, train, source, target, third, tasks):
    scenario = shiftkit.check(recipe).recipe.scenario
    several = {"class-incremental": tasks, "domain-incremental": [source, target]}
    sources = (several | {"supervised": [source, third]}).get(scenario)
    run = train(recipe, **{"source": sources, "target": None} if sources else {})
    shiftkit.export(run, format="onnx", out="model.onnx")
    for photos in (source, target):
        assert torch.allclose(
            of_the_onnx_file("model.onnx", photos), of_the_run(run, photos), atol=1e-4
        )
    if recipe == "s-iprompts":
        assert all(each["routing"] > 0.9 for each in run.metrics["after"].values())
        with pytest.raises(ShiftkitError, match="it has prompts"):
            shiftkit.export(run, format="state-dict", out="model.pt")


@pytest.mark.slow
def test_a_transformers_model_leaves_in_its_own_terms(photos):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
    layers = {"num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.3}
    config = transformers.ViTConfig(id2label=dict(enumerate(ORDER)), **sizes, **layers)
    network = transformers.ViTForImageClassification(config).eval()
    network.save_pretrained("folder")
    transformers.ViTImageProcessor(size=32).save_pretrained("folder")
    run = shiftkit.adapt("folder", photos, **BRIEFLY)
    shiftkit.export(run, format="onnx", out="model.onnx")
    assert agree(of_the_onnx_file("model.onnx", photos), of_the_run(run, photos))

    shiftkit.export(run, format="state-dict", out="folder/model.safetensors", overwrite=True)
    network.load_state_dict(load_file("folder/model.safetensors"))
    assert agree(of_the_run(shiftkit.load("folder"), photos), of_the_run(run, photos))


@pytest.mark.slow
def test_onnx_keeps_plain_convolutions():
    torch.save(timm.create_model("resnet10t", num_classes=3).state_dict(), "model.pt")
    shiftkit.export("model.pt", format="onnx", out="model.onnx", arch="resnet10t", classes=ORDER)
    assert sum(node.op_type == "Conv" for node in onnx.load("model.onnx").graph.node) == 14


@pytest.mark.slow
def test_an_onnx_file_that_answers_otherwise_is_not_written(photos, monkeypatch):
    module, trace = lively(Own(), pixels(photos)), onnx_file._trace
    unlike = lambda whole, example: trace(nn.Sequential(nn.Tanh(), whole), example)  # noqa: E731
    monkeypatch.setattr(onnx_file, "_trace", unlike)
    with pytest.raises(ShiftkitError, match="probabilities are off by"):
        shiftkit.export(module, format="onnx", out="model.onnx", classes=ORDER, **PREPARED)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["new.pt", "new.safetensors"])
def test_a_state_dict_has_the_checkpoints_own_keys(name, adapted, photos):
    shiftkit.export(adapted.folder, format="state-dict", out=name)
    wrapper = nn.ModuleDict(
        {
            "net": timm.create_model("test_resnet", num_classes=3),
            "loss": nn.CrossEntropyLoss(torch.ones(3)),
        }
    )
    wrapper.load_state_dict(torch.load(name) if name.endswith(".pt") else load_file(name))
    assert wrapper["loss"].weight.tolist() == [1, 9, 9]
    assert agree(answers(wrapper["net"].eval(), pixels(photos)), of_the_run(adapted, photos))
    assert agree(of_the_run(shiftkit.load(name, **TINY), photos), of_the_run(adapted, photos))


def test_each_site_gets_a_state_dict_and_a_bundle_keeps_them_all(adapted, photos, target):
    first = shiftkit.adapt(adapted, photos, site="a", **BRIEFLY)
    run = shiftkit.adapt(first, target, site="b", **BRIEFLY)
    paths = shiftkit.export(run.folder, format="state-dict", out="model.pt").paths
    assert {"model.a.pt", "model.b.pt"} <= {path.name for path in paths}
    for site, images in (("a", photos), ("b", target)):
        alone = shiftkit.load(f"model.{site}.pt", **TINY)
        assert agree(of_the_run(alone, images), of_the_run(run.sites[site], images))
    shiftkit.export(run, format="bundle", out="bundle")
    assert shiftkit.load("bundle").digest() == run.digest()


def test_a_temperature_and_a_prior_go_into_the_last_layer(install, photos):
    install("bending", TEMPERED)
    module = lively(Own(), pixels(photos))
    options = {"recipe": "shot", "classes": ORDER, **PREPARED}
    changes = BRIEFLY["set"] | {"model.predictor.use": "bent"}
    run = shiftkit.adapt(module, photos, set=changes, **options)
    shiftkit.export(run.folder, format="state-dict", out="new.pt", module=module)
    fresh = Own().eval()
    fresh.load_state_dict(torch.load("new.pt"))
    assert agree(answers(fresh, pixels(photos)), of_the_run(run, photos))

    run = shiftkit.adapt(module, photos, set=changes | {"model.predictor.linear": False}, **options)
    with pytest.raises(ShiftkitError, match="does not fold into"):
        shiftkit.export(run, format="state-dict", out="bent.pt")
    assert not Path("bent.pt").exists()


def test_one_logit_stays_one_logit(photos):
    module = lively(Own(1, torch.sigmoid), pixels(photos))
    run = shiftkit.adapt(module, photos, classes=["ok", "dent"], **PREPARED | BRIEFLY)
    shiftkit.export(run, format="state-dict", out="new.pt")
    module.load_state_dict(torch.load("new.pt"))
    assert agree(module(pixels(photos)), of_the_run(run, photos)[:, 1:])


def test_a_neck_trained_here_folds_into_timms_own_class(train, target):
    backbone = {"use": "timm", "name": "test_resnet", "pretrained": False}
    run = train("shot", backbone="test_resnet", image_size=32, set={"model.backbone": backbone})
    shiftkit.export(run, format="state-dict", out="new.pt")
    network = timm.create_model("test_resnet", num_classes=3).eval()
    network.load_state_dict(torch.load("new.pt"))
    told = run.preprocessing
    pipeline = timm.data.create_transform(
        32,
        mean=told.mean,
        std=told.std,
        crop_pct=told.crop,
        crop_mode="squash",
        interpolation=told.interpolation,
    )
    assert agree(answers(network, pixels(target, pipeline)), of_the_run(run, target))


@pytest.mark.parametrize(
    ("recipe", "format", "reason"),
    [
        ("shot-digits", "state-dict", "no library has a class for the backbone 'lenet'"),
        ("shot-open", "state-dict", "by a threshold"),
        pytest.param("ebtsa", "onnx", "with the sampler 'langevin'", marks=pytest.mark.slow),
    ],
)
def test_what_a_format_cannot_express_is_refused(recipe, format, reason, train):
    with pytest.raises(ShiftkitError, match=reason):
        shiftkit.export(train(recipe), format=format, out="exported")
    assert not Path("exported").exists()


def test_a_bundle_needs_no_hub(train, target, monkeypatch):
    hub = Path("hub.safetensors")
    save_file(timm.create_model("test_resnet", num_classes=0).state_dict(), hub)

    def fetch(spec, size):
        network = timm.create_model("test_resnet", num_classes=0)
        network.load_state_dict(load_file(hub))
        return network

    monkeypatch.setattr(shiftkit_timm.backbone, "_create_pretrained", fetch)
    monkeypatch.setattr(shiftkit_timm.backbone, "_file_read", lambda _: Pretrained("n", hub, True))
    frozen = {"stages.source.train.backbone": False, "model.backbone.name": "test_resnet"}
    run = train("source-only", backbone="test_resnet", image_size=32, set=frozen)
    shiftkit.export(run.folder, format="bundle", out="bundle")
    hub.unlink()
    with pytest.raises(FileNotFoundError):
        shiftkit.load(run.folder)
    assert torch.equal(of_the_run(shiftkit.load("bundle"), target), of_the_run(run, target))


def test_nothing_is_overwritten_unasked(adapted, cli):
    Path("mine.pt").write_text("mine")
    for format, out, message in [
        ("state-dict", "mine.pt", "add --overwrite"),
        ("onnx", "mine.pt", "add --overwrite"),
        ("onnx", ".", "is a folder"),
        ("bundle", ".", "holds files that are not a run"),
    ]:
        assert message in cli("export", adapted.folder, "--format", format, "--out", out)[2]
    assert Path("mine.pt").read_text() == "mine"
    for format, out in [("state-dict", "model.safetensors"), ("bundle", ".")]:
        with pytest.raises(ShiftkitError, match="Choose another --out"):
            shiftkit.export(adapted, format=format, out=adapted.folder / out, overwrite=True)

    shiftkit.export(adapted, format="state-dict", out="mine.pt", overwrite=True)
    assert "net.fc.weight" in torch.load("mine.pt")
    for _ in range(2):
        shiftkit.export(adapted, format="bundle", out="bundle", overwrite=True)
    assert shiftkit.load("bundle").digest() == adapted.digest()
    assert shiftkit.load("bundle/original").digest() != adapted.digest()
