"""Prompts on timm's and open_clip's own layers, against those libraries' outputs."""

import open_clip
import pytest
import timm
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.parts import Prompting
from shiftkit_basics.transformer import attend, prompted_pass
from shiftkit_clip import ClipSpec, models
from shiftkit_timm import vit
from support import built

SMALL = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 3, "num_heads": 2}
FORMS = {
    "plain": {},
    "dinov2": {"reg_tokens": 4, "no_embed_class": True, "init_values": 0.5},
    "clip": {"pre_norm": True},
    "qk-norm": {"qk_norm": True, "scale_attn_norm": True},
    "averaged": {"global_pool": "avg"},
    "attention-pooled": {"global_pool": "map", "class_token": False},
}
TEXTS = ["cat.", "a large brown dog.", "Ünïcode, 3"]


def small_vit(**options):
    torch.manual_seed(0)
    network = timm.models.VisionTransformer(**SMALL, num_classes=0, **options).eval()
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return network


def ours(network, images, *prompts):
    assert vit.is_plain(network)
    return prompted_pass(vit.as_tower(network), lambda: images, prompts, {})


@pytest.fixture(scope="module")
def clip():
    return built("s-liprompts").parts["backbone"]


@pytest.mark.parametrize("form", FORMS)
def test_no_prompt_or_an_empty_one_is_timms_output_and_a_zero_one_is_not(form):
    network, images = small_vit(**FORMS[form]), torch.randn(3, 3, 32, 32)
    empty, zero = torch.zeros(3, 0, 24), torch.zeros(3, 5, 24)
    torch.testing.assert_close(ours(network, images), network(images))
    nothing = Prompting({0: empty, 1: empty}, {1: (empty, empty)})
    torch.testing.assert_close(ours(network, images, nothing), network(images))
    changed = ours(network, images, Prompting(prefixes={1: (zero, zero)}))
    assert (changed - network(images)).abs().max() > 1e-2


@pytest.mark.parametrize("read_out", [False, True])
def test_tokens_equal_timms_blocks_on_a_longer_sequence(read_out):
    network = small_vit(pre_norm=True)
    images, tokens = torch.randn(3, 3, 32, 32), torch.randn(3, 4, 24)
    rows = network._pos_embed(network.patch_embed(images))
    rows = torch.cat([rows[:, :1], tokens, rows[:, 1:]], 1)
    rows = network.norm(network.blocks(network.norm_pre(rows)))
    expected = rows[:, 1:5].mean(1) if read_out else rows[:, 0]
    torch.testing.assert_close(
        ours(network, images, Prompting({0: tokens}, read_out=read_out)), expected
    )


