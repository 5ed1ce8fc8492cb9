import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.data.batch import as_float
from shiftkit.data.listing import Listing
from shiftkit.data.pool import Pool
from shiftkit.data.store import build_store
from shiftkit.engine.model import Model, settle_preprocessing
from shiftkit.parts import Rows
from support import weights

RANDOM = {"model.backbone.pretrained": False}
CPU = torch.device("cpu")


def model_and_pool(name, image, **settings):
    recipe = shiftkit.check(
        "source-only", backbone=name, set={"data.resize": False} | settings
    ).recipe
    model = Model(recipe, ("a", "b"), settle_preprocessing(recipe), CPU)
    store = build_store([Listing("", [image], [None])], model.preprocessing, lambda n: None)
    return model, Pool.unlabelled(store.images, range(1), 0, CPU)


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("size", [(500, 375), (333, 517), (90, 90)])
@pytest.mark.parametrize("name", ["resnet18.tv_in1k", "test_resnet", "test_vit"])
def test_preprocessing_is_the_checkpoints_own(name, size):
    model, pool = model_and_pool(name, noise(*size), **RANDOM)
    backbone = model.parts["backbone"]
    config = timm.data.resolve_model_data_config(backbone.network)
    theirs = timm.data.create_transform(**config)(noise(*size))[None]
    ours = as_float(model.centred(pool.take(slice(None))).images)
    assert (ours - (theirs * backbone.std + backbone.mean)).abs().mean() < 0.5 / 255  # rounding
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
    torch.testing.assert_close(Rows(model, pool).encoded, backbone.network((ours - mean) / std))


def test_weights_come_from_a_local_file():
    original = timm.create_model("test_resnet")
    save_file(original.state_dict(), "local.safetensors")
    model, _ = model_and_pool(
        "test_resnet", noise(9, 9), **{"model.backbone.weights": "local.safetensors"}
    )
    loaded = model.parts["backbone"].network.state_dict()
    assert all(torch.equal(value, original.state_dict()[key]) for key, value in loaded.items())


def test_a_backbone_fits_a_view_that_was_made_for_another():
    model, _ = model_and_pool("lenet", noise(9, 9))
    image = noise(84, 84)
    large = torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255
    small = torch.tensor(np.array(image.convert("L").resize((28, 28), 2)))[None, None] / 255
    torch.testing.assert_close(model.encode(large), model.encode(small), atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "size", "stored"),
    [("lenet", 40, 40), ("dtn", (20, 36), 20), ("test_vit", 48, 50), ("resnet10t", 42, 48)],
)
def test_backbone_and_size_on_any_recipe(name, size, stored, train, target):
    settings = {} if name in ("lenet", "dtn") else RANDOM
    run = train("shot", backbone=name, image_size=size, set=settings)
    loaded = shiftkit.load(run.folder)
    assert loaded._classifier.preprocessing.stored_size[0] == stored
    assert torch.equal(loaded.predict(target).probabilities, run.predict(target).probabilities)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone": "resnet81"}, "timm has no model 'resnet81'. Did you mean"),
        ({"backbone": "resnet18.tv_ink"}, "Did you mean 'tv_in1k'"),
        ({"backbone": "vgg11", "image_size": 8}, "data.image_size: 'vgg11' cannot take 8x8"),
        ({"backbone": "lenet", "image_size": 8}, "data.image_size: lenet needs"),
        ({"device": "cuda:99"}, "device: 'cuda:99' is not available"),
        ({"set": {"stages.adapt.fit.neck": "end"}}, "fit.neck: this part has nothing to fit"),
    ],
)
def test_refused_before_any_weights_load(changes, message, train, monkeypatch):
    monkeypatch.setattr(Model, "__init__", lambda *a, **k: pytest.fail("a model was built"))
    with pytest.raises(ShiftkitError, match=message):
        train("shot", **changes)


@pytest.mark.slow
def test_pretrained_weights_by_name(train):
    name = "resnet18.tv_in1k"
    untrained = {"stages.source.epochs": 0}
    run = train("source-only", backbone=name, image_size=32, set=untrained)
    theirs = timm.create_model(name, pretrained=True).conv1.weight
    assert torch.equal(weights(run)["0.backbone.network.conv1.weight"], theirs)
    assert json.loads((run.folder / "manifest.json").read_text())["pretrained"].startswith(name)
