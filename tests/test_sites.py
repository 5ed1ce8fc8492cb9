"""One model for several sites."""

import os
import shutil
from pathlib import Path

import pytest
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.evaluation.site_router import SiteRouter, look
from shiftkit.runs import writing
from support import identical, weights, write_domain

SHORT = {"recipe": "shot-im", "set": {"stages.adapt.epochs": 1}, "progress": False}


@pytest.fixture(scope="module")
def runs(finished, source, target, third, tmp_path_factory):
    """A trained run, then with one site, then with two. The first site's images are gone."""
    root = tmp_path_factory.mktemp("sites")
    short = {"stages.source.epochs": 2}
    trained = shiftkit.run("source-only-digits", source=source, out=root / "trained", set=short)
    images = shutil.copytree(target, root / "images")
    first = shiftkit.adapt(trained.folder, images, site="Plant B", out=root / "b", **SHORT)
    shutil.rmtree(images)
    return trained, first, shiftkit.adapt(first.folder, third, site="c", out=root / "c", **SHORT)


def answers(run, images):
    return run.predict(images, progress=False).probabilities


def test_new_images_get_their_own_sites_model(runs, tmp_path):
    trained, first, second = runs
    moved = shiftkit.load(shutil.copytree(second.folder, "moved"))
    assert list(moved.sites) == ["source", "Plant B", "c"]
    for brightness, own in ((0, trained), (60, first.sites["Plant B"]), (30, second.sites["c"])):
        images = write_domain(tmp_path / str(brightness), seed=9, brightness=brightness, each=3)
        assert torch.equal(answers(moved, images), answers(own, images))
    assert not torch.equal(answers(moved, images), answers(trained, images))
    assert second.metrics["sites"]["c"] == {"routing": 1}


def test_the_same_name_refreshes_a_site_in_place_and_leaves_the_others(runs, target, third):
    shutil.copytree(runs[2].folder, "run")
    run = shiftkit.adapt("run", target, site="plant b", out="run", overwrite=True, **SHORT)
    assert list(run.sites) == list(shiftkit.load("run").sites) == ["source", "c", "Plant B"]
    assert identical(weights(run.sites["c"]), weights(runs[2]))
    assert torch.equal(answers(run, third), answers(runs[2], third))
    before = next(iter(run.metrics["before"].values()))["confidence"]
    assert before == pytest.approx(answers(runs[1], target).max(1).values.mean())


def test_the_default_recipe_refreshes_a_site_from_another_number_of_images(runs, target, shots):
    first = shiftkit.adapt(runs[0].folder, target, site="b")
    again = shiftkit.adapt(first.folder, shots, site="b")
    assert torch.equal(answers(again, target), answers(first, target))


def test_a_model_from_elsewhere_serves_its_source_given_a_few_images(runs, source, target):
    shutil.copytree(runs[0].folder, "foreign")
    Path("foreign/looks.safetensors").unlink()
    assert list(shiftkit.adapt("foreign", target, site="b", **SHORT).sites) == ["b"]
    few = write_domain(Path("few"), seed=8, each=2)
    run = shiftkit.load(shiftkit.adapt("foreign", target, site="b", source=few, **SHORT).folder)
    assert torch.equal(answers(run, source), answers(runs[0], source))


def test_what_would_lose_a_site_is_refused(runs, target):
    for model, changes, error in [
        (runs[2], {}, r"has sites \(Plant B, c\)"),
        (runs[0], {"site": "Source"}, "cannot be called"),
        (runs[0], {"source": target}, "Add --site"),
    ]:
        with pytest.raises(ShiftkitError, match=error):
            shiftkit.adapt(model.folder, target, **changes, **SHORT)


def test_sites_are_exported_with_their_router(runs, source, target, third):
    module, images = runs[2].as_module(), [source, target, third]
    _, batch = runs[2].read(images)
    torch.testing.assert_close(module(batch.images / 255), answers(runs[2], images))


