"""A plugin of very small parts, of every kind, for the recipes in drafts/."""

import torch
from torch import nn

import shiftkit
from shiftkit import parts
from shiftkit.parts import Batch, Labels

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


@part(shiftkit.AlignmentSpec, "mean-gap")
class MeanGap(parts.Alignment):
    def forward(self, first, second):
        gap = first.features.mean(0) - second.features.mean(0)
        return {"l1": gap.abs().mean(), "l2": gap.square().mean()}


@part(shiftkit.PseudoLabelerSpec, "argmax")
class Argmax(parts.PseudoLabeler):
    def forward(self, view):
        return Labels.certain(view.logits.argmax(1))


@part(shiftkit.PseudoLabelerSpec, "teacher", needs=["images"])
class Teacher(parts.PseudoLabeler):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.frozen = nn.Linear(3, len(setup.classes))

    def forward(self, view):
        soft = self.frozen(view.images.mean((2, 3))).softmax(1)
        return Labels(soft, soft.amax(1))


@part(shiftkit.TransformSpec, "entropy-ascent", needs=["images"])
class EntropyAscent(parts.Transform):
    def forward(self, view):
        images = view.images.detach().requires_grad_()
        probe = view.of(view.batch.replace(images=images))
        (slope,) = torch.autograd.grad(parts.entropy(probe.probabilities).mean(), images)
        return view.batch.replace(images=view.images + 0.05 * slope.sign())


@part(shiftkit.TransformSpec, "mixup", needs=["images", "labels"])
class Mixup(parts.Transform):
    def forward(self, view):
        share, soft = torch.rand(()), view.labels.soft(len(self.setup.classes))
        return view.batch.replace(
            images=view.images.lerp(view.images.roll(1, 0), share),
            labels=Labels.certain(soft.lerp(soft.roll(1, 0), share)),
        )


@part(shiftkit.MemorySpec, "first-rows", needs=["labels"])
class FirstRows(parts.Memory):
    def fit(self, rows):
        self.keep(Batch.join([*filter(None, [self.contents()]), rows.take(torch.arange(8))]))
        return {"seen": len(rows)}


@part(shiftkit.MemorySpec, "feature-queue", gives=["features", "labels"], of="")
class FeatureQueue(parts.Memory):
    def observe(self, step):
        view = step.view(self.spec.of)
        newest = view.batch.replace(labels=view.labels)
        self.keep(Batch.join([newest, *filter(None, [self.contents()])])[:20])


@part(shiftkit.SamplerSpec, "class-means", needs=["labels"])
class ClassMeans(parts.Sampler):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.register_buffer("means", torch.zeros(0))

    def fit(self, rows):
        members = rows.labels.soft(len(self.setup.classes))
        self.means = members.T @ rows.features / members.sum(0).clamp_min(1)[:, None]

    def draw(self, count):
        label, made_up = torch.randint(len(self.means), (count,)), torch.full((count,), -1)
        return Batch(made_up, made_up * 0, features=self.means[label], labels=Labels.certain(label))


@part(shiftkit.SamplerSpec, "energy-descent")
class EnergyDescent(parts.Sampler):
    def __init__(self, spec, setup):
        super().__init__(spec, setup)
        self.energy = nn.Linear(setup.width, 1, bias=False)

    @torch.enable_grad()
    def forward(self, view):
        start = view.features.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.energy(start).sigmoid().sum(), start, create_graph=True)
        return view.batch.replace(images=None, features=start - 20 * slope)


@part(shiftkit.PredictorSpec, "refined", reads=["sampler"], sampler="")
class Refined(parts.Predictor):
    def forward(self, view):
        return view.of(self.setup.part(self.spec.sampler)(view)).probabilities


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
