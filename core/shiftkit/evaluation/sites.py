"""One classifier for each site, behind a router."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from shiftkit.data.pool import Pool
from shiftkit.engine.model import Model
from shiftkit.engine.rows import Rows
from shiftkit.evaluation.classifier import Classifier
from shiftkit.evaluation.site_router import SiteRouter, look
from shiftkit.progress import Advance

MOST_LOOKS = 512


def _chunks(model: Model, pool: Pool) -> Iterator[Tensor]:
    return (view.images for view in Rows(model, pool).views())


def looks_of(model: Model, pool: Pool) -> Tensor:
    """[N, L] for a sample of the pool, whose rows lie in order of their pixels' hash."""
    return torch.cat([look(each) for each in _chunks(model, pool.subset(slice(MOST_LOOKS)))]).cpu()


class SiteClassifier(Classifier):
    """Its `models` are those of the last site."""

    def __init__(self, sites: Mapping[str, Classifier], looks: Mapping[str, Tensor]) -> None:
        """A site with no `looks` gets no images."""
        *_, last = sites.values()
        super().__init__(last.models, last.classes, last.reject_label)
        self.sites = {name: each for name, each in sites.items() if name in looks}
        self.router = SiteRouter([looks[name] for name in self.sites]).to(self.device)

    def digest(self) -> str:
        digest = hashlib.sha256(self.router.rows.cpu().numpy().tobytes())
        for site in self.sites.values():
            digest.update(site.digest().encode())
        return digest.hexdigest()

    @torch.no_grad()
    def probabilities(
        self,
        pool: Pool,
        advance: Advance = lambda amount: None,
        *,
        plain: bool = False,
        notes: defaultdict[str, float] | None = None,
    ) -> Tensor:
        route = torch.cat([self.router(images) for images in _chunks(self.models[0], pool)])
        probabilities = torch.zeros(len(pool), len(self.answers))
        for number, site in enumerate(self.sites.values()):
            if len(rows := (route == number).nonzero()[:, 0]):
                own = pool if len(rows) == len(pool) else pool.subset(rows)
                probabilities[rows.cpu()] = site.probabilities(own, advance, plain=plain)
        return probabilities