@pytest.mark.slow
def test_onnx_routes_between_sites(runs, source, target, third):
    import onnxruntime

    shiftkit.export(runs[2].folder, format="onnx", out="model.onnx")
    session, images = onnxruntime.InferenceSession("model.onnx"), [source, target, third]
    pixels = (runs[2].read(images)[1].images / 255).contiguous().numpy()
    (found,) = session.run(None, {session.get_inputs()[0].name: pixels})
    torch.testing.assert_close(torch.tensor(found), answers(runs[2], images), atol=1e-4, rtol=0)


def test_the_routers_estimate_is_that_of_leaving_each_image_out():
    random = torch.Generator().manual_seed(0)
    images = [torch.rand(n, 3, 8, 8, generator=random) * top for n, top in ((40, 1), (40, 0.97))]
    router = SiteRouter([look(each) for each in images])
    assert (router(images[0]) == 0).all()
    assert 0.3 < router.accuracies[0] < 0.95


def test_a_run_that_was_adapted_as_no_site_keeps_its_source_and_its_own(
    runs, source, target, third
):
    first = shiftkit.adapt(runs[0].folder, target, out="b", **SHORT)
    run = shiftkit.adapt("b", third, site="c", out="c", **SHORT)
    assert list(run.sites) == ["source", "unnamed", "c"]
    assert torch.equal(answers(run, source), answers(runs[0], source))
    assert torch.equal(answers(run, target), answers(first, target))
    assert shiftkit.load("c/original").digest() == runs[0].digest()


def test_a_users_folder_does_not_become_the_runs(runs, target):
    shutil.copytree(runs[0].folder, "run")
    Path("run/sites").mkdir()
    Path("run/sites/notes.txt").touch()
    with pytest.raises(ShiftkitError, match="run/sites, which is not its own"):
        shiftkit.adapt("run", target, site="b", out="run", overwrite=True, **SHORT)


def test_replacing_a_run_does_not_follow_a_link_into_another(runs, target):
    shutil.copytree(runs[0].folder, "run")
    other = shutil.copytree(runs[1].folder / "original", Path("other").resolve())
    Path("run/linked").symlink_to(other)
    shiftkit.adapt("run", target, out="run", overwrite=True, **SHORT)
    assert shiftkit.load(other).digest() == runs[0].digest()


def test_a_crash_at_any_point_of_replacing_a_run_by_itself_is_resumed(runs, third, monkeypatch):
    def in_place(out, **changes):
        return shiftkit.adapt(out, third, site="c", out=out, **changes, **SHORT)

    def noting(act):
        def act_and_note(*arguments, **options):
            act(*arguments, **options)
            if Path("run/.next").exists():
                crashes.append(shutil.copytree("run", f"crash-{len(crashes)}"))

        return act_and_note

    def watched(*folders):
        with monkeypatch.context() as patch:
            for name in ("unlink", "link"):
                patch.setattr(os, name, noting(getattr(os, name)))
            take_the_place(*folders)

    crashes, take_the_place = [], writing._take_the_place
    shutil.copytree(runs[1].folder, "run")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "_take_the_place", watched)
        digest = in_place("run", overwrite=True).digest()
    assert len(crashes) > 40
    for crash in crashes[::7]:
        assert in_place(crash, resume=True).digest() == digest
        assert shiftkit.load(f"{crash}/original").digest() == runs[0].digest()


def test_a_site_of_few_images_is_not_crowded_out_by_a_large_one():
    random = torch.Generator().manual_seed(0)

    def site(count, top):
        tints = top * (0.5 + 0.5 * torch.rand(count, 3, 1, 1, generator=random))
        return tints * torch.rand(count, 3, 8, 8, generator=random)

    router = SiteRouter([look(site(8, 0.6)), look(site(400, 1))])
    assert (router(site(200, 0.6)) == 0).double().mean() > 0.9
    assert (router(site(200, 1)) == 1).double().mean() > 0.9
