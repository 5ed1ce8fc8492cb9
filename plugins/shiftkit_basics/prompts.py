from functools import partial

import torch
from torch import nn

from shiftkit import ShiftkitError
from shiftkit.parts import Episode, PerDomain, Prompt, Prompting, Setup, View
from shiftkit_basics import LearnedPromptSpec


class LearnedPrompt(Prompt[LearnedPromptSpec]):
    def __init__(self, spec: LearnedPromptSpec, setup: Setup) -> None:
        super().__init__(spec, setup)
        backbone = setup.part("backbone")
        if max(spec.blocks) >= backbone.depth:
            raise ShiftkitError(
                f"model.prompts: the backbone has no block {max(spec.blocks)}. "
                f"Choose `blocks` from 0 to {backbone.depth - 1}."
            )
        width = backbone.token_width
        low, high = sorted(spec.initial_range or (-(width**-0.5), width**-0.5))
        self.initialise = partial(nn.init.uniform_, a=low, b=high)
        shape = (len(spec.blocks), 2 if spec.form == "prefixes" else 1, spec.length, width)
        if spec.shared:
            self.rows = nn.Parameter(self.initialise(torch.empty(shape)))
        else:
            self.own = PerDomain(*shape)

    def begin_episode(self, episode: Episode) -> None:
        if not self.spec.shared:
            self.own.begin(episode, self.initialise, self.spec.inherit)

    def forward(self, view: View) -> Prompting:
        if self.spec.shared:
            rows = self.rows.expand(view.batch.index.shape[0], *self.rows.shape)
        else:
            rows = self.own(view.route)
        by_block = dict(zip(self.spec.blocks, rows.unbind(1), strict=True))
        if self.spec.form == "tokens":
            return Prompting(tokens={block: each[:, 0] for block, each in by_block.items()})
        return Prompting(prefixes={n: (each[:, 0], each[:, 1]) for n, each in by_block.items()})