def test_a_prefix_made_by_the_blocks_own_projection_acts_as_those_tokens_would():
    network, images, tokens = small_vit(), torch.randn(3, 3, 32, 32), torch.randn(3, 4, 24)
    first = network.blocks[0]
    _, keys, values = first.attn.qkv(first.norm1(tokens)).chunk(3, 2)
    rows = torch.cat([network._pos_embed(network.patch_embed(images)), tokens], 1)
    expected = network.norm(network.blocks[1:](first(rows)[:, :-4]))[:, 0]
    prompt = Prompting(prefixes={0: (keys, values)})
    torch.testing.assert_close(ours(network, images, prompt), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_prefix_takes_its_share_of_attention(dtype):
    zero = torch.zeros(1, 1, 1, 1, dtype=dtype)
    assert attend(zero, zero, zero + 2, [(zero, zero)]).item() == 1


def test_attention_in_bf16_follows_the_fused_kernel():
    queries, keys, values = torch.randn(3, 2, 2, 6, 16)
    mask = torch.ones(6, 6, dtype=torch.bool).tril()
    low = attend(queries.bfloat16(), keys.bfloat16(), values.bfloat16(), mask=mask)
    torch.testing.assert_close(
        low.float(), attend(queries, keys, values, mask=mask), atol=0.05, rtol=0
    )


def test_clip_without_prompts_is_open_clips(clip):
    images = torch.rand(3, 3, 32, 32)
    expected = clip.network.encode_image(clip.normalised(images))
    assert torch.equal(clip(images), expected)
    torch.testing.assert_close(clip.prompted(images, [], {}), expected)
    expected = clip.network.encode_text(open_clip.tokenize(TEXTS))
    torch.testing.assert_close(clip.encode_text(TEXTS), expected)


@pytest.mark.parametrize("copies", [1, len(TEXTS)])
def test_a_context_of_real_words_gives_that_sentence(clip, copies):
    words = clip.network.token_embedding(open_clip.tokenize(["a photo of"])[:, 1:4])
    expected = clip.network.encode_text(open_clip.tokenize([f"a photo of {t}" for t in TEXTS]))
    torch.testing.assert_close(clip.encode_text(TEXTS, words.expand(copies, -1, -1)), expected)


def test_a_text_that_does_not_fit_is_refused_rather_than_cut(clip):
    with pytest.raises(ShiftkitError, match=r"'a large brown dog.' takes 78 tokens"):
        clip.encode_text(["cat.", "a large brown dog."], torch.zeros(1, 71, 8))


@pytest.mark.parametrize(
    "name", ["timm/vit_base_patch16_clip_224.openai", "ViT-B-16", "ViT-B-16-quickgelu.openai"]
)
def test_openais_weights_get_quickgelu_under_any_name(name):
    found = models.find(ClipSpec(name=name))
    assert found.config["quick_gelu"]
    assert found.weights["hf_hub"] == "timm/vit_base_patch16_clip_224.openai/"


@pytest.mark.parametrize(
    ("recipe", "backbone", "error"),
    [
        ("dualprompt", "resnet18", "takes prefixes, and 'resnet18' does not"),
        ("dualprompt", "eva02_tiny_patch14_224", "'eva02_tiny_patch14_224' does not"),
        ("l2p", "deit_tiny_distilled_patch16_224", "'deit_tiny_distilled_patch16_224' does not"),
        ("s-iprompts", "lenet", "takes tokens, and 'lenet' does not"),
        ("s-liprompts", "RN50", "takes tokens, and 'RN50' does not"),
        ("dapl", "timm:resnet18", "needs model.backbone to be 'clip'"),
        ("dapl", "ViT-B-16-SigLIP", "'ViT-B-16-SigLIP' does not have CLIP's own text tower"),
        ("dapl", "ViT-B-16.opnai", "Did you mean 'openai'"),
    ],
)
def test_an_architecture_is_refused_by_name(recipe, backbone, error, source, target):
    with pytest.raises(ShiftkitError, match=error):
        shiftkit.run(recipe, source=source, target=target, backbone=backbone)


def test_dinov2_with_registers_takes_prompts():
    spec = shiftkit.check("dualprompt", backbone="vit_small_patch14_reg4_dinov2").recipe.model
    assert spec.backbone.load_class().takes(spec.backbone) == {"tokens", "prefixes"}


@pytest.mark.slow
def test_timms_real_weights():
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    real = {"model.backbone": {"name": name, "pretrained": True}, "data.image_size": 224}
    backbone = built("dualprompt", **real).parts["backbone"]
    stock = timm.create_model(name, pretrained=True, num_classes=0).eval()
    images = torch.rand(2, 3, 224, 224)
    expected = stock(2 * images - 1)
    torch.testing.assert_close(backbone.prompted(images, [], {}), expected, atol=1e-4, rtol=0)
    assert backbone.pretrained.on_hub


@pytest.mark.slow
def test_open_clips_real_weights():
    real = {"model.backbone": {"name": "ViT-B-32.openai"}, "data.image_size": 224}
    backbone = built("s-liprompts", **real).parts["backbone"]
    stock = open_clip.create_model("ViT-B-32-quickgelu", "openai").eval()
    images, close = torch.rand(2, 3, 224, 224), {"atol": 1e-4, "rtol": 0}
    expected = stock.encode_image(backbone.normalised(images))
    torch.testing.assert_close(backbone.prompted(images, [], {}), expected, **close)
    expected = stock.encode_text(open_clip.tokenize(TEXTS))
    torch.testing.assert_close(backbone.encode_text(TEXTS), expected, **close)
    assert backbone.text_scale().item() == pytest.approx(100, abs=0.01)
