"""S-Prompts: an independent prompt for each domain (Wang, Huang and Hong, NeurIPS 2022)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import Field

from shiftkit import HeadSpec, RouterSpec, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class KMeansSpec(RouterSpec):
    """A few centroids for each domain. An image goes to the domain of the nearest."""

    use: str = "k-means"
    implementation = "shiftkit_sprompts.centroids:KMeansRouter"
    fitted = True

    centroids: int = Field(5, ge=1, description="For each domain")
    distance: Literal["l1", "l2"] = Field("l1", description="In routing; clustering is always l2")


class DomainLinearSpec(HeadSpec):
    """A linear classifier for each domain, over the classes that the domain has."""

    use: str = "domain-linear"
    implementation = "shiftkit_sprompts.heads:DomainLinear"

    def per_domain(self) -> bool:
        return True


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [KMeansSpec, DomainLinearSpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
