"""Classifiers that were trained elsewhere: reading them, adapting them, and using them."""

import argparse
import copy
import csv
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

import shiftkit
from own_models import (
    BRIEFLY,
    ORDER,
    PIPELINE,
    PREPARED,
    TINY,
    TINY_FLAGS,
    Own,
    answers,
    lively,
    pixels,
    prefixed,
    write_photos,
)
from shiftkit import ShiftkitError
from shiftkit.importing.description import read_classes


def leave_a_mark():
    Path("it-ran").touch()


class Settings:
    """What Lightning pickles beside the weights. Reading it back would leave a file."""

    def __reduce__(self):
        return leave_a_mark, ()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def same(model, photos, wanted, within=1e-4, **described):
    assert wanted.std(0).max() > 0.05, "every image gets the same answer, which shows nothing"
    found = shiftkit.predict(model, sorted(photos.glob("*/*.png")), **described).probabilities
    return (found - wanted).abs().max() < within


def write_expected(photos, probabilities, names=ORDER, path="expected.csv"):
    rows = zip(sorted(photos.glob("*/*.png")), *probabilities.max(1), strict=True)
    lines = [f"{file.relative_to(photos)},{names[label]},{top:.2f}" for file, top, label in rows]
    Path(path).write_text("\n".join(["file,label,score", *lines]))
    return path


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def network(photos):
    network = lively(timm.create_model("test_resnet", num_classes=3), pixels(photos))
    torch.save(network.state_dict(), "model.pt")
    return network


@pytest.mark.parametrize(
    "save",
    [
        lambda state, path: save_file(state, path),
        lambda state, path: torch.save(prefixed("module.", state), path),
        lambda state, path: torch.save(
            {"model": state, "args": argparse.Namespace(lr=1), "best": np.float64(0.9)}, path
        ),
        lambda state, path: torch.save(
            {
                "state_dict": prefixed("net._orig_mod.", state) | {"loss.weight": torch.ones(3)},
                "hyper_parameters": {"settings": Settings(), "root": Path("data")},
                "optimizer_states": [{"state": {0: {"step": torch.tensor(1)}}}],
            },
            path,
        ),
    ],
    ids=["safetensors", "data-parallel", "nested", "lightning"],
)
def test_a_checkpoint_gives_the_answers_of_the_users_own_pipeline(save, network, photos):
    save(network.state_dict(), "saved.ckpt")
    assert same("saved.ckpt", photos, answers(network, pixels(photos)), **TINY)
    assert not Path("it-ran").exists()


def test_the_commands_take_a_checkpoint_and_say_how_they_use_it(network, photos, cli):
    code, _, said = cli(
        "predict", "model.pt", photos, "--out", "a.csv", "--probabilities", *TINY_FLAGS
    )
    assert code == 0
    assert "shorter side to 40 (bilinear); crop the centre 32x32" in said
    assert "mean 0.3,0.5,0.4; std 0.2,0.3,0.25" in said
    assert "0=post, 1=bar, 2=box" in said
    header, *rows = csv.reader(Path("a.csv").read_text().splitlines())
    assert header == ["path", "label", "confidence", *ORDER]
    found = torch.tensor([[float(cell) for cell in row[3:]] for row in sorted(rows)])
    wanted = answers(network, pixels(photos))
    assert torch.allclose(found, wanted, atol=1e-4)
    assert (
        cli("predict", "model.pt", photos, "--out", "a.csv", *TINY_FLAGS, "--expect", "a.csv")[0]
        == 0
    )

    labels = torch.tensor([ORDER.index(path.parent.name) for path in sorted(photos.glob("*/*"))])
    scores = json.loads(cli("evaluate", "model.pt", photos, "--json", *TINY_FLAGS)[1])
    assert scores["accuracy"] == pytest.approx((wanted.argmax(1) == labels).float().mean().item())


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        (lambda s: {k: v for k, v in s.items() if k != "bn1.bias"}, {}, "it lacks bn1.bias"),
        (lambda s: s | {"extra.bias": torch.ones(1)}, {}, "it also has extra.bias"),
        (lambda s: prefixed("net.", s) | {"head.bias": torch.ones(1)}, {}, "add --key net"),
        (lambda s: {"model": s, "ema": s}, {}, "--key 'model' or --key 'ema'"),
        (lambda s: {"model": s}, {"key": "ema"}, "no weights under 'ema'. Try: model"),
        (lambda s: nn.Linear(1, 1), {}, "whole pickled model"),
        (dict, {"arch": "test_vit"}, "is not timm:test_vit"),
        (dict, {"arch": "test_resnt"}, "Did you mean 'test_resnet'"),
        (dict, {"arch": None}, "Add --arch NAME"),
        (dict, {"classes": None}, "Add --classes"),
        (dict, {"classes": ["a", "b"]}, "3 outputs, and 2 classes"),
        (dict, {"mean": "1,2"}, "--mean: this model takes three numbers"),
        (dict, {"std": 0}, "--std: should be greater than 0"),
        (dict, {"resize_to": 20}, "less than the 32"),
    ],
)
def test_what_does_not_fit_is_refused(content, changes, message, network):
    torch.save(content(network.state_dict()), "model.pt")
    with pytest.raises(ShiftkitError, match=message):
        shiftkit.load("model.pt", **TINY | changes)


