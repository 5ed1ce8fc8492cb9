"""DualPrompt's parts, and the work that a run of it must not repeat."""

import math

import pytest
import torch
from timm.layers import PatchEmbed

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine import rows
from shiftkit.engine.model import Model
from shiftkit.parts import Batch, Episode, Labels, View
from shiftkit_dualprompt.keys import Keys, voted
from support import built, events, gradients_by_loss, images_of, spy, weights

UNAUGMENTED = {"parts.crop": False, "parts.flip": False, "streams.source": False}


def test_the_first_loss_has_ten_classes_and_a_cosine():
    model = built("dualprompt", classes=tuple("abcdefghijklmno"))
    model.begin_episode(Episode(0, "source", {"source": (0,)}, classes=tuple(range(5, 15))))
    view = View(model, images_of(1).replace(labels=Labels.certain(torch.tensor([7]))))
    model.router.keys.live.data[0] = view.query[0]
    loss = model.parts["task/classify"](view) + model.parts["task/match"](view)
    assert loss.item() == pytest.approx(math.log(10) - 1)


def test_a_replayed_row_is_not_masked():
    model = built("dualprompt", classes=tuple("abcde"))
    model.begin_episode(Episode(0, "source", {"source": (0,)}, classes=(3, 4)))
    earlier = Batch.made_up(torch.ones(1, 64), Labels.certain(torch.tensor([0])))
    assert model.parts["task/classify"](View(model, earlier)).item() == pytest.approx(math.log(5))


def test_earlier_prompts_keys_and_head_rows_stay(train, tasks):
    first, both = (weights(train("dualprompt", source=each)) for each in (tasks[0], tasks))
    for name in ("0.expert.own", "0.router.keys"):
        assert torch.equal(both[f"{name}.finished"], first[f"{name}.live"])
        assert not torch.equal(both[f"{name}.live"], first[f"{name}.live"])
    for name in ("0.head.linear.weight", "0.head.linear.bias"):
        assert torch.equal(both[name][:2], first[name])
        assert both[name][2:].all()
    assert not torch.equal(both["0.general.rows"], first["0.general.rows"])
    assert all(torch.equal(both[key], first[key]) for key in first if ".backbone." in key)


def test_a_task_starts_from_the_last_prompt_with_a_key_of_its_own():
    model = built("dualprompt")
    model.begin_episode(Episode(1, "source", {"source": (1,)}))
    assert torch.equal(*model.parts["expert"].own.rows())
    assert not torch.equal(*model.router.keys.rows())


@pytest.mark.parametrize("recipe", ["dualprompt", "s-iprompts", "s-liprompts", "l2p"])
def test_logits_do_not_depend_on_the_other_images(recipe, train, tasks):
    model = train(recipe, source=tasks)._classifier.models[0]
    batch = images_of(8)
    routes = torch.arange(8) % 2

    def logits(rows):
        return View(model, batch[rows], routed=True, known={"route": routes[rows]}).logits

    with model.full_precision():
        alone = torch.cat([logits(slice(n, n + 1)) for n in range(8)])
        torch.testing.assert_close(logits(slice(None)), alone)
        torch.testing.assert_close(logits(torch.tensor([5, 2])), alone[[5, 2]])
        if model.router:
            routes = 1 - routes
            assert not torch.allclose(logits(slice(None)), alone)


def test_each_loss_reaches_only_its_own_parts(train, tasks, monkeypatch):
    reached = gradients_by_loss(monkeypatch)
    train("dualprompt", source=tasks)
    assert reached == {"classify": {"general", "expert", "head"}, "match": {"router"}}


@pytest.mark.parametrize(
    ("recipe", "expert"), [("dualprompt", 23_040), ("dualprompt-imagenet-r", 92_160)]
)
def test_sizes_on_vit_b(recipe, expert):
    parts = built(recipe).parts
    sizes = [
        sum(each.numel() for each in parts[name].trainable()) for name in ("general", "expert")
    ]
    assert [size * 768 // parts["backbone"].token_width for size in sizes] == [15_360, expert]


def test_prompts_can_be_input_tokens(train, tasks):
    tokens = {"model.prompts.expert": {"form": "tokens", "blocks": [5, 1]}}
    state = weights(train("dualprompt", source=tasks, set=tokens))
    assert state["0.expert.own.live"].shape == (1, 2, 1, 5, 64)
    assert (state["0.expert.own.live"] != state["0.expert.own.finished"]).flatten(2).any(2).all()
    with pytest.raises(ShiftkitError, match="no block 6"):
        train("dualprompt", set={"model.prompts.expert.blocks": [6]})


def test_voting_is_off_unless_asked_for_and_then_labelled(train, tasks, capsys):
    assert voted(torch.tensor([0, 1, 1, 2, 2, 0, 3]), 3).tolist() == [1, 1, 1, 2, 2, 2, 3]
    assert "caveats" not in train("dualprompt", source=tasks).metrics
    run = train("dualprompt", source=tasks, set={"model.router.batch_vote": 24})
    assert "leak" in run.metrics["caveats"][0]
    assert "leak" in (run.folder / "report.html").read_text().partition("<h2>")[0]
    shiftkit.evaluate(run.folder, tasks[0], progress=False)
    assert "leak" in capsys.readouterr().err


def test_a_vote_is_not_cut_by_the_size_of_a_chunk(train, source, monkeypatch):
    run = train("dualprompt", set={"model.router.batch_vote": 24})
    monkeypatch.setitem(rows.MOST_CHUNK_ROWS, "cpu", 16)
    sizes = spy(monkeypatch, Keys, "forward", lambda _, query: len(query))
    run.predict(source)
    assert sizes == [24, 18]


def test_both_passes_share_one_patch_embedding(train, monkeypatch):
    embedded = spy(monkeypatch, PatchEmbed, "forward", lambda _, images: len(images))
    passes = spy(monkeypatch, Model, "encode", lambda _, images, *a: len(images))
    run = train("dualprompt")
    assert events(run, "train")[-1]["steps"] == embedded.count(16) == passes.count(16) / 2


def test_an_unaugmented_images_query_is_computed_once(train, tasks, monkeypatch):
    queries = spy(monkeypatch, Model, "encode", lambda _, x, prompts, __: len(x) * (not prompts))
    train("dualprompt", source=tasks, target=[], set=UNAUGMENTED)
    assert sum(queries) == 56


def test_a_task_of_one_class_is_refused_before_training(train):
    with pytest.raises(ShiftkitError, match="needs 2 classes in each task, and one has 1"):
        train("dualprompt", set={"data.tasks": 2})
