"""Every part in every slot of its kind. SHIFTKIT_REWRITE=1 rewrites the table in docs/mixing.md."""

import os
import re
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine.model import Model
from shiftkit.parts import Labels
from shiftkit.recipe.usage import place_of
from shiftkit_ldaucid.gmm import denoiser
from support import TINY_CLIP, built, events, feature_rows, weights
from tiny_diffusion import WIDTHS, tiny_pipeline

PAGE = Path(__file__).parents[1] / "docs" / "mixing.md"
KINDS = ("prompt", "router", "pseudo_labeler", "memory", "sampler", "alignment")
PAPERS = (
    *("shot", "ape", "ldaucid", "conda", "ebtsa"),
    *("dualprompt", "s-iprompts", "s-liprompts", "dapl", "t2i-adapter"),
)
PARTS = {
    name: spec
    for plugin in shiftkit.plugins()
    for name, spec in plugin.parts.items()
    if spec.kind in KINDS and plugin.distribution == "shiftkit"
}
# Options that make a part small, or let it act on a model that has learnt next to nothing.
TINY_TEACHER = {"clip": TINY_CLIP, "threshold": 0}
OPTIONS = {
    "adversarial": {"hidden": 16},
    "entropy-threshold": {"threshold": 2},
    "langevin": {"latent": False, "steps": 2},
    "rendered": {"size": 20, "least_fidelity": -1},
    "small-denoiser": {"widths": [16, 16], "steps": 2},
    "zero-shot": TINY_TEACHER,
}
# The only refusals that are allowed: what the message says, and the reason in the mathematics.
REASONS = {
    "needs a backbone that takes text": "A vision transformer has no text tower to prompt.",
    r"model\.prompts\.image: nothing reads it": "The head reads one text, and already has it.",
    "mixes images with features": "Mixup and the backbone take images, and it keeps features.",
    "there is no part 'head'": "It models a classifier's features, and the recipe has none.",
    "to be 'feature-queue'": "The slot holds where chains ended, which are features of no image.",
    "draws no rows|'classes' shows none": "The slot needs draws with classes, and it has none.",
    "moves no features": "The predictor moves features, and it models images.",
    "to be a (denoiser|diffusion)": "The slot needs a network that removes noise from images.",
    "name what trains": "It is frozen, and the slot is all that the recipe trains.",
    "compares row with row": "It compares two views of one image, and these streams hold others.",
}


class Swap(NamedTuple):
    recipe: str
    slot: str  # the part's name in the run
    part: str

    def __str__(self):
        return f"{self.part} as {self.slot} in {self.recipe}"

    @property
    def place(self):
        return place_of(original(self.recipe), self.slot)

    @property
    def is_own(self):
        return original(self.recipe).specs()[self.slot].use == self.part

    def changes(self):
        return {} if self.is_own else {self.place: {"use": self.part, **OPTIONS.get(self.part, {})}}


@cache
def original(recipe):
    return shiftkit.check(recipe).recipe


SWAPS = [
    Swap(recipe, slot, part)
    for kind in KINDS
    for recipe in PAPERS
    for slot, spec in original(recipe).specs().items()
    for part in sorted(PARTS)
    if spec.kind == PARTS[part].kind == kind
]


@cache
def reason_against(swap):
    """None if the recipe check accepts the swap."""
    try:
        shiftkit.check(swap.recipe, set=swap.changes())
    except ShiftkitError as error:
        for pattern, reason in REASONS.items():
            if re.search(pattern, str(error)):
                return reason
        pytest.fail(f"{swap} is refused for no reason in the mathematics: {error}")
    return None


def options_of(part):
    """Published weights give way to tiny ones."""
    if part == "stable-diffusion":
        return {"weights": tiny_pipeline(), "steps": 2, "size": 16}
    if part == "t2i-adapter":
        from diffusers import T2IAdapter

        torch.manual_seed(0)
        T2IAdapter(in_channels=1, channels=WIDTHS, downscale_factor=2).save_pretrained("published")
        return {"weights": "published"}
    return OPTIONS.get(part, {})