def test_a_key_chooses_among_several_sets_of_weights(network, photos):
    other = lively(timm.create_model("test_resnet", num_classes=3), pixels(photos))
    state = prefixed("model.", network.state_dict()) | prefixed("ema.", other.state_dict())
    torch.save({"state_dict": state}, "both.ckpt")
    assert same("both.ckpt", photos, answers(other, pixels(photos)), key="ema", **TINY)


def test_damaged_files_and_mistaken_models_are_named(network, finished):
    Path("short.pt").write_bytes(Path("model.pt").read_bytes()[:5000])
    Path("text.pt").write_text("hello there, this is no checkpoint")
    Path("lfs.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    torch.save(network.state_dict(), "old.pt", _use_new_zipfile_serialization=False)
    Path("runs").mkdir()
    for model, message in {
        "short.pt": "cut short",
        "text.pt": "not a checkpoint",
        "old.pt": "before torch 1.6",
        "lfs.pt": "git lfs pull",
        "runs/typo": "no run folder",
        "models/typo.pt": "no run folder",
        finished.folder: "--arch: only a file of weights",
    }.items():
        with pytest.raises(ShiftkitError, match=message):
            shiftkit.load(model, **TINY)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffpost\r\nbar \r\nbox\r\n\r\n".encode()),
        ("a.txt", "post\r\nbar\r\nbox".encode("utf-16")),
        ("a.txt", b"1 bar\n0 post\n2 box\n"),
        ("a.csv", b"post, bar, box\n"),
        ("a.json", b'{"bar": 1, "box": 2, "post": 0}'),
        ("a.json", b'{"1": "bar", "2": "box", "0": "post"}'),
    ],
)
def test_class_files_as_people_write_them(name, content):
    Path(name).write_bytes(content)
    assert read_classes(name) == tuple(ORDER)


def test_a_name_that_two_libraries_have_goes_by_the_evidence(photos, capsys):
    usual = torchvision.models.ResNet18_Weights.IMAGENET1K_V1.transforms(
        crop_size=56, resize_size=64
    )
    network = lively(torchvision.models.resnet18(num_classes=3), pixels(photos, usual))
    wanted = answers(network, pixels(photos, usual))
    described = {"arch": "resnet18", "classes": ORDER, "image_size": 56}

    torch.save(network.state_dict(), "model.pt")  # it names the modules that it came from
    assert same("model.pt", photos, wanted, **described)
    assert "as torchvision:resnet18" in capsys.readouterr().err

    save_file(network.state_dict(), "model.safetensors")  # it does not
    assert not same("model.safetensors", photos, wanted, **described)
    assert "If that is yours, write --arch torchvision:resnet18" in capsys.readouterr().err
    expect = write_expected(photos, wanted, path=photos / "expected.csv")
    assert same("model.safetensors", photos, wanted, expect=expect, **described)
    expect.unlink()


