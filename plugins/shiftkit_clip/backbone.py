from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import open_clip
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from shiftkit import ShiftkitError
from shiftkit.parts import Backbone, Preprocessing, Prompting, Setup
from shiftkit_basics.transformer import causal_pass, prompted_pass
from shiftkit_clip import ClipSpec, models, towers

tokenizer = cache(open_clip.SimpleTokenizer)


@lru_cache(maxsize=64)
def tokenise(texts: tuple[str, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The texts' tokens [K, L], padded to the longest, and the place of each one's end [K]."""
    rows = [torch.tensor([*tokenizer().encode(text), tokenizer().eot_token_id]) for text in texts]
    ends = torch.tensor([len(row) - 1 for row in rows])
    return pad_sequence(rows, batch_first=True).to(device), ends.to(device)


class Clip(Backbone[ClipSpec]):
    def __init__(self, spec: ClipSpec, setup: Setup) -> None:
        super().__init__(spec, setup, spec.size)
        found = models.find(spec)
        self.network = models.build(found, self.setup.preprocessing.size)
        if spec.pretrained and not setup.restoring:
            self.pretrained = models.load_weights(self.network, spec, found)
        self.width, self.word_width = found.config["embed_dim"], self.network.transformer.width
        if towers.is_plain(visual := self.network.visual):
            self.tower = towers.as_tower(visual)
            self.token_width, self.depth = visual.transformer.width, len(self.tower.blocks)
        self.text_blocks = towers.as_blocks(self.network.transformer)

    @classmethod
    def preprocessing(cls, spec: ClipSpec, size: tuple[int, int] | None) -> Preprocessing:
        found = models.find(spec)
        models.require_weights(spec, found)
        if seen := (spec.size, spec.size) if spec.size else size:
            try:
                models.outline(found, seen).visual.eval()(torch.empty(1, 3, *seen, device="meta"))
            except (AssertionError, RuntimeError, TypeError, ValueError) as error:
                place = "size" if spec.size else "data.image_size"
                raise ShiftkitError(
                    f"{place}: '{spec.name}' cannot take {seen[0]}x{seen[1]} images. "
                    f"Its own size is {models.preprocessing(found).size[0]}."
                ) from error
        return models.preprocessing(found, size)

    @classmethod
    def takes(cls, spec: ClipSpec) -> set[str]:
        plain = towers.is_plain(models.outline(models.find(spec)).visual)
        return spec.gives() if plain else {"text"}

    def encode(self, images: Tensor) -> Tensor:
        return self.network.visual(images)

    def prompted(
        self, images: Tensor, prompts: Sequence[Prompting], shared: dict[str, Any]
    ) -> Tensor:
        return prompted_pass(self.tower, partial(self.normalised, images), prompts, shared)

    def encode_text(self, texts: Sequence[str], context: Tensor | None = None) -> Tensor:
        clip = self.network
        tokens, ends = tokenise(tuple(texts), self.mean.device)
        lead = clip.token_embedding.weight[None, None, tokenizer().sot_token_id]
        rows = clip.token_embedding(tokens)
        if context is not None and len(context) == 1:
            lead = torch.cat([lead, context], 1)
        elif context is not None:
            rows, ends = torch.cat([context, rows], 1), ends + context.shape[1]
        start, length = lead.shape[1], lead.shape[1] + rows.shape[1]
        if length > clip.context_length:
            raise ShiftkitError(
                f"the text '{texts[int(ends.argmax())]}' takes {length} tokens with its context, "
                f"and CLIP reads {clip.context_length}. Shorten the class's name or the context."
            )
        places = clip.positional_embedding
        with self.setup.autocast():
            lead, rows = lead + places[:start], rows + places[start:length]
            last = causal_pass(self.text_blocks, lead, rows, ends)
        return clip.ln_final(last.float()) @ clip.text_projection

    def text_scale(self) -> Tensor:
        return self.network.logit_scale.exp()

    def weights_origin(self) -> str | None:
        if not self.spec.pretrained:
            return None
        name = self.spec.weights or models.find(self.spec).name
        return f"{name} (open_clip {open_clip.__version__})"
