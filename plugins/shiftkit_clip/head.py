import torch
from torch import Tensor
from torch.nn.functional import normalize

from shiftkit import ShiftkitError
from shiftkit.parts import Head, Setup, pick
from shiftkit_clip import TextHeadSpec
from shiftkit_clip.context import class_texts


def cosine_logits(features: Tensor, texts: Tensor, scale: Tensor | float) -> Tensor:
    """scale · cos(f, w) [B, ...], between images [B, D] and texts [..., D]."""
    return scale * torch.inner(normalize(features, dim=-1), normalize(texts, dim=-1))


class TextHead(Head[TextHeadSpec]):
    def __init__(self, spec: TextHeadSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        if setup.width != setup.part("backbone").width:
            raise ShiftkitError(
                "model.neck: the head 'text' needs features as wide as the backbone's. Remove it."
            )

    def forward(self, features: Tensor, route: Tensor) -> Tensor:
        if self._domains() > 1 and not torch.is_grad_enabled():
            # Outside a step, it is worth waiting to see which domains' texts are needed.
            domains, route = (route % self._domains()).unique(return_inverse=True)
            return pick(self._logits(features, domains.tolist()), route)
        return pick(self.in_every_domain(features), route)

    def in_every_domain(self, features: Tensor) -> Tensor:
        """Logits [B, domains, K]."""
        return self._logits(features, list(range(self._domains())))

    def _domains(self) -> int:
        return self.setup.part(self.spec.prompt).domains() if self.spec.prompt else 1

    def _logits(self, features: Tensor, domains: list[int]) -> Tensor:
        texts = torch.stack([self._texts(domain) for domain in domains])
        return cosine_logits(features, texts, self.setup.part("backbone").text_scale())

    def _texts(self, domain: int) -> Tensor:
        setup, name = self.setup, self.spec.prompt
        encode = setup.part("backbone").encode_text
        if name is None:
            template, classes = self.spec.template, setup.classes
            return setup.once(self, ["backbone"], lambda: encode(class_texts(template, classes)))
        prompt = setup.part(name)
        behind = ["backbone"] if prompt.is_final(domain) else ["backbone", name]
        return setup.once((self, domain), behind, lambda: encode(*prompt(domain)))
