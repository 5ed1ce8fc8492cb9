"""What every denoiser is, and the two things done with one: its loss, and sampling."""

import math
from collections.abc import Sequence

import torch
from diffusers import DDIMScheduler, UNet2DConditionModel
from torch import Tensor

from shiftkit import ShiftkitError
from shiftkit.parts import Batch, Episode, Sampler, Setup
from shiftkit_t2i.conditions import conform
from shiftkit_t2i.specs import SmallDenoiserSpec, StableDiffusionSpec

# What an adapter adds to each level of the UNet's encoder. Empty for none.
type Features = Sequence[Tensor]


def timesteps(u: Tensor, count: int, cubic: bool) -> Tensor:
    """t = ⌊(1 − u³)T⌋ or ⌊uT⌋, for u in [0, 1). In float32, 1 − u³ is often 1, hence the clamp."""
    return ((1 - u**3 if cubic else u) * count).long().clamp_max(count - 1)


def steered_steps(until: float, steps: int) -> int:
    """⌈τN⌉, but 0.14 × 50 is 7."""
    return math.ceil(round(until * steps, 9))


class Denoiser[S: StableDiffusionSpec | SmallDenoiserSpec](Sampler[S]):
    """A UNet over latents, which are `downscale` times smaller than images on each side."""

    unet: UNet2DConditionModel
    scheduler: DDIMScheduler
    # The domains that the latest episode is about.
    episode_domains: Tensor

    def __init__(self, spec: S, setup: Setup, channels: int, downscale: int) -> None:
        super().__init__(spec, setup)
        self.channels, self.downscale = channels, downscale
        self.size = (spec.size, spec.size) if spec.size else setup.preprocessing.size
        if any(side % downscale for side in self.size):
            raise ShiftkitError(
                f"'{spec.use}' needs sides that are multiples of {downscale}, and its images are "
                f"{self.size[0]} by {self.size[1]}. Change --image-size, or give the part a `size`."
            )
        self.register_buffer("episode_domains", torch.zeros(1, dtype=torch.long))

    def begin_episode(self, episode: Episode) -> None:
        self.episode_domains = self.episode_domains.new_tensor(episode.sets[episode.kind])

    def encode(self, batch: Batch) -> Tensor:
        """z₀, the latents of the rows' images."""
        raise NotImplementedError

    def decode(self, latents: Tensor) -> Tensor:
        """Images in about [−1, 1]."""
        raise NotImplementedError

    def context(self, batch: Batch, prompt: str | None = None) -> Tensor:
        """What the UNet attends to for each row [B, L, D]."""
        raise NotImplementedError

    def looks(self) -> Tensor:
        """The domains whose look new images get."""
        return self.episode_domains

    def in_new_look(self, batch: Batch) -> Batch:
        looks = self.looks()
        return batch.replace(domain=looks[torch.randint_like(batch.domain, len(looks))])

    def predict(self, noisy: Tensor, t: Tensor, context: Tensor, features: Features) -> Tensor:
        with self.setup.autocast():
            # The UNet empties the list that it is given.
            added = list(features) or None
            output = self.unet(noisy, t, context, down_intrablock_additional_residuals=added)
        return output.sample.float()

    def guided(self, noisy: Tensor, t: Tensor, context: Tensor, features: Features) -> Tensor:
        """The prediction that sampling follows."""
        return self.predict(noisy, t, context, features)

    def error(self, batch: Batch, context: Tensor, features: Features, cubic: bool) -> Tensor:
        """The mean of (ε − UNet(zₜ, t, context, features))², or of the same for the velocity."""
        clean, scheduler = self.encode(batch), self.scheduler
        t = timesteps(torch.rand(len(clean), device=clean.device), len(scheduler), cubic)
        wanted = noise = torch.randn(clean.shape, device=clean.device)
        if scheduler.config.prediction_type == "v_prediction":
            wanted = scheduler.get_velocity(clean, noise, t)
        noisy = scheduler.add_noise(clean, noise, t)
        return (wanted - self.predict(noisy, t, context, features)).square().mean()

    def noise(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Drawn on the CPU, so that a seed means the same on any device."""
        shape = (self.unet.config.in_channels, *(side // self.downscale for side in self.size))
        return torch.randn(count, *shape, generator=generator).to(self.setup.device)

    @torch.no_grad()
    def sample(
        self, noise: Tensor, context: Tensor, features: Features = (), until: float = 1.0
    ) -> Tensor:
        """Images in [0, 1] by DDIM. The features steer the share `until` of its steps."""
        if self.spec.steps >= len(self.scheduler):
            raise ShiftkitError(f"sampling takes fewer than {len(self.scheduler)} steps.")
        self.scheduler.set_timesteps(self.spec.steps)
        latents, steered = noise, steered_steps(until, self.spec.steps)
        for done, t in enumerate(self.scheduler.timesteps):
            prediction = self.guided(latents, t, context, features if done < steered else ())
            latents = self.scheduler.step(prediction, t, latents).prev_sample
        return (self.decode(latents) / 2 + 0.5).clamp(0, 1)

    def draw(self, count: int) -> Batch:
        index = torch.full((count,), -1, device=self.setup.device)
        batch = self.in_new_look(Batch(index, index))
        images = self.sample(self.noise(count), self.context(batch))
        seen = self.setup.preprocessing
        return batch.replace(images=conform(images, seen.channels, seen.size))

    def pixels(self, images: Tensor) -> Tensor:
        """Any images, at its own size and in [−1, 1]."""
        return 2 * conform(images, self.channels, self.size) - 1
