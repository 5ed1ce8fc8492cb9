"""Where earlier chains ended, so that later ones can go on from there."""

import torch
from torch import Tensor

from shiftkit.parts import Batch, Episode, Labels, Memory, Rows, Setup, Statistics, rank_in_class
from shiftkit_ebtsa import FeatureQueueSpec
from shiftkit_ebtsa.prototypes import places_of


class FeatureQueue(Memory[FeatureQueueSpec]):
    domains: Tensor  # [S]
    # [S, C, per_class + 1, D]: a ring for each domain and class, and a slot for rows left out.
    rings: Tensor
    pushed: Tensor  # [S, C]

    def __init__(self, spec: FeatureQueueSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        classes = len(setup.classes)
        self.register_buffer("domains", torch.zeros(0, dtype=torch.long))
        self.register_buffer("rings", torch.zeros(0, classes, spec.per_class + 1, setup.width))
        self.register_buffer("pushed", torch.zeros(0, classes, dtype=torch.long))

    def begin_episode(self, episode: Episode) -> None:
        for domain in (each for domains in episode.sets.values() for each in domains):
            if domain not in self.domains:
                self.domains = torch.cat([self.domains, self.domains.new_tensor([domain])])
                self.rings, self.pushed = _one_more(self.rings), _one_more(self.pushed)

    def fit(self, rows: Rows) -> Statistics:
        self.push(rows.features, rows.labels, rows.domain)
        return {"kept": self.pushed.clamp_max(self.spec.per_class).sum().item()}

    def push(self, features: Tensor, labels: Labels, domain: Tensor) -> None:
        """Adds features [N, D] to the rings of their classes, in the domains [N]."""
        length, pushed, counts = self.spec.per_class, self.pushed.view(-1), labels.weight > 0
        ring = self._ring(labels, domain)
        turn = pushed[ring] + rank_in_class(ring, (~counts).float())
        pushed.index_add_(0, ring, counts.long())
        stays = counts & (turn >= pushed[ring] - length)
        rings = self.rings.flatten(0, 1)
        rings[ring, torch.where(stays, turn % length, length)] = features.detach() * stays[:, None]

    def replay(self, features: Tensor, labels: Labels, domain: Tensor, share: float) -> Tensor:
        """Replaces a share of features [N, D] by stored ones of their class, once it has N."""
        ring = self._ring(labels, domain)
        held = self.pushed.view(-1)[ring].clamp_max(self.spec.per_class)
        lot, place = torch.rand(2, len(features), device=features.device)
        stored = self.rings.flatten(0, 1)[ring, (place * held).long()]
        warm = held >= min(len(features), self.spec.per_class)
        return torch.where((warm & (lot < share))[:, None], stored, features)

    def contents(self) -> Batch | None:
        slots = torch.arange(self.spec.per_class, device=self.pushed.device)
        place, label, slot = (slots < self.pushed[..., None]).nonzero().T
        rows = Batch.made_up(self.rings[place, label, slot], Labels.certain(label))
        return rows.replace(domain=self.domains[place]) if len(rows) else None

    def _ring(self, labels: Labels, domain: Tensor) -> Tensor:
        return places_of(domain, self.domains) * len(self.setup.classes) + labels.hard()


def _one_more(stack: Tensor) -> Tensor:
    return torch.cat([stack, stack.new_zeros(1, *stack.shape[1:])])
