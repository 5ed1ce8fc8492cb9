"""L2P (Wang et al., CVPR 2022): one pool of prompts, which all tasks share."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from shiftkit.parts import Loss, Prompt, Prompting, Setup, View
from shiftkit_incremental import PoolMatchSpec, PromptPoolSpec


class PromptPool(Prompt[PromptPoolSpec]):
    def __init__(self, spec: PromptPoolSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        width = setup.part("backbone").token_width
        self.prompts = nn.Parameter(0.01 * torch.rand(spec.size, spec.length, width))
        self.keys = nn.Parameter(0.01 * torch.rand(spec.size, setup.width))

    def choose(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines and places [B, chosen] of the keys nearest to queries [B, D]."""
        cosines, places = (normalize(query) @ normalize(self.keys).T).topk(self.spec.chosen)
        return cosines, places

    def forward(self, view: View) -> Prompting:
        _, places = self.choose(view.query)
        # Indexing would add up the gradient in an order that varies from run to run.
        chosen = places[..., None] == torch.arange(self.spec.size, device=places.device)
        tokens = torch.tensordot(chosen.float(), self.prompts, 1).flatten(1, 2)
        return Prompting(tokens={0: tokens}, read_out=True)


class PoolMatch(Loss[PoolMatchSpec]):
    def forward(self, view: View) -> Tensor:
        cosines, _ = self.setup.part(self.spec.pool).choose(view.query)
        return -cosines.sum(1).mean()
