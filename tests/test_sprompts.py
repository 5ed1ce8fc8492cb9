"""S-Prompts' routing and independence, and the work that a run of it must not repeat."""

import pytest
import torch
from torch.nn.functional import normalize

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.data.pool import Pool
from shiftkit.engine.model import Model
from shiftkit.parts import Prompting, Rows, View
from shiftkit_basics.transformer import prompted_pass
from shiftkit_clip.backbone import Clip
from shiftkit_sprompts.centroids import nearest
from support import built, identical, images_of, spy, weights, write_domain

BOTH = ["s-iprompts", "s-liprompts"]


@pytest.mark.parametrize("recipe", BOTH)
def test_given_its_domain_an_earlier_images_logits_never_change(recipe, train, source, target):
    models = [
        train(recipe, source=each)._classifier.models[0] for each in (source, [source, target])
    ]
    batch = images_of(4)
    first, later = (View(model, batch).logits for model in models)
    torch.testing.assert_close(first, later, atol=1e-6, rtol=0)
    assert not torch.allclose(first, View(models[1], batch.replace(domain=batch.domain + 1)).logits)


def test_routing_is_by_l1():
    centroids = torch.tensor([[0.5, 0.5], [0.8, 0]])
    assert [nearest(torch.zeros(1, 2), centroids, norm).item() for norm in (1, 2)] == [1, 0]
    assert shiftkit.check("s-iprompts").recipe.model.router.distance == "l1"


def test_a_224_image_has_207_tokens_and_their_order_does_not_matter():
    backbone = built("s-iprompts", **{"data.image_size": 224}).parts["backbone"]
    images, tokens, lengths = torch.randn(2, 3, 224, 224), torch.randn(2, 10, 64), []
    backbone.network.blocks[1].norm1.register_forward_hook(lambda *a: lengths.append(a[2].shape[1]))
    backbone.network.blocks[-1].mlp.register_forward_hook(lambda *a: lengths.append(a[2].shape[1]))
    first, second = (
        prompted_pass(backbone.tower, lambda: images, [Prompting({0: each})], {})
        for each in (tokens, tokens.flip(1))
    )
    assert lengths[:2] == [207, 1]  # the last block finishes only the class token
    torch.testing.assert_close(first, second)


def test_parameters_for_each_domain():
    def size(part):
        return sum(each.numel() for each in part.trainable())

    wide = {"vision_cfg": {"width": 768, "layers": 1}, "text_cfg": {"width": 512, "layers": 1}}
    parts = built("s-liprompts", **{"model.backbone.config": wide}).parts
    assert size(parts["image"]) + size(parts["context"]) + size(parts["head"]) == 15_872
    classes = tuple(map(str, range(345)))
    parts = built("s-iprompts", classes, **{"model.backbone.name": "vit_base_patch32_224"}).parts
    assert size(parts["image"]) + size(parts["head"]) == 272_985


def test_centroids_do_not_depend_on_the_prompts(train):
    slow, fast = (train("s-iprompts", set={"stages.domain.train.image": lr}) for lr in (1e-3, 1))
    assert identical(weights(slow, "router"), weights(fast, "router"))
    assert not identical(weights(slow, "image"), weights(fast, "image"))
    assert weights(slow)["0.router.centroids"].shape == (5, 64)


@pytest.mark.parametrize("recipe", [*BOTH, "dualprompt-k-means"])
@pytest.mark.parametrize("router", ["k-means", "keys"])
def test_either_router_serves_each_recipe(recipe, router, train, tmp_path):
    dark = write_domain(tmp_path / "dark", 0, ("bar", "box"))
    light = write_domain(tmp_path / "light", 1, ("dot", "post"), brightness=65)
    changes = {"model.router.use": router, "data.holdout": 0.3}
    summary = train(recipe, source=[dark, light], target=[], set=changes).metrics["continual"]
    assert summary["routing"][0] == [1, None]
    assert summary["final_routing"] > 0.7


def test_a_fitted_key_is_where_its_loss_is_least():
    model, batch = built("s-iprompts", **{"model.router.use": "keys"}), images_of(9)
    with torch.no_grad():
        model.router.fit(rows := Rows(model, Pool(batch)))
    key = model.router.keys.live
    (slope,) = torch.autograd.grad((normalize(rows.query) @ normalize(key).T).mean(), key)
    assert slope.abs().max() < 1e-6


def test_prompts_for_several_domains_need_a_router():
    with pytest.raises(ShiftkitError, match="nothing says which one an image is from"):
        shiftkit.check("s-iprompts", set={"model.router": False, "stages.domain.fit": False})


def test_a_finished_domains_texts_are_encoded_no_more(train, source, target, third, monkeypatch):
    calls = spy(monkeypatch, Clip, "encode_text", lambda _, texts, context: context.requires_grad)
    train("s-liprompts", source=[source, target, third], target=[], set={"precision": "fp32"})
    assert calls.count(True) >= 18
    assert len(calls) <= 18 + 3 + 2 * 2  # each step, each scoring, and once or twice as finished


def test_an_image_passes_again_only_if_its_route_has_changed(train, source, target, monkeypatch):
    prompted = spy(
        monkeypatch,
        Model,
        "encode",
        lambda m, x, prompts, _: len(x) * bool(prompts and not m.parts["image"].training),
    )
    run = train(
        "s-iprompts",
        source=[source, target],
        target=[],
        test=[source, target],
        set={"data.holdout": 0},
    )
    first = next(iter(run.metrics["after"].values()))
    assert sum(prompted) == 42 + 42 + round(42 * (1 - first["routing"])) < 126
    assert first["confidence"] == pytest.approx(
        run.predict(source).probabilities.amax(1).mean().item(), abs=1e-6
    )
