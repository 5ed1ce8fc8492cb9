"""`shiftkit generate`, beside diffusers' own pipeline."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, StableDiffusionAdapterPipeline, T2IAdapter
from PIL import Image

import shiftkit
from shiftkit import ShiftkitError
from shiftkit_t2i.conditions import canny
from shiftkit_t2i.pictures import as_pictures
from support import identical
from tiny_diffusion import WIDTHS, tiny_pipeline

pytestmark = pytest.mark.filterwarnings("ignore:The decode_latents method")


@pytest.fixture(scope="module")
def trained(source, tmp_path_factory):
    changes = {"parts.denoiser": {"weights": tiny_pipeline(), "steps": 5}}
    changes["stages.adapter"] = {"steps": 2, "train": {"adapter": 0.01}}
    out = tmp_path_factory.mktemp("t2i") / "run"
    return shiftkit.run("t2i-adapter", source=source, image_size=16, set=changes, out=out).folder


@pytest.fixture(scope="module")
def small(source, target, tmp_path_factory):
    changes = {"stages.denoiser.steps": 2, "stages.adapter.steps": 2, "parts.denoiser.steps": 2}
    out = tmp_path_factory.mktemp("t2i") / "run"
    return shiftkit.run("t2i-adapter-demo", source=[source, target], set=changes, out=out).folder


def write_images(folder, names=("a.png", "b.png"), seed=0):
    random = np.random.default_rng(seed)
    for path in (Path(folder, name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (16, 16, 3), dtype=np.uint8)).save(path)
    return folder


def publish(folder, safetensors=True, **config):
    torch.manual_seed(1)
    network = T2IAdapter(**{"channels": WIDTHS, "downscale_factor": 2} | config)
    network.save_pretrained(folder, safe_serialization=safetensors)
    return network


def edges(path):
    image = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1)[None] / 255
    return as_pictures(canny(image, 100, 200))[0]


def by_diffusers(adapter, prompt, image, seed=0, **options):
    pipeline = StableDiffusionAdapterPipeline.from_pretrained(tiny_pipeline(), adapter=adapter)
    pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, clip_sample=False)
    generator = torch.Generator().manual_seed(seed)
    return pipeline(prompt, image, num_inference_steps=5, generator=generator, **options).images[0]


def same(path, image):
    """But for a rare value that rounds the other way."""
    difference = np.abs(np.asarray(Image.open(path), dtype=int) - np.asarray(image))
    return difference.max() <= 1 and difference.mean() < 0.02


@pytest.mark.parametrize("guidance", [1, 7.5])
def test_our_images_are_those_of_diffusers_pipeline(guidance, trained, cli):
    options = ["--prompt", "a cat", "--negative-prompt", "fog", "--guidance", guidance, "--seed", 7]
    code, _, said = cli(
        "generate", trained, "--condition", write_images("in"), "--out", "out", *options
    )
    assert (code, said.splitlines()[-1]) == (0, "Wrote 2 images in out")
    adapter = T2IAdapter.from_pretrained(trained / "exported" / "adapter")
    options = {"guidance_scale": guidance, "negative_prompt": "fog"}
    assert same("out/a.png", by_diffusers(adapter, "a cat", edges("in/a.png"), 7, **options))
    assert same("out/b.png", by_diffusers(adapter, "a cat", edges("in/b.png"), 8, **options))
    assert not same("out/a.png", by_diffusers(adapter, "a cat", edges("in/b.png"), 7, **options))
    assert not same("out/a.png", by_diffusers(adapter, "a dog", edges("in/a.png"), 7, **options))


@pytest.mark.parametrize("safetensors", [True, False])
def test_a_published_adapter_is_summed_with_ours_as_diffusers_does(safetensors, trained):
    both = [T2IAdapter.from_pretrained(trained / "exported/adapter"), publish("depth", safetensors)]
    conditions = [write_images("in"), write_images("maps", ["0.png", "a.bmp", "b.png"], seed=1)]
    shiftkit.generate(trained, conditions, out="out", adapters="depth", weights=[0.8, 0.5])
    images = [edges("in/a.png"), Image.open("maps/a.bmp")]
    assert same("out/a.png", by_diffusers(both, "", images, adapter_conditioning_scale=[0.8, 0.5]))


@pytest.mark.parametrize(
    ("recipe", "config"),
    [
        ("t2i-adapter", {}),
        ("t2i-adapter-demo", {"adapter_type": "light_adapter", "channels": [16]}),
    ],
)
def test_a_recipe_starts_from_a_published_adapter(recipe, config, train):
    published = publish("published", **config)
    run = train(recipe, set={"parts.adapter.weights": "published", "stages.adapter.steps": 0})
    assert identical(published.state_dict(), run.parts["adapter"].network.state_dict())


def test_ready_maps_and_captions_give_what_images_and_a_prompt_do(trained):
    write_images("in", ["a.png"])
    (first,) = shiftkit.generate(trained, "in", out="first", prompt="a cat")
    edges("in/a.png").save("in/a.png")
    Path("in/metadata.jsonl").write_text(json.dumps({"file_name": "a.png", "text": "a cat"}))
    (second,) = shiftkit.generate(trained, "in", out="second", maps=True)
    assert first.read_bytes() == second.read_bytes()


def test_an_adapter_of_supplied_maps_never_gets_the_photos_in_their_place(trained, train):
    write_images("set", ["a.png", "b.png"]), write_images("maps", seed=1)
    lines = [{"file_name": name, "depth": f"../maps/{name}"} for name in ("a.png", "b.png")]
    Path("set/metadata.jsonl").write_text("\n".join(map(json.dumps, lines)))
    supplied = {"parts.condition.use": "supplied-map", "data.maps": "depth"}
    depth = train("t2i-adapter", source="set", set=supplied).folder
    write_images("photos")

    def first(run, condition, **options):
        return shiftkit.generate(run, condition, out="out", overwrite=True, **options)[0]

    apart = first(trained, ["photos", "maps"], adapters=depth).read_bytes()
    assert first(trained, "set", adapters=depth).read_bytes() == apart
    assert first(trained, ["set", "set"], adapters=depth).read_bytes() == apart
    with pytest.raises(ShiftkitError, match="takes ready maps"):
        first(trained, "photos", adapters=depth)

    prompted = first(depth, "maps/a.png", prompt="a cat").read_bytes()
    Path("maps/metadata.csv").write_text("file_name,text\na.png,a cat\n")
    assert first(depth, "maps", maps=True).read_bytes() == prompted


def test_an_image_with_two_captions_gives_two(trained):
    write_images("in", ["a.jpg"])
    Path("in/metadata.csv").write_text("file_name,text\na.jpg,a cat\na.jpg,a dog\n")
    cat, dog = shiftkit.generate(trained, "in", out="out")
    assert (cat.name, dog.name) == ("a.png", "a.2.png")
    assert not same(cat, Image.open(dog))


def test_two_halves_of_an_adapter_are_the_adapter(small):
    whole = shiftkit.generate(small, write_images("in"), out="whole")
    halves = shiftkit.generate(small, "in", out="halves", adapters=small, weights=[0.3, 0.7])
    other = shiftkit.generate(small, "in", out="other", domain=0)
    assert same(whole[0], Image.open(halves[0]))
    assert not same(whole[0], Image.open(other[0]))


def test_images_are_named_after_their_conditions_and_replace_nothing_unasked(small):
    write_images("in", ["cat/1.jpg", "dog/1.png", "dog/v1.2.png", "dog/x.jpg", "dog/x.png"])
    names = ["cat/1.png", "dog/1.png", "dog/v1.2.png", "dog/x.jpg.png", "dog/x.png.png"]
    assert shiftkit.generate(small, "in", out="out") == [Path("out", name) for name in names]
    first = Path("out/cat/1.png").read_bytes()
    with pytest.raises(ShiftkitError, match="--overwrite"):
        shiftkit.generate(small, "in", out="out", seed=1)
    assert Path("out/cat/1.png").read_bytes() == first
    shiftkit.generate(small, "in", out="out", seed=1, overwrite=True)
    assert Path("out/cat/1.png").read_bytes() != first
    for condition, out in (("in", "in/new"), ("in/dog/1.png", "in/dog")):
        with pytest.raises(ShiftkitError, match="Choose another --out"):
            shiftkit.generate(small, condition, out=out, overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 1]}, "1 adapters, and the weights"),
        ({"until": 25}, "from 0 to 1"),
        ({"seed": 2**64}, "--seed is a number"),
        ({"run": "fitting"}, "not a run"),
        ({"steps": 0}, "steps: should be greater"),
        ({"prompt": "a cat"}, "reads no text"),
        ({"guidance": 3}, "has no --guidance"),
        ({"domain": 2}, "has learnt 0, 1"),
        ({"adapters": "narrow"}, "made for another denoiser"),
        ({"adapters": "fitting"}, "takes ready maps"),
        ({"adapters": "fitting", "condition": ["in", "few"]}, "nothing named b"),
        ({"condition": ["in", "in"]}, "1 adapters and 2 conditions"),
        ({"condition": "nowhere"}, "no folder or file"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(options, message, small):
    publish("narrow"), publish("fitting", channels=(32, 64)), write_images("few", ["a.png"])
    with pytest.raises(ShiftkitError, match=message):
        shiftkit.generate(**{"run": small, "condition": write_images("in"), "out": "out"} | options)
    assert not Path("out").exists()


def test_a_run_is_refused_without_an_adapter_or_with_another_unet(finished, train):
    with pytest.raises(ShiftkitError, match="has no adapter"):
        shiftkit.generate(finished.folder, write_images("in"), out="out")
    shutil.copytree(tiny_pipeline(), "pipeline")
    run = train("t2i-adapter", set={"parts.denoiser.weights": "pipeline"})
    unet = Path("pipeline/unet/diffusion_pytorch_model.safetensors")
    Path("changed").write_bytes(unet.read_bytes()[:-4] + bytes(3) + b"\1")
    Path("changed").replace(unet)
    with pytest.raises(ShiftkitError, match="those found now differ"):
        shiftkit.generate(run.folder, "in", out="out")
