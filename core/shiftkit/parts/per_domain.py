"""A tensor for each domain or task, for prompts, heads and routers."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from shiftkit.parts.base import Resizable
from shiftkit.recipe.scenario import Episode


class PerDomain(Resizable):
    """Only the current episode's rows are parameters, so earlier ones cannot move."""

    finished: Tensor

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.register_buffer("finished", torch.zeros(0, *shape))
        self.live = nn.Parameter(torch.zeros(0, *shape))

    def __len__(self) -> int:
        return len(self.finished) + len(self.live)

    def rows(self) -> Tensor:
        """[domains, *shape]."""
        return torch.cat([self.finished, self.live])

    def begin(
        self, episode: Episode, initialise: Callable[[Tensor], object], inherit: bool = False
    ) -> None:
        """Adds a row for each new domain: initialised in place, or a copy of the last one."""
        rows = list(self.rows().detach())
        while len(rows) <= max(episode.domains):
            if inherit and rows:
                rows.append(rows[-1])
            else:
                rows.append(self.finished.new_empty(self.finished.shape[1:]))
                initialise(rows[-1])
        first = min(episode.domains)
        self.finished = torch.stack(rows)[:first]
        self.live = nn.Parameter(torch.stack(rows[first:]))

    def forward(self, route: Tensor) -> Tensor:
        """The row of each of `route` [B], as [B, *shape]."""
        # Indexing would add up the gradient in an order that varies from run to run.
        chosen = route[:, None] % len(self) == torch.arange(len(self), device=route.device)
        return torch.tensordot(chosen.float(), self.rows(), 1)


def pick(outputs: Tensor, route: Tensor) -> Tensor:
    """From every domain's outputs [B, domains, K], those of `route` [B]."""
    # `take_along_dim` would fix the batch size in an exported graph.
    chosen = route[:, None, None] % outputs.shape[1]
    return outputs.gather(1, chosen.expand(-1, 1, outputs.shape[2]))[:, 0]
