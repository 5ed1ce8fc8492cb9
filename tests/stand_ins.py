"""A plugin of very small parts, for the recipes in drafts/."""

import torch
from torch import nn

import shiftkit
from shiftkit import parts
from shiftkit.parts import Labels

SHIFTKIT_INTERFACE = 1
SPECS = []


@shiftkit.hookimpl
def shiftkit_parts():
    return SPECS


def part(base, use, *, needs=(), gives=None, reads=(), **options):
    """Gives the class a spec. `reads` lists the options, or else the names, of parts it calls."""

    def register(cls):
        members = {
            "__annotations__": {"use": str} | {key: type(value) for key, value in options.items()},
            "__module__": __name__,
            "use": use,
            "implementation": f"{__name__}:{cls.__name__}",
            "needs": lambda spec: set(needs),
            "gives": lambda spec: base.gives(spec) if gives is None else set(gives),
            "reads": lambda spec: {getattr(spec, name, name): shiftkit.Spec for name in reads},
        }
        SPECS.append(type(f"{cls.__name__}Spec", (base,), members | options))
        return cls

    return register


@part(shiftkit.PseudoLabelerSpec, "teacher", needs=["images"])
class Teacher(parts.PseudoLabeler):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.frozen = nn.Linear(3, len(setup.classes))

    def forward(self, view):
        soft = self.frozen(view.images.mean((2, 3))).softmax(1)
        return Labels(soft, soft.amax(1))


@part(shiftkit.BackboneSpec, "promptable", gives=["tokens"])
class Promptable(parts.Backbone):
    width = 6

    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.linear = nn.Linear(3 * 8 * 8, self.width)

    @classmethod
    def preprocessing(cls, spec, size):
        return parts.Preprocessing((8, 8), crop=0.8)

    def encode(self, images, prompts):
        return self.linear(images.flatten(1)) + sum(each.tokens[0].mean(1) for each in prompts)


class RowPerEpisode:
    """One row trains, and the rows of earlier episodes stay."""

    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.current = nn.Parameter(torch.randn(1, setup.width))
        self.register_buffer("earlier", torch.zeros(0, setup.width))

    def begin_episode(self, episode):
        if episode.number and not getattr(self.spec, "shared", False):
            self.earlier = self.rows().detach()

    def rows(self):
        return torch.cat([self.earlier, self.current])


@part(shiftkit.PromptSpec, "tokens", needs=["tokens"], shared=False)
class Tokens(RowPerEpisode, parts.Prompt):
    def forward(self, view):
        return parts.Prompting({0: self.rows()[view.route * (not self.spec.shared), None]})


@part(shiftkit.RouterSpec, "keys")
class Keys(RowPerEpisode, parts.Router):
    def fit(self, rows):
        self.current.copy_(rows.query.mean(0))

    def forward(self, query):
        return torch.cdist(query, self.rows()).argmin(1)


@part(shiftkit.LossSpec, "key-match", reads=["router"])
class KeyMatch(parts.Loss):
    def forward(self, view):
        return (self.setup.part("router").rows()[view.route] - view.query).square().mean()


@part(shiftkit.HeadSpec, "prompted-head", reads=["prompt"], prompt="")
class PromptedHead(parts.Head):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.register_buffer("names", torch.randn(len(setup.classes), setup.width))

    def forward(self, features, route):
        return features @ (self.names * self.setup.part(self.spec.prompt).current).T


@part(shiftkit.SamplerSpec, "denoiser", gives=["images"])
class Denoiser(parts.Sampler):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.network = nn.Conv2d(3, 3, 3, padding=1)


@part(shiftkit.LossSpec, "denoising", needs=["images"], reads=["sampler"], sampler="")
class Denoising(parts.Loss):
    def forward(self, view):
        noise = torch.randn_like(view.images)
        return (
            (self.setup.part(self.spec.sampler).network(view.images + noise) - noise)
            .square()
            .mean()
        )
