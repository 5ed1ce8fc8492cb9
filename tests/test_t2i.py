"""T2I-Adapter's mathematics, its parts and its recipes."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel
from huggingface_hub.utils import filter_repo_objects
from PIL import Image

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.parts import Batch
from shiftkit_t2i.adapter import Adapter, Steering, features_of, new_network
from shiftkit_t2i.cache import RowCache
from shiftkit_t2i.conditions import canny, palette, sketch
from shiftkit_t2i.diffusion import Denoiser, steered_steps, timesteps
from shiftkit_t2i.rendered import fidelity
from shiftkit_t2i.stable_diffusion import StableDiffusion
from support import events, identical, spy, weights
from tiny_diffusion import tiny_pipeline


def rows(count=3):
    images = torch.rand(count, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    images = images.repeat_interleave(4, 2).repeat_interleave(4, 3)
    return Batch(torch.arange(count), torch.zeros(count, dtype=torch.long), images)


@pytest.fixture(params=["t2i-adapter", "t2i-adapter-demo"])
def adapter(request, train):
    return train(request.param, set={"parts.denoiser.steps": 10}).parts["adapter"]


def test_cubic_timesteps_are_the_papers():
    u = torch.tensor([0, 0.5, 0.9, 1e-3])
    assert timesteps(u, 1000, cubic=True).tolist() == pytest.approx([999, 875, 271, 999], abs=1)
    assert timesteps(u, 1000, cubic=True).max() == 999


def test_cubic_timesteps_favour_noise():
    u = (torch.arange(100_000) + 0.5) / 100_000
    cubic, uniform = (timesteps(u, 1000, each).double() for each in (True, False))
    assert (cubic >= 500).double().mean() == pytest.approx(0.794, abs=1e-3)
    assert cubic.mean() == pytest.approx(749.5, abs=0.05)
    assert uniform.mean() == pytest.approx(499.5, abs=0.05)


def test_weights_add_up_and_zero_leaves_the_denoiser_alone(adapter):
    denoiser, maps = adapter.denoiser(), adapter.maps(rows())
    noise, context = denoiser.noise(3), denoiser.context(rows())

    def sampled(*shares, until=1):
        features = features_of([Steering(adapter.network, maps, w) for w in shares], denoiser)
        return denoiser.sample(noise, context, features, until)

    base, steered = denoiser.sample(noise, context), sampled(1)
    assert (steered - base).abs().max() > 0.01
    assert torch.equal(sampled(0), base)
    assert torch.equal(sampled(1, until=0), base)
    torch.testing.assert_close(sampled(0.3, 0.7), steered, atol=1e-3, rtol=0)
    assert (sampled(1, 1) - steered).abs().max() > 0.01


@pytest.mark.parametrize(("channels", "count"), [(3, 77_369_280), (1, 77_000_640)])
def test_the_full_adapter_has_the_published_size(channels, count):
    with torch.device("meta"):
        network = new_network(channels, (320, 640, 1280, 1280), blocks=2, downscale=8)
        levels = network(torch.zeros(1, channels, 512, 512))
    assert sum(each.numel() for each in network.parameters()) == count
    assert [each.shape[1:3] for each in levels] == [(320, 64), (640, 32), (1280, 16), (1280, 8)]


def test_training_changes_the_adapter_and_nothing_of_the_pipeline(train):
    untrained = weights(train("t2i-adapter", set={"stages.adapter.steps": 0}), "adapter")
    run = train("t2i-adapter", set={"stages.adapter.steps": 1, "stages.adapter.optimizer": False})
    trained = weights(run, "adapter")
    assert trained.keys() == untrained.keys() == weights(run).keys()  # the pipeline is not stored
    assert not any(torch.equal(trained[key], untrained[key]) for key in trained)
    original = UNet2DConditionModel.from_pretrained(tiny_pipeline(), subfolder="unet")
    assert identical(original.state_dict(), run.parts["denoiser"].unet.state_dict())


def test_the_adapters_stage_leaves_a_small_denoiser_as_it_was(train):
    alone = train("t2i-adapter-demo", set={"stages.adapter.steps": 0})
    assert identical(weights(alone, "denoiser"), weights(train("t2i-adapter-demo"), "denoiser"))


def test_only_the_early_steps_are_steered_by_one_call(train, source, monkeypatch):
    run = train("t2i-adapter")
    steered = spy(monkeypatch, Denoiser, "predict", lambda *given: bool(given[-1]))
    calls = spy(monkeypatch, type(run.parts["adapter"].network), "forward", lambda _, x: x.any())
    shiftkit.generate(run.folder, source / "bar/bar0.png", out="out", steps=10, until=0.25)
    assert steered == [True] * 3 + [False] * 7
    assert sum(calls) == 1
    assert steered_steps(0.14, 50) == 7


@pytest.mark.parametrize("predicts", ["epsilon", "v_prediction"])
def test_the_loss_is_the_papers(predicts, train):
    folder = tiny_pipeline(predicts)
    adapter = train("t2i-adapter", set={"parts.denoiser.weights": folder}).parts["adapter"]
    denoiser, batch = adapter.denoiser(), rows()
    torch.manual_seed(0)
    ours = denoiser.error(batch, denoiser.context(batch, "a cat"), adapter.features(batch), True)

    pipeline = StableDiffusionPipeline.from_pretrained(folder)
    torch.manual_seed(0)
    posterior = pipeline.vae.encode(2 * batch.images - 1).latent_dist
    clean = 0.18215 * (posterior.mean + posterior.std * torch.randn(3, 4, 8, 8))
    t, noise = ((1 - torch.rand(3) ** 3) * 1000).long(), torch.randn(3, 4, 8, 8)
    kept = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2).cumprod(0)[t].view(3, 1, 1, 1)
    predicted = pipeline.unet(
        kept.sqrt() * clean + (1 - kept).sqrt() * noise,
        t,
        pipeline.encode_prompt(["a cat"] * 3, "cpu", 1, False)[0],
        down_intrablock_additional_residuals=adapter.network(adapter.maps(batch)),
    ).sample
    wanted = noise if predicts == "epsilon" else kept.sqrt() * noise - (1 - kept).sqrt() * clean
    torch.testing.assert_close(ours, (wanted - predicted).square().mean())


def test_each_image_and_caption_is_encoded_once_and_the_result_is_the_same(train, monkeypatch):
    images = spy(monkeypatch, AutoencoderKL, "encode", lambda _, pixels: len(pixels))
    texts = spy(monkeypatch, StableDiffusion, "_embed", lambda _, text: text)
    cached = train("t2i-adapter", set={"parts.denoiser.prompt": "{}, at night"})
    assert sum(images) == 42
    captions = [f"a photo of a {name}, at night" for name in ("bar", "box", "post")]
    assert sorted(texts) == ["", *captions]
    changes = {"parts.denoiser.prompt": "{}, at night", "parts.denoiser.cache_gb": 0}
    assert identical(weights(train("t2i-adapter", set=changes)), weights(cached))
    assert sum(images) == 42 + 6 * 16
    assert not any(each.requires_grad for each in cached.parts["denoiser"].parameters())


def test_the_cache_is_not_fooled_by_augmentation_and_does_not_grow_with_it():
    cache, batch = RowCache(1), rows()
    for images in (batch.images, batch.images.flip(3), batch.images):
        assert torch.equal(cache.of_images(batch.index, images, lambda new: 2 * new), 2 * images)
    assert len(cache.entries) == 3


def test_canny_draws_thin_lines_and_follows_weak_ones_from_strong_ones():
    image = torch.zeros(1, 3, 20, 20)
    image[:, 1, :, 4:] = torch.linspace(60, 30, 20)[:, None] / 255  # a gradient of 240 to 120
    image[:, 0, :, 12:] = 30 / 255  # 120 throughout, which starts no edge
    assert canny(image, 100, 200).sum(3).eq(1).all()
    assert canny(image, 100, 200)[..., 3:5].sum() == 20
    assert canny(image, 100, 110)[..., 11:13].sum() == 20
    assert canny(image, 200, 200).sum() < 10


@pytest.mark.parametrize("side", [16, 512])
def test_a_sketch_is_white_on_black_whichever_side_is_darker(side):
    image = torch.zeros(1, 1, side, side)
    image[..., side // 2 :] = 0.3
    lines = sketch(image, 0.25)
    assert lines[..., side // 2 - 1 : side // 2 + 1].all()
    assert lines.mean() <= 1 / 8
    assert torch.equal(lines, sketch(1 - image, 0.25))
    assert not sketch(image, 0.35).any()


def test_a_palette_is_pillows():
    pixels = np.random.default_rng(0).integers(50, 200, (64, 128, 3), dtype=np.uint8)
    few = Image.fromarray(pixels).resize((8, 4), Image.Resampling.BICUBIC)
    wanted = np.asarray(few.resize((128, 64), Image.Resampling.NEAREST))
    ours = palette(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, cells=4)
    assert np.abs(255 * ours[0].permute(1, 2, 0).numpy() - wanted).max() < 1.5


def test_supplied_maps_reach_the_adapter_in_training_and_generation(train, source, monkeypatch):
    Path("set").mkdir()
    with open("set/metadata.jsonl", "w") as file:
        for n in range(4):
            shutil.copy(source / f"bar/bar{n}.png", f"set/{n}.png")
            Image.new("L", (30, 30), 51).save(f"set/depth{n}.png")
            print(json.dumps({"file_name": f"{n}.png", "depth": f"depth{n}.png"}), file=file)
    supplied = {"parts.condition": {"use": "supplied-map", "grey": True}}
    with pytest.raises(ShiftkitError, match=r"--set data\.maps="):
        train("t2i-adapter", source="set", set=supplied)
    network = type(new_network(1, [1], 1, 1))
    seen = spy(monkeypatch, network, "forward", lambda _, maps: round(maps.mean().item(), 3))
    run = train("t2i-adapter", source="set", set=supplied | {"data.maps": "depth"})
    assert len(shiftkit.generate(run.folder, "set", out="from-metadata")) == 4
    shiftkit.generate(run.folder, "set/depth0.png", out="from-map")
    assert set(seen) - {0} == {0.2}


def test_the_sampler_draws_each_image_once_in_the_targets_look(train, monkeypatch):
    drawn = spy(monkeypatch, Adapter, "forward", lambda _, view: view.batch)
    looks = spy(monkeypatch, Denoiser, "sample", lambda part, noise, context, *_: context)
    run = train("t2i-sampler", set={"parts.rendered.size": 50})
    (given,), kept = drawn, run.parts["rendered"].contents()
    assert given.domain.eq(0).all()
    assert len(given.index.unique()) == 42 - 4  # but for those held out
    assert torch.equal(kept.labels.target, given.labels.target)
    assert kept.images.shape == given.images.shape == (50, 1, 28, 28)
    assert kept.domain.eq(1).all()
    assert all(each.eq(run.parts["denoiser"].tokens[1]).all() for each in looks)
    assert events(run, "train")[-1]["stage"] == "adapt"


def test_stable_diffusion_renders_for_a_classifier_which_predicts_without_it(train, target):
    folder = shutil.copytree(tiny_pipeline(), "pipeline")
    changes = {"stages.denoiser": False, "streams.both": False}
    changes["parts.denoiser"] = {
        "use": "stable-diffusion",
        "weights": folder,
        "size": 16,
        "steps": 2,
    }
    run = train("t2i-sampler", set=changes)
    assert run.parts["rendered"].contents().images.shape[1:] == (1, 28, 28)
    shutil.rmtree(folder)
    assert len(shiftkit.predict(run.folder, target)) == 42


def test_fidelity_is_not_raised_by_what_all_maps_share():
    maps = (torch.rand(200, 1, 8, 8, generator=torch.Generator().manual_seed(0)) < 0.3).float()
    maps[..., :4] = 1
    assert fidelity(maps, maps) == pytest.approx(1, abs=1e-4)
    assert fidelity(maps, maps.roll(1, 0)).abs() < 0.05
    assert fidelity(maps, 0 * maps) == 0


def test_images_that_ignore_their_conditions_are_not_trained_on(train, capsys):
    run = train("t2i-sampler", set={"parts.rendered.least_fidelity": False})
    assert run.parts["rendered"].contents() is None
    assert "none is used" in capsys.readouterr().err


def test_a_stream_can_go_through_the_adapter(train, monkeypatch):
    drawn = spy(monkeypatch, Adapter, "forward", lambda _, view: len(view))
    changes = {"parts.rendered": False, "stages.adapt.fit": False}
    changes["streams.rendered"] = {"from": "source", "through": "adapter"}
    train("t2i-sampler", set=changes)
    assert drawn == [16] * 4


@pytest.mark.parametrize("stream", [{"draw": "rendered"}, {"from": "source", "through": "adapter"}])
def test_a_foreign_recipe_takes_the_sampler_once_its_stages_come_first(stream, train, monkeypatch):
    ours, theirs = (shiftkit.check(name).recipe.to_tables() for name in ("t2i-sampler", "dann"))
    kept = ("denoiser", "condition", "adapter", *(["rendered"] if "draw" in stream else []))
    theirs["parts"] |= {name: ours["parts"][name] for name in kept}
    theirs["streams"] |= {"both": ours["streams"]["both"], "drawn": stream}
    adapt = theirs["stages"]["adapt"]
    adapt["losses"]["drawn"] = {"use": "cross-entropy", "on": "drawn"}
    adapt["fit"] = ours["stages"]["adapt"]["fit"] if "draw" in stream else {}
    generator = {name: ours["stages"][name] for name in ("denoiser", "adapter")}

    Path("mix.toml").write_text(tomli_w.dumps(theirs | {"stages": {"adapt": adapt} | generator}))
    with pytest.raises(ShiftkitError, match=r"before stages\.denoiser has trained it"):
        shiftkit.check("mix.toml")
    Path("mix.toml").write_text(tomli_w.dumps(theirs | {"stages": generator | {"adapt": adapt}}))
    drawn = spy(monkeypatch, Adapter, "forward", lambda _, view: view.batch.domain)
    train("mix.toml")
    assert torch.cat(drawn).eq(0).all()


def test_the_readmes_recipe_is_valid():
    readme = Path(shiftkit.recipes()["t2i-adapter"].parents[1], "README.md").read_text("utf-8")
    Path("fog.toml").write_text(re.search(r"```toml\n(.*?)```", readme, re.DOTALL)[1])
    assert list(shiftkit.check("fog.toml").recipe.stages) == ["source", "adapter", "adapt"]


def test_the_files_fetched_from_the_hub_are_enough(train, monkeypatch):
    def download(name, allow_patterns):
        whole = Path(tiny_pipeline())
        files = [path.relative_to(whole).as_posix() for path in whole.rglob("*.*")]
        for file in filter_repo_objects(files, allow_patterns=allow_patterns):
            Path("cache", file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(whole / file, Path("cache", file))
        return "cache"

    monkeypatch.setattr("shiftkit_t2i.published.snapshot_download", download)
    run = train("t2i-adapter", set={"parts.denoiser.weights": "owner/model"})
    assert identical(weights(run), weights(train("t2i-adapter")))
    assert shiftkit.load(run.folder).parts["denoiser"].pretrained.name == "owner/model"


def test_a_hidden_label_cannot_be_rendered():
    with pytest.raises(ShiftkitError, match="needs labels, and 'target' shows none"):
        shiftkit.check("t2i-sampler", set=["stages.adapt.fit.rendered.on=target"])


def test_the_report_shows_condition_output_and_control(train):
    run = train("t2i-adapter-demo")
    (picture,) = (run.folder / "pictures").glob("*.png")
    assert Image.open(picture).height > 4 * 64
    assert picture.stem in (run.folder / "report.html").read_text()


def test_a_picture_that_fails_does_not_cost_the_run(train, monkeypatch, capsys):
    monkeypatch.setattr(Adapter, "pictures", lambda part: 1 / 0)
    assert shiftkit.load(train("t2i-adapter-demo").folder).parts["adapter"]
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_run_without_a_classifier_learns_and_does_not_predict(train, target):
    run = train("t2i-adapter-demo", set={"stages.denoiser.steps": 24})
    losses = [each["losses"]["denoise"] for each in events(run, "train")]
    assert losses[7] < 0.9 * losses[0]
    with pytest.raises(ShiftkitError, match="trained no classifier"):
        shiftkit.predict(run.folder, target)


def test_without_the_extra_it_says_what_to_install(train, source, monkeypatch):
    run = train("t2i-adapter-demo")
    for name in [name for name in sys.modules if name.startswith("shiftkit_t2i.")]:
        if name.split(".")[1] not in ("specs", "verb", "command"):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    shiftkit.check("t2i-adapter")
    with pytest.raises(ShiftkitError, match=r'pip install "shiftkit\[t2i\]"'):
        train("t2i-adapter-demo")
    with pytest.raises(ShiftkitError, match=r'pip install "shiftkit\[t2i\]"'):
        shiftkit.generate(run.folder, source, out="out")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parts.denoiser.weights": "./nowhere/sd"}, "neither a folder nor a hub id"),
        ({"parts.denoiser.weights": "."}, "cannot be read as a Stable Diffusion pipeline"),
        ({"data.image_size": 15}, "multiples of 2"),
    ],
)
def test_what_cannot_work_is_refused(changes, message, train):
    with pytest.raises(ShiftkitError, match=message):
        train("t2i-adapter", set=changes)