def test_two_networks_that_differ_under_the_same_keys_are_not_guessed(photos, monkeypatch):
    network = lively(torchvision.models.resnet18(num_classes=3), pixels(photos))
    save_file(network.state_dict(), "model.safetensors")
    monkeypatch.setattr(torchvision.models.ResNet, "forward", lambda net, x: net._forward_impl(-x))
    with pytest.raises(ShiftkitError, match="--arch timm:resnet18 or --arch torchvision:resnet18"):
        shiftkit.load("model.safetensors", **TINY | {"arch": "resnet18"})


def test_expect_catches_wrong_preprocessing_and_class_order(network, photos):
    wanted = answers(network, pixels(photos))
    by_number = write_expected(photos, wanted, "012", "numbers.csv")
    for expect in (by_number, write_expected(photos, wanted)):
        shiftkit.predict("model.pt", photos, expect=expect, **TINY)
    for changes, message in [
        ({"classes": sorted(ORDER)}, "Each class has become one other"),
        ({"mean": 0.5}, "Check the preprocessing"),
        ({"resize_to": 36}, "Check the preprocessing"),
    ]:
        with pytest.raises(ShiftkitError, match=message):
            shiftkit.adapt("model.pt", photos, out="new", expect=expect, **TINY | changes | BRIEFLY)
    assert not Path("new").exists()


def test_expect_is_not_failed_by_the_reduced_decoding_of_large_photos(network, photos, monkeypatch):
    random, paths = np.random.default_rng(0), [f"{number}.jpg" for number in range(9)]
    for path in paths:
        Image.fromarray(random.integers(0, 256, (160, 200, 3), dtype=np.uint8)).save(path)
    seen = torch.stack([PIPELINE(Image.open(path)) for path in paths])
    torch.save(lively(network, seen).state_dict(), "model.pt")
    wanted = answers(network, seen)
    rows = zip(paths, *wanted.max(1), strict=True)
    lines = [f"{path},{ORDER[label]},{top:.4f}" for path, top, label in rows]
    Path("expected.csv").write_text("\n".join(["path,label,confidence", *lines]))
    monkeypatch.setattr("shiftkit.data.images.CAMERA_PIXELS", 160 * 200)
    found = shiftkit.predict("model.pt", paths, expect="expected.csv", **TINY).probabilities
    assert (found - wanted).abs().max() > 0.05


def test_adapting_a_checkpoint_makes_a_run_that_stands_alone(network, photos):
    run = shiftkit.adapt("model.pt", photos, out="new", **TINY | BRIEFLY)
    before, after = answers(network, pixels(photos)), run.predict(photos).probabilities
    assert run.classes == tuple(ORDER)
    Path("model.pt").unlink()
    Path("new").rename("moved")
    assert same("moved/original", photos, before)
    assert not same("moved", photos, before)
    assert torch.allclose(shiftkit.predict("moved", photos).probabilities, after, atol=1e-5)

    torch.save(network.state_dict(), "model.pt")
    resumed = shiftkit.adapt("model.pt", photos, out="moved", resume=True, **TINY | BRIEFLY)
    assert resumed.digest() == run.digest()
    again = shiftkit.run("moved/recipe.toml", out="again")
    assert torch.allclose(again.predict(photos).probabilities, after, atol=1e-5)
    for key, other in (("classes", sorted(ORDER)), ("mean", 0.5)):
        changed = TINY | BRIEFLY | {key: other}
        with pytest.raises(ShiftkitError, match="Undo the change"):
            shiftkit.adapt("model.pt", photos, out="moved", resume=True, **changed)
    for start in ("moved/original", "moved"):
        shiftkit.adapt(start, photos, out="moved", overwrite=True, **BRIEFLY)
        assert same("moved/original", photos, before)


