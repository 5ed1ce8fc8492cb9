"""EBTSA's five terms: two that train the classifier, and three that train a source's energy."""

import torch
from torch import Tensor

from shiftkit.parts import Alignment, Batch, Labels, Loss, Terms, View, weighted_mean
from shiftkit_ebtsa import EnergySpec, PrototypeLossSpec
from shiftkit_ebtsa.chains import plain_step
from shiftkit_ebtsa.langevin import Langevin
from shiftkit_ebtsa.prototypes import Prototype, class_means


def gaussian_kl(mean: Tensor, spread: Tensor, other_mean: Tensor, other_spread: Tensor) -> Tensor:
    """KL(N(mean, spread²) ‖ N(other_mean, other_spread²)), summed over the last axis."""
    variance, other = spread.square() + 1e-6, other_spread.square() + 1e-6
    ratio = variance / other
    return (ratio - ratio.log() - 1 + (mean - other_mean).square() / other).sum(-1) / 2


def mean_cross_entropy(logits: Tensor, labels: Labels) -> Tensor:
    """For logits [..., B, C] of the same B rows, the mean over the rows and all leading axes."""
    log_probabilities = logits.log_softmax(-1).reshape(-1, *logits.shape[-2:]).mean(0)
    per_row = -(labels.soft(logits.shape[-1]) * log_probabilities).sum(1)
    return weighted_mean(per_row, labels.weight)


def _prototypes(head: Prototype, view: View) -> Tensor:
    classes = len(head.setup.classes)
    return view.once("prototypes", lambda: class_means(view.features, view.labels, classes))


def _weights(head: Prototype, view: View) -> Tensor:
    return view.once("drawn weights", lambda: head.draw_weights(_prototypes(head, view)))


class PrototypeLoss(Loss[PrototypeLossSpec]):
    def forward(self, view: View) -> Terms:
        head, labels = self.setup.part("head"), view.labels
        mean, spread = head.latent(view.features)
        class_mean, class_spread = head.latent(_prototypes(head, view))
        kl = gaussian_kl(mean, spread, class_mean[labels.hard()], class_spread[labels.hard()])
        return {
            "classes": mean_cross_entropy(view.features @ _weights(head, view).mT, labels),
            "kl": self.spec.kl * weighted_mean(kl, labels.weight),
        }


class EnergyLoss(Alignment[EnergySpec]):
    """The chains run side by side: p from a negative's own latent, and q from its class's."""

    def forward(self, own: View, others: View) -> Terms:
        sampler: Langevin = self.setup.part(self.spec.sampler)
        queue = self.setup.part(self.spec.queue) if self.spec.queue else None
        source, labels = own.batch.domain[:1], others.labels
        positives, negatives = own.features.detach(), others.features.detach()
        if queue:
            negatives = queue.replay(negatives, labels, source, self.spec.replay)

        latents = self._latents(sampler, own, negatives, labels)
        chains, count = 1 if latents is None else 2, len(negatives)
        energy_given = sampler.energies_of(source)
        energy = energy_given(chains * count, latents)
        starts, ends = sampler.chain(energy.detached(), negatives.repeat(1, chains, 1))
        if queue:
            queue.push(ends[0, :count], labels, source)

        # Every step again, all at once, unclamped and with gradient to the energy's weights.
        landed = plain_step(
            energy, torch.stack(starts), sampler.spec.step_size, differentiable=True
        )
        at_positives = energy_given(len(positives), sampler.latents(positives))(positives[None])
        # If the first stream mixes sources, this step is for that of its first row.
        positive = weighted_mean(at_positives.flatten(), (own.batch.domain == source).float())
        return {
            "contrast": chains * (positive - energy(ends).mean() + 1),
            "descent": chains * energy.detached()(landed).mean(),
            "classes": self._keeps_classes(own, landed[:, 0].split(count, dim=1), labels),
        }

    def _latents(
        self, sampler: Langevin, own: View, negatives: Tensor, labels: Labels
    ) -> Tensor | None:
        if not sampler.spec.latent:
            return None
        prototypes = _prototypes(self.setup.part("head"), own)
        return sampler.latents(torch.cat([negatives, prototypes[labels.hard()]]))

    def _keeps_classes(self, own: View, by_chain: tuple[Tensor, ...], labels: Labels) -> Tensor:
        """Cross-entropy of each chain's points [K, B, D]. Only chain p trains the classifier."""
        head, (p, *q) = self.setup.part("head"), by_chain
        if not isinstance(head, Prototype):
            logits = own.of(Batch.made_up(p.flatten(0, 1))).logits
            return mean_cross_entropy(logits.unflatten(0, p.shape[:2]), labels)
        weights = _weights(head, own)
        pairs = [(p, weights), *((points, weights.detach()) for points in q)]
        by_draw = (torch.einsum("kbd,ncd->knbc", *pair) for pair in pairs)
        return torch.stack([mean_cross_entropy(each, labels) for each in by_draw]).sum()
