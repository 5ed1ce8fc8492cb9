"""EBTSA's mathematics against known answers, its parts, and which of them each term trains."""

from functools import partial

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine.loop import StageRun
from shiftkit.parts import Batch, Labels, View
from shiftkit_ebtsa.chains import clamped_step, plain_step, run_chain, sgld_deviation
from shiftkit_ebtsa.energy import Energy
from shiftkit_ebtsa.losses import EnergyLoss, gaussian_kl
from shiftkit_ebtsa.prototypes import class_means, deviation
from shiftkit_ldaucid import GmmSpec
from support import (
    built,
    events,
    feature_rows,
    gradients_by_loss,
    identical,
    spy,
    target_scores,
    weights,
    write_domain,
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def bowl(x):
    return x.square().sum(-1, keepdim=True) / 2


def test_one_clamped_and_one_plain_step():
    start = torch.tensor([[1.0]])
    assert clamped_step(bowl, start, 20).item() == pytest.approx(0.8)
    assert plain_step(bowl, start, 20).item() == -19


def test_a_step_that_overshoots_is_rejected_for_that_row_alone():
    ends = clamped_step(bowl, torch.tensor([[0.05], [1.0]]), 20)
    assert ends[:, 0].tolist() == pytest.approx([0.05, 0.8])


def test_sgld_recovers_a_gaussian():
    noise = sgld_deviation(0.01, temperature=4) * torch.randn(600, 4000, 1)
    step = partial(plain_step, lambda x: bowl(x - 3), step_size=0.01)
    points = run_chain(step, torch.zeros(4000, 1), noise)[1][-1]
    assert (points.mean().item(), points.std().item()) == pytest.approx((3, 2), abs=0.1)


def narrow(**changes):
    return built("ebtsa-digits", **{"model.neck.width": 4} | changes)


def test_without_noise_energy_never_rises_and_moves_are_bounded():
    sampler = narrow(
        **{"parts.langevin": {"noise": 0, "steps": 30, "step_size": 5, "clamp": 0.001}}
    ).parts["langevin"]
    points = torch.randn(2, 50, 4)
    energy = sampler.energies_of(sampler.domains)(50, sampler.latents(points[0]))
    starts, end = sampler.chain(energy, points)
    levels = energy(torch.stack([*starts, end]))
    assert levels.diff(dim=0).max() <= 1e-7
    assert (levels[-1] < levels[0]).all()
    assert (end - points).abs().max().item() == pytest.approx(0.001 * 30 * 5, abs=1e-5)


def test_the_energy_is_a_spectrally_normalised_network_of_both_inputs():
    model = narrow().parts["langevin"].model
    features, latents = torch.randn(2, 6, 4)
    hidden = torch.cat([features, latents], 1)
    for layers in (model.first, model.second, model.last):
        weight = layers.weight[1]
        hidden = hidden @ weight / torch.linalg.matrix_norm(weight, 2) + layers.bias[1]
        hidden = hidden.sigmoid() if layers is model.last else hidden * hidden.sigmoid()
    energy = model(torch.tensor([0, 1]))(6, latents)
    torch.testing.assert_close(energy(features.expand(2, 6, 4))[1], hidden, atol=1e-3, rtol=0)


def test_deviation_at_zero():
    assert deviation(torch.tensor(0.0)).item() == pytest.approx(0.7238, abs=5e-5)


def test_kl_in_both_directions():
    standard, wide = torch.tensor([[[0.0], [1]], [[1], [2]]])
    assert gaussian_kl(*standard, *wide).item() == pytest.approx(0.4431, abs=1e-4)
    assert gaussian_kl(*wide, *standard).item() == pytest.approx(1.3069, abs=1e-4)
    a, b, c, d = torch.rand(4, 5, 3) + 0.5
    reference = kl_divergence(Normal(a, b), Normal(c, d)).sum(1)
    torch.testing.assert_close(gaussian_kl(a, b, c, d), reference, atol=1e-4, rtol=0)


def test_an_absent_class_gets_the_mean_of_the_batch():
    labels = Labels.certain(torch.tensor([0, 0, 2]))
    assert class_means(torch.tensor([[0.0], [2], [7]]), labels, 3)[:, 0].tolist() == [1, 3, 7]


def test_a_constant_energy_gives_a_contrast_of_two(train, monkeypatch):
    energy = Energy.__call__
    monkeypatch.setattr(Energy, "__call__", lambda *both: 0 * energy(*both) + 0.3)
    assert events(train("ebtsa-digits"), "train")[0]["losses"]["energy.contrast"] == 2


def test_each_term_trains_only_its_own_parts(train, monkeypatch):
    reached = gradients_by_loss(monkeypatch)
    train("ebtsa")
    assert reached == {
        "classify.classes": {"backbone", "head"},
        "classify.kl": {"backbone", "head"},
        "energy.contrast": {"langevin"},
        "energy.descent": {"langevin"},  # through the slope alone, by its second derivative
        "energy.classes": {"langevin", "backbone", "head"},
    }


def test_each_source_takes_a_step_against_the_others(train, source, target, third, monkeypatch):
    def domains(_, own, others):
        return set(own.batch.domain.tolist()), set(others.batch.domain.tolist())

    seen = spy(monkeypatch, EnergyLoss, "forward", domains)
    run = train("ebtsa-digits", source=[source, target, third], target=None)
    assert seen == [({0}, {1, 2}), ({1}, {0, 2}), ({2}, {0, 1}), ({0}, {1, 2})]
    assert weights(run)["0.queue.pushed"].sum(1).tolist() == [32, 16, 16]
    assert events(run, "fit")[-1]["statistics"] == {"images": 3 * 3 * 10}


def test_the_queue_keeps_the_latest_of_each_class_and_domain():
    model = narrow(**{"parts.queue.per_class": 3})
    queue, values = model.parts["queue"], torch.arange(9.0)[:, None].expand(9, 4)
    assert queue.contents() is None
    queue.fit(feature_rows(model, values[:2], [0, 1]))
    queue.fit(feature_rows(model, values[2:], [0, 0, 0, 0, 0, 1, 0], domain=[0] * 6 + [1]))
    kept = queue.contents()
    rows = zip(
        kept.domain.tolist(), kept.labels.target.tolist(), kept.features[:, 0].tolist(), strict=True
    )
    assert sorted(rows) == [(0, 0, 4), (0, 0, 5), (0, 0, 6), (0, 1, 1), (0, 1, 7), (1, 0, 8)]

    labels = Labels.certain(torch.arange(300) % 3)
    replayed = queue.replay(torch.full((300, 4), -1.0), labels, torch.tensor([0]), 0.5)[:, 0]
    assert set(replayed[0::3].tolist()) == {-1, 4, 5, 6}
    assert 35 < (replayed[0::3] == -1).sum() < 65
    assert set(replayed[1::3].tolist()) == set(replayed[2::3].tolist()) == {-1}  # not yet warm


VARIANTS = {
    "the authors'": {},
    "sgld": {"parts.langevin.chain": "sgld"},
    "sampled latents": {"model.head.latents": "sampled"},
    "no latent, and a linear head": {
        "parts.langevin.latent": False,
        "model.head": {"use": "linear"},
        "stages.source.fit.head": False,
        "stages.source.losses.classify": {"use": "cross-entropy"},
    },
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_prediction_alters_no_weight_and_ignores_companions(variant, train, target):
    trained = train("ebtsa-digits", set=VARIANTS[variant])
    run, paths = shiftkit.load(trained.folder), sorted(target.rglob("*.png"))
    (model,) = run._classifier.models
    before = model.state()
    together = run.predict(paths).probabilities
    torch.testing.assert_close(run.predict(paths[::-5]).probabilities, together.flip(0)[::5])
    assert identical(before, model.state())
    with torch.inference_mode():
        assert torch.equal(run.predict(paths).probabilities, together)

    scores = target_scores(trained)
    assert (
        scores["statistics"]["langevin.energy_after"]
        < scores["statistics"]["langevin.energy_before"]
    )
    assert scores["unrefined"]["scored"] == 42


def test_zero_steps_are_reported_on_the_same_weights(train, target):
    longer = {"stages.source.steps": 12, "parts.langevin.step_size": 5000}
    refined = train("ebtsa-digits", set=longer)
    plain = train("ebtsa-digits", set=longer | {"model.predictor": False})
    assert identical(weights(refined), weights(plain))
    assert target_scores(refined)["unrefined"]["recall"] == target_scores(plain)["recall"]
    assert not torch.allclose(
        refined.predict(target).probabilities, plain.predict(target).probabilities
    )


def test_selection_sees_the_sources_and_fresh_prototypes(train, monkeypatch):
    pools = spy(monkeypatch, StageRun, "_validate", lambda _, pool, clock: pool.rows.domain)
    run = train("ebtsa-digits", set={"stages.source.keep_best": 2})
    assert [set(domains.tolist()) for domains in pools] == [{0, 1}] * 2
    assert len(events(run, "fit")) == 3


def test_a_head_without_latents_is_refused():
    with pytest.raises(
        ShiftkitError, match=r"needs model.head to be 'prototype', and it is 'linear'"
    ):
        shiftkit.check("ebtsa", set={"model.head.use": "linear"})


def test_the_energys_terms_and_gradients_equal_a_step_by_step_reference():
    model = narrow(**{"parts.langevin": {"noise": 0, "steps": 3, "step_size": 20}})
    sampler, head = model.parts["langevin"], model.head
    positives, negatives = torch.randn(6, 4, requires_grad=True), torch.randn(6, 4)
    classes = torch.tensor([0, 1, 2, 2, 1, 0])
    own, others = (
        View(model, Batch.made_up(each, Labels.certain(classes))) for each in (positives, negatives)
    )
    torch.manual_seed(1)
    ours = model.parts["source/energy"](own, others)

    prototypes = torch.stack([positives[classes == each].mean(0) for each in range(3)])
    torch.manual_seed(1)
    torch.rand(2, 6)  # what the queue draws
    drawn = head.draw_weights(prototypes)

    def energy(z):
        return sampler.energies_of(torch.tensor([0]))(6, z.detach())

    expected = dict.fromkeys(ours, 0)
    for z, w in ((negatives, drawn), (prototypes[classes], drawn.detach())):
        x, level = negatives[None], energy(head.latent.mean(z))
        for _ in range(3):
            a = x.detach().requires_grad_()
            (g,) = torch.autograd.grad(level(a).sum(), a, create_graph=True)
            r, b = a - 20 * g, a - 20 * g.clamp(-0.01, 0.01)
            x = torch.where(level(b) < level(a), b, a).detach()
            # The value of E(r), whose gradient goes only by way of r.
            expected["descent"] += (level(r) - level(r.detach()) + level(r).detach()).mean() / 3
            expected["classes"] += sum(cross_entropy(r[0] @ each.T, classes) for each in w) / 30
        at_positives = energy(head.latent.mean(positives))(positives[None].detach())
        expected["contrast"] += at_positives.mean() - level(x).mean() + 1

    inputs = [positives, *head.parameters(), *sampler.parameters()]
    for name, term in ours.items():
        torch.testing.assert_close(term, expected[name])
        slopes = (
            torch.autograd.grad(each, inputs, retain_graph=True, materialize_grads=True)
            for each in (term, expected[name])
        )
        torch.testing.assert_close(*slopes, atol=1e-5, rtol=1e-3)


def test_a_loss_can_draw_from_the_queue_as_it_fills(train):
    replay = {"stages.source.losses.replay": {"use": "mmd", "between": ["own", "queue"]}}
    assert "replay" in events(train("ebtsa-digits", set=replay), "train")[-1]["losses"]


def test_the_prototype_head_serves_another_recipe_once_it_is_fitted(train):
    def run(when):
        changes = {"model.head.use": "prototype", "stages.source.fit.head": when}
        return train("source-only-digits", set=changes | {"stages.source.epochs": 20})

    assert target_scores(run("epoch"))["accuracy"] > 0.6
    with pytest.raises(ShiftkitError, match="before it has prototypes"):
        run("end")


def test_a_sampler_is_refused_in_a_role_that_it_lacks(monkeypatch):
    with pytest.raises(ShiftkitError, match="'langevin' draws no rows"):
        shiftkit.check("ebtsa", set={"stages.source.losses.classify.on": "langevin"})
    monkeypatch.setattr(GmmSpec, "moves", False)
    with pytest.raises(ShiftkitError, match="'gmm' moves no rows"):
        shiftkit.check("ldaucid", set={"streams.target.through": "classes"})
    with pytest.raises(ShiftkitError, match="'gmm' moves no features"):
        shiftkit.check("ebtsa", set={"parts.langevin.use": "gmm"})


def test_a_stream_goes_through_the_chain_and_keeps_its_gradient(train, monkeypatch):
    reached = gradients_by_loss(monkeypatch)
    moved = {"streams.moved": {"from": "others", "through": "langevin"}}
    loss = {"stages.source.losses.gap": {"use": "mmd", "between": ["others", "moved"]}}
    run = train("ebtsa-digits", set=moved | loss)
    assert events(run, "train")[-1]["losses"]["gap"] > 1e-4
    assert reached["gap"] == {"backbone", "neck"}


def test_a_source_of_one_image_is_refused(train, source, tmp_path):
    one = write_domain(tmp_path / "one", seed=9, classes=["bar"], each=1)
    with pytest.raises(ShiftkitError, match="one image is too few"):
        train("ebtsa-digits", source=[source, one])