def test_sites_of_a_module_are_restored_bundled_and_verified(photos, source, target):
    module = lively(Own(), pixels(photos))
    shiftkit.adapt(module, target, out="b", classes=ORDER, **PREPARED | BRIEFLY)
    run = shiftkit.adapt("b", source, site="c", source=photos, out="c", module=module, **BRIEFLY)
    assert same(run, photos, answers(module, pixels(photos)))
    shiftkit.export("c", format="bundle", out="bundle", module=module)
    assert shiftkit.load("bundle", module=module).digest() == run.digest()
    files = shiftkit.export(run, format="state-dict", out="own.pt").paths
    assert [file.name for file in files] == ["own.source.pt", "own.unnamed.pt", "own.c.pt"]
    Own().load_state_dict(torch.load("own.c.pt"))
    assert shiftkit.verify("c/original", "c", photos, out="v", module=module).disagreements == 0


def test_class_shares_reach_the_recipe(network, photos, cli):
    adapt = ["adapt", "model.pt", photos, *TINY_FLAGS, "--out", "new", "--shares"]
    assert "Did you mean 'post'?" in cli(*adapt, "pots=0.9")[2]
    assert "write CLASS=SHARE" in cli(*adapt, "0.9,0.1")[2]
    assert "no part of the recipe 'shot'" in cli(*adapt, "post=0.9", "--recipe", "shot")[2]
    assert cli(*adapt, "Post=0.9, bar=5%")[0] == 0
    parts = tomllib.loads(Path("new/recipe.toml").read_text())["parts"]
    assert {"post": 0.9, "bar": 0.05} in [part.get("shares") for part in parts.values()]


def test_a_refused_adaptation_leaves_nothing_behind(network, photos):
    with pytest.raises(ShiftkitError, match="no folder or file"):
        shiftkit.adapt("model.pt", "nowhere", out="new", **TINY | BRIEFLY)
    assert not Path("new").exists()


def test_a_module_is_adapted_and_restored_and_never_changed(photos, cli):
    module = lively(Own(), pixels(photos))
    wanted, untouched = answers(module, pixels(photos)), copy.deepcopy(module.state_dict())
    module.train().body.requires_grad_(False)
    assert same(module, photos, wanted, classes=ORDER, **PREPARED)

    run = shiftkit.adapt(module, photos, out="new", classes=ORDER, **PREPARED | BRIEFLY)
    after = run.predict(photos).probabilities
    assert run.parts["backbone"].width == 64
    assert not torch.equal(run.parts["backbone"].network.body[0].weight, untouched["body.0.weight"])
    restored = shiftkit.load("new", module=module)
    assert torch.allclose(restored.predict(photos).probabilities, after, atol=1e-5)
    shiftkit.adapt(restored, photos, out="next", **BRIEFLY)
    old, new = shiftkit.load_each(module, "new", classes=ORDER, **PREPARED)
    assert old.digest() != new.digest() == restored.digest()

    assert all(torch.equal(module.state_dict()[key], untouched[key]) for key in untouched)
    assert module.training
    assert isinstance(module.out, nn.Linear)
    assert not module.body[0].weight.requires_grad
    assert "module=YourClass()" in cli("evaluate", "new", photos)[2]
    with pytest.raises(ShiftkitError, match="no layer 'out'"):
        shiftkit.load("new", module=nn.Linear(1, 1))
    with pytest.raises(ShiftkitError, match="do not fit it"):
        shiftkit.load("new", module=Own(channels=1))
    with pytest.raises(ShiftkitError, match="Give --mean and --std"):
        shiftkit.load(module, classes=ORDER, image_size=32)


