import torch
from torch import Tensor

from shiftkit.parts import Predictor, View
from shiftkit_ebtsa import RefineSpec
from shiftkit_ebtsa.langevin import Langevin
from shiftkit_ebtsa.prototypes import Prototype


class Refine(Predictor[RefineSpec]):
    def forward(self, view: View) -> Tensor:
        sampler = self.setup.part(self.spec.sampler)
        if not isinstance(sampler, Langevin):
            return view.of(sampler(view)).probabilities
        head, features = self.setup.part("head"), view.features
        if not isinstance(head, Prototype):
            ends = sampler.toward_each_source(features, None)
            return torch.stack([view.with_features(end).probabilities for end in ends]).mean(0)
        latents = head.latents_at_prediction(features) if sampler.spec.latent else [None]
        ends_by_draw = (sampler.toward_each_source(features, each) for each in latents)
        votes = [head.ensemble(ends, sampler.domains).exp() for ends in ends_by_draw]
        return torch.stack(votes).mean(0)
