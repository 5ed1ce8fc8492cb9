"""The sampler: each source's energy, and the chain that the recipe chooses."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from shiftkit.parts import Batch, Episode, Sampler, Setup, View
from shiftkit_ebtsa import LangevinSpec
from shiftkit_ebtsa.chains import clamped_step, plain_step, run_chain, sgld_deviation
from shiftkit_ebtsa.energy import Energy, EnergyModel
from shiftkit_ebtsa.prototypes import places_of


class Langevin(Sampler[LangevinSpec]):
    domains: Tensor  # [S]: the source that each energy belongs to
    fixed_noise: Tensor  # [K, 1, 1, D]

    def __init__(self, spec: LangevinSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        self.model = EnergyModel(setup.width, spec.latent, spec.dropout)
        self.register_buffer("domains", torch.zeros(0, dtype=torch.long))
        # Prediction gives every image the same noise, so that none depends on its companions.
        self.register_buffer("fixed_noise", torch.randn(spec.steps, 1, 1, setup.width))

    def begin_episode(self, episode: Episode) -> None:
        for domain in episode.sets.get("source", ()):
            if domain not in self.domains:
                self.model.add_source()
                self.domains = torch.cat([self.domains, self.domains.new_tensor([domain])])

    def energies_of(self, domains: Tensor) -> Callable[[int, Tensor | None], Energy]:
        return self.model(places_of(domains, self.domains))

    def latents(self, features: Tensor) -> Tensor | None:
        """z for features [N, D], if the energy takes one. No gradient passes."""
        if not self.spec.latent:
            return None
        with torch.no_grad():
            return self.setup.part("head").latent.mean(features)

    def chain(self, energy: Energy, points: Tensor) -> tuple[list[Tensor], Tensor]:
        """From points [S, N, D]: where each of the K steps started, and where the last ended."""
        spec = self.spec
        if spec.chain == "sgld":
            deviation = sgld_deviation(spec.step_size, spec.temperature)
            step = partial(plain_step, energy, step_size=spec.step_size)
        else:
            deviation = spec.noise
            step = partial(clamped_step, energy, step_size=spec.step_size, clamp=spec.clamp)
        shape = (spec.steps, *points.shape)
        noise = torch.randn(shape, device=points.device) if self.training else self.fixed_noise
        starts, ends = run_chain(step, points, deviation * noise)
        with torch.no_grad():
            self.note(
                energy_before=energy(points),
                energy_after=energy(ends[-1]),
                accepted=torch.stack([(a != b).any(-1) for a, b in zip(starts, ends, strict=True)]),
                displacement=(ends[-1] - points).norm(dim=-1)
                / points.norm(dim=-1).clamp_min(1e-12),
            )
        return starts, ends[-1]

    @torch.no_grad()
    def toward_each_source(self, features: Tensor, latents: Tensor | None) -> Tensor:
        """Features [N, D] to [S, N, D]."""
        energy = self.energies_of(self.domains)(len(features), latents)
        return self.chain(energy, features.expand(len(self.domains), -1, -1))[1]

    def forward(self, view: View) -> Batch:
        """Each row moved toward a source chosen at random. Gradient passes as if it had stayed."""
        features = view.features
        ends = self.toward_each_source(features, self.latents(features))
        chosen = torch.randint(len(ends), (1, len(view), 1), device=ends.device)
        moved = ends.take_along_dim(chosen, 0)[0]
        return view.batch.replace(images=None, features=features + (moved - features).detach())