def muted(kind, part):
    """Methods that take away what a part contributes, and leave the rest of the run as it is."""
    forward = part.forward

    def other_classes(view):
        labels = forward(view)
        return Labels(labels.soft(len(part.setup.classes)).roll(1, 1), labels.weight)

    def no_loss(*views):
        terms = forward(*views)
        return 0 * (sum(terms.values()) if isinstance(terms, dict) else terms)

    return {
        "router": {"forward": lambda query: 0 * forward(query)},
        "pseudo_labeler": {"forward": other_classes},
        "memory": {"fit": lambda rows: None, "replay": lambda features, *_: features},
        "sampler": {
            "draw": lambda count: None,
            "forward": lambda view: view.batch,
            "toward_each_source": lambda features, _: features.expand(2, -1, -1),
        },
        "alignment": {"forward": no_loss},
        "prompt": {},
    }[kind]


@pytest.fixture
def outcome(train, source, target, third, tasks, monkeypatch):
    """Predictions, or with no classifier losses, after a few steps with a part or with it muted."""

    def outcome(swap, mute):
        recipe, kind, changes = original(swap.recipe), PARTS[swap.part].kind, swap.changes()
        data = {
            "class-incremental": {"source": tasks},
            "domain-incremental": {"source": [source, third]},
            "continual": {"target": [target] if recipe.data.chunk_size else [target, third]},
        }.get(recipe.scenario, {})
        plan = shiftkit.check(swap.recipe, set=changes)
        quick = {"precision": "fp32"}
        for name, stream in plan.recipe.streams.items():
            quick |= {f"streams.{name}.batch_size": 16} if stream.batch_size else {}
        for name, spec in plan.recipe.parts.items():
            if f"parts.{name}" in plan.supplied:
                quick[f"parts.{name}"] = plan.supplied[f"parts.{name}"] | options_of(spec.use)
            elif spec.use == "entropy-threshold":
                quick[f"parts.{name}.threshold"] = OPTIONS[spec.use]["threshold"]
        for name, stage in plan.recipe.stages.items():
            rates = {part: max(rate, 0.01) for part, rate in stage.train.items()}
            if mute and swap.slot in rates and (kind == "prompt" or not recipe.model.head):
                rates[swap.slot] = 1e-30
            quick[f"stages.{name}.train"] = rates

        def begin_episode(model, episode, begin=Model.begin_episode):
            begin(model, episode)
            part = model.parts[swap.slot]
            if mute and recipe.model.head and not hasattr(part, "is_muted"):
                vars(part).update(muted(kind, part), is_muted=True)
            elif mute and not (recipe.model.head or part.spec.learns):
                for each in part.unet.parameters():
                    each.data.zero_()

        with monkeypatch.context() as patch:
            patch.setattr(Model, "begin_episode", begin_episode)
            run = train(swap.recipe, set=changes | quick, **data)
        if not recipe.model.head:
            return torch.tensor([*events(run, "train")[-1]["losses"].values()])
        return run.predict(target, progress=False).probabilities

    return outcome


def check_it_matters(swap, outcome):
    with_it, without = outcome(swap, mute=False), outcome(swap, mute=True)
    assert with_it.isfinite().all()
    assert (with_it - without).abs().max() > 1e-5, f"{swap} changes no prediction"


@pytest.mark.slow
@pytest.mark.parametrize("swap", SWAPS, ids=str)
def test_a_swap_matters_or_is_refused_by_the_mathematics(swap, outcome):
    if reason_against(swap) is None:
        check_it_matters(swap, outcome)


@pytest.mark.parametrize("part", sorted(PARTS))
def test_a_part_matters_in_a_foreign_recipe(part, outcome):
    """One that fits no foreign slot, such as a text prompt, runs in its own."""
    accepted = [swap for swap in SWAPS if swap.part == part and reason_against(swap) is None]
    check_it_matters(min(accepted, key=lambda swap: swap.is_own), outcome)


def matrix():
    """A table for each kind, of slots by parts, and the reasons for the refusals."""
    lines, reasons = [], []

    def cell(swap):
        if (reason := reason_against(swap)) is None:
            return "own" if swap.is_own else "yes"
        if reason not in reasons:
            reasons.append(reason)
        return f"no ({reasons.index(reason) + 1})"

    for kind, swaps in groupby(SWAPS, lambda swap: PARTS[swap.part].kind):
        rows = [list(row) for _, row in groupby(swaps, lambda swap: (swap.recipe, swap.slot))]
        table = [["Recipe", kind.replace("_", "-").capitalize(), *(f"`{s.part}`" for s in rows[0])]]
        table += [[f"`{row[0].recipe}`", f"`{row[0].place}`", *map(cell, row)] for row in rows]
        head, *body = (f"| {' | '.join(row)} |" for row in table)
        lines += [head, "|---" * len(table[0]) + "|", *body, ""]
    return "\n".join([*lines, *(f"{n}. {reason}" for n, reason in enumerate(reasons, 1))])