@pytest.mark.parametrize(
    ("outputs", "end", "meaning"),
    [
        (3, lambda z: z.softmax(1), lambda p: p),
        (3, lambda z: {"logits": z}, lambda out: out["logits"].softmax(1)),
        (3, lambda z: 2 * z.tanh(), lambda z: z.softmax(1)),
        (3, lambda z: (2 * z.tanh()).softmax(1), lambda p: p),
        (1, lambda z: z[:, 0], lambda z: torch.stack([-z, z], 1).sigmoid()),
        (1, torch.sigmoid, lambda p: torch.cat([1 - p, p], 1)),
    ],
    ids=["softmax", "dict", "not-linear", "not-linear-softmax", "one-logit", "sigmoid"],
)
def test_whatever_a_module_ends_in(outputs, end, meaning, photos):
    module = lively(Own(outputs, end), pixels(photos))
    wanted = meaning(module(pixels(photos))).detach()
    assert same(module, photos, wanted, classes=ORDER[: max(outputs, 2)], **PREPARED)


def test_a_grey_checkpoint_with_one_logit(photos):
    steps = [transforms.Grayscale(), transforms.Resize((32, 48)), transforms.ToTensor()]
    images = (pixels(photos, transforms.Compose(steps)) - 0.4) / 0.2
    network = lively(timm.create_model("test_resnet", num_classes=1, in_chans=1), images)
    torch.save(network.state_dict(), "model.pt")
    logit = network(images).detach()
    described = {"arch": "test_resnet", "classes": "ok,dent", "image_size": "32x48", "mean": 0.4}
    described |= {"std": 0.2, "resize": "squash", "interpolation": "bilinear"}
    wanted = torch.cat([-logit, logit], 1).sigmoid()
    assert same("model.pt", photos, wanted, **described)
    shiftkit.adapt("model.pt", photos, out="new", **described | BRIEFLY)
    assert same("new/original", photos, wanted)


def timm_pixels(network, photos):
    config = timm.data.resolve_model_data_config(network)
    return pixels(photos, timm.data.create_transform(**config))


def test_a_timm_folder_and_a_timm_module_describe_themselves(photos):
    network = timm.create_model("test_resnet", num_classes=3, global_pool="max")
    images = timm_pixels(network, photos)
    wanted = answers(lively(network, images), images)
    timm.models.save_for_hf(network, "folder", {"label_names": ORDER}, {"global_pool": "max"})
    assert shiftkit.load("folder").classes == tuple(ORDER)
    assert same("folder", photos, wanted)
    assert same(network, photos, wanted, classes=ORDER)


def test_a_transformers_folder_describes_itself(photos):
    import transformers

    config = transformers.ResNetConfig(
        depths=[1], hidden_sizes=[16], id2label=dict(enumerate(ORDER))
    )
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8)
    images = pixels(photos, lambda image: processor(image, return_tensors="pt").pixel_values[0])
    network = lively(transformers.ResNetForImageClassification(config), images)
    network.save_pretrained("folder")
    with pytest.raises(ShiftkitError, match="images are prepared is not known"):
        shiftkit.load("folder")
    processor.save_pretrained("folder")

    shiftkit.adapt("folder", photos, out="new", **BRIEFLY)
    assert shiftkit.load("new").classes == tuple(ORDER)
    assert same("new/original", photos, network(images).logits.softmax(1).detach(), within=0.02)
    network.resnet.save_pretrained("features")
    with pytest.raises(ShiftkitError, match="no weights for classifier"):
        shiftkit.load("features")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"]
)
def test_a_model_on_the_hub_gives_its_librarys_answers(name, tmp_path):
    import transformers
    from sklearn.datasets import load_sample_images

    (tmp_path / "photos" / "all").mkdir(parents=True)
    for number, photo in enumerate(load_sample_images().images):
        Image.fromarray(photo).save(tmp_path / "photos" / "all" / f"{number}.png")
    photos = tmp_path / "photos"
    if name.startswith("timm/"):
        network = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        wanted = answers(network, timm_pixels(network, photos))
    else:
        network = transformers.AutoModelForImageClassification.from_pretrained(name)
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        images = pixels(photos, lambda image: processor(image, return_tensors="pt").pixel_values[0])
        wanted = network(images).logits.softmax(1).detach()
    model = shiftkit.load(name)
    assert model.classes[1].startswith("goldfish")
    assert same(model, photos, wanted, within=0.01)
