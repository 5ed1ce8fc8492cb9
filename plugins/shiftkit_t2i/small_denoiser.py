"""A denoiser that is cheap enough to train from nothing on a CPU."""

import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from shiftkit import ShiftkitError
from shiftkit.parts import Batch, Episode, Setup
from shiftkit_t2i.diffusion import Denoiser
from shiftkit_t2i.specs import NORM_GROUPS, SmallDenoiserSpec

TOKEN_WIDTH = 32


class SmallDenoiser(Denoiser[SmallDenoiserSpec]):
    """Its latents are the pixels themselves, with each patch folded into channels."""

    trained: Tensor  # [domains]: whose token has been learnt

    def __init__(self, spec: SmallDenoiserSpec, setup: Setup) -> None:
        super().__init__(spec, setup, setup.preprocessing.channels, spec.patch)
        folded, levels = self.channels * spec.patch**2, len(spec.widths)
        if folded > spec.widths[0]:
            raise ShiftkitError(
                f"'{spec.use}' folds each patch into {folded} channels, and its first level has "
                f"only {spec.widths[0]}. Raise `widths`, or lower `patch`."
            )
        self.unet = UNet2DConditionModel(
            in_channels=folded,
            out_channels=folded,
            block_out_channels=tuple(spec.widths),
            layers_per_block=1,
            # Only a block with attention takes an adapter's features before it downsamples.
            down_block_types=("CrossAttnDownBlock2D",) * (levels - 1) + ("DownBlock2D",),
            mid_block_type=None,
            up_block_types=("UpBlock2D",) * levels,
            only_cross_attention=True,  # so that the cost grows no faster than the area
            cross_attention_dim=TOKEN_WIDTH,
            attention_head_dim=1,
            norm_num_groups=NORM_GROUPS,
        )
        self.scheduler = DDIMScheduler(
            beta_schedule="squaredcos_cap_v2",
            prediction_type="v_prediction",
            timestep_spacing="trailing",
        )
        self.tokens = nn.Parameter(torch.zeros(0, 1, TOKEN_WIDTH))
        self.register_buffer("trained", torch.zeros(0, dtype=torch.bool))

    def begin_episode(self, episode: Episode) -> None:
        super().begin_episode(episode)
        new = max(max(episode.domains) + 1 - len(self.tokens), 0)
        self.tokens.data = torch.cat(
            [self.tokens, torch.randn(new, 1, TOKEN_WIDTH).to(self.tokens)]
        )
        self.trained = torch.cat([self.trained, self.trained.new_zeros(new)])

    def encode(self, batch: Batch) -> Tensor:
        assert batch.images is not None
        return pixel_unshuffle(self.pixels(batch.images), self.downscale)

    def decode(self, latents: Tensor) -> Tensor:
        return pixel_shuffle(latents, self.downscale)

    def context(self, batch: Batch, prompt: str | None = None) -> Tensor:
        if prompt:
            raise ShiftkitError(
                f"'{self.spec.use}' reads no text. Leave out --prompt; --domain chooses a look."
            )
        if self.training:
            self.trained.index_fill_(0, batch.domain, True)
        return self.tokens[batch.domain]

    def looks(self) -> Tensor:
        """Of the episode's domains those that it has learnt, or failing that, any that it has."""
        own = self.episode_domains[self.trained[self.episode_domains]]
        choices = (own, self.trained.nonzero()[:, 0], self.episode_domains)
        return next(each for each in choices if len(each))
