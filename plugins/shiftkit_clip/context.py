"""The texts that stand for classes: fixed words, after learned embeddings."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from shiftkit import ShiftkitError
from shiftkit.parts import Episode, PerDomain, Setup, TextPrompt
from shiftkit_clip import TextContextSpec

initialise = partial(nn.init.normal_, std=0.02)


def class_texts(template: str, classes: Sequence[str], domain: str = "") -> list[str]:
    template = template.replace("{domain}", domain)
    return [template.replace("{class}", name.replace("_", " ")) for name in classes]


class TextContext(TextPrompt[TextContextSpec]):
    def __init__(self, spec: TextContextSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        copies = len(setup.classes) if spec.per_class else 1
        width = setup.part("backbone").word_width
        self.shared = nn.Parameter(initialise(torch.empty(copies, spec.shared, width)))
        self.own = PerDomain(spec.own, width)

    def begin_episode(self, episode: Episode) -> None:
        self.own.begin(episode, initialise)
        if 0 < len(self.spec.domain_names) < len(self.own):
            raise ShiftkitError(
                f"model.prompts: `domain_names` has {len(self.spec.domain_names)} names for "
                f"{len(self.own)} domains. Give one for each."
            )

    def trainable(self) -> list[nn.Parameter]:
        return [self.shared] * bool(self.spec.shared) + [self.own.live] * bool(self.spec.own)

    def domains(self) -> int:
        return len(self.own) if self.spec.per_domain() else 1

    def is_final(self, domain: int) -> bool:
        return not self.spec.shared and domain < len(self.own.finished)

    def forward(self, domain: int) -> tuple[Sequence[str], Tensor]:
        name = self.spec.domain_names[domain] if self.spec.domain_names else ""
        own = self.own.rows()[domain].expand(len(self.shared), -1, -1)
        context = torch.cat([self.shared, own], 1)
        texts = class_texts(self.spec.template, self.setup.classes, name)
        return texts, context.detach() if self.is_final(domain) else context