@pytest.mark.slow
def test_the_page_shows_the_matrix():
    page = PAGE.read_text(encoding="utf-8")
    before, _, after = re.split(r"(?<=<!-- matrix -->)|(?=<!-- end of matrix -->)", page)
    current = f"{before}\n\n{matrix()}\n\n{after}"
    if os.environ.get("SHIFTKIT_REWRITE"):
        PAGE.write_text(current, encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == current, "Run this test with SHIFTKIT_REWRITE=1."


@pytest.mark.parametrize("recipe", re.findall(r"```toml\n(.*?)```", PAGE.read_text("utf-8"), re.S))
def test_the_pages_recipes_are_valid(recipe):
    Path("mix.toml").write_text(recipe)
    assert shiftkit.check("mix.toml").recipe.stages


def test_check_shows_what_a_swap_supplies_and_that_gives_the_same_recipe(cli):
    swap = "model.prompts.expert.use=prompt-pool"
    _, out, _ = cli("check", "dualprompt", "--set", swap)
    shown = [line.strip() for line in out.splitlines() if line.startswith("  ")]
    assert "model.router = false" in shown
    by_hand = shiftkit.check("dualprompt", set=[swap, *shown])
    assert not by_hand.supplied
    assert by_hand.recipe == shiftkit.check("dualprompt", set=[swap]).recipe


def test_a_swap_in_a_file_is_wired_in_through_any_number_of_extends():
    Path("a.toml").write_text('extends = "ape"\nparts.confident = { use = "centroids" }')
    Path("b.toml").write_text('extends = "a.toml"\nseed = 1')
    assert shiftkit.check("b.toml").recipe.stages["adapt"].fit["confident"].when == "epoch"


def test_what_the_user_writes_with_a_swap_stays():
    changes = {"parts.confident.use": "centroids", "stages.adapt.fit.confident": "start"}
    assert (
        shiftkit.check("ape", set=changes).recipe.stages["adapt"].fit["confident"].when == "start"
    )
    changes = {"stages.adapt.losses.attract.use": "adversarial", "stages.adapt.train.attract": 0.5}
    assert shiftkit.check("ape", set=changes).recipe.stages["adapt"].train["attract"] == 0.5


def test_a_loss_that_has_no_weights_gives_up_the_learning_rate():
    plan = shiftkit.check("dann", set={"stages.adapt.losses.align.use": "mmd"})
    assert plan.supplied == {"stages.adapt.train.align": False}


def test_a_swapped_in_pool_learns_its_keys(train):
    def keys(rate):
        swap = {"model.prompts.context.use": "prompt-pool", "stages.adapt.train.context": rate}
        run = train("dapl", set=swap | {"stages.adapt.optimizer.weight_decay": 0})
        return weights(run)["0.context.keys"]

    assert not torch.allclose(keys(0.01), keys(1e-30))


def test_a_whole_set_labeler_does_not_take_made_up_rows_for_one_image():
    model = built("shot-digits")
    rows = feature_rows(model, torch.randn(6, 256), start=-1)
    model.parts["clusters"].fit(rows)
    assert model.parts["clusters"](next(rows.views())).weight.tolist() == [0, 1, 1, 1, 1, 1]


def test_the_gmm_moves_features_to_their_posterior_mean():
    torch.manual_seed(0)
    means, roots, points = torch.randn(3, 5), torch.randn(3, 2, 5), torch.randn(7, 5)
    shares, variance = torch.tensor([1.0, 3, 0]), torch.tensor(0.7)
    clean = roots.mT @ roots
    noisy = clean + variance * torch.eye(5)
    density = torch.distributions.MultivariateNormal(means, noisy).log_prob(points[:, None])
    responsibility = (density + shares.log()).softmax(1)
    by_class = means[:, None] + (points - means[:, None]) @ noisy.inverse() @ clean
    expected = torch.einsum("bk,kbd->bd", responsibility, by_class)
    assert torch.allclose(denoiser(means, roots, shares, variance)(points), expected, atol=1e-5)
