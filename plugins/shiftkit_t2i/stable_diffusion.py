"""A frozen Stable Diffusion pipeline. A run names its weights, and does not store them."""

import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
from torch import Tensor, nn
from transformers import CLIPTextModel, CLIPTokenizer

from shiftkit import ShiftkitError
from shiftkit.parts import Batch, Pretrained, Setup, decode_texts
from shiftkit_t2i.cache import RowCache
from shiftkit_t2i.diffusion import Denoiser, Features
from shiftkit_t2i.published import fetch, loading, weights_file
from shiftkit_t2i.specs import StableDiffusionSpec

# A repository also holds other precisions and formats, several times this size.
FILES = (
    *("model_index.json", "scheduler/*", "tokenizer/*", "*/config.json"),
    *("unet/diffusion_pytorch_model.safetensors", "vae/diffusion_pytorch_model.safetensors"),
    "text_encoder/model.safetensors",
)


class StableDiffusion(Denoiser[StableDiffusionSpec]):
    def __init__(self, spec: StableDiffusionSpec, setup: Setup) -> None:
        folder = fetch(spec.weights, FILES)
        # Each by its own class, since model_index.json could name code to run.
        with loading(spec.weights, "a Stable Diffusion pipeline"):
            file = weights_file(folder / "unet")
            plain = {"low_cpu_mem_usage": False, "local_files_only": True}
            vae = AutoencoderKL.from_pretrained(folder / "vae", **plain)
            unet = UNet2DConditionModel.from_pretrained(folder / "unet", **plain)
            text_encoder = CLIPTextModel.from_pretrained(folder / "text_encoder", dtype="float32")
            tokenizer = CLIPTokenizer.from_pretrained(folder / "tokenizer")
            # DDIM clips by default, which is right for pixels and wrong for latents.
            scheduler = DDIMScheduler.from_pretrained(folder / "scheduler", clip_sample=False)
        if (
            unet.config.addition_embed_type
            or unet.config.time_cond_proj_dim
            or unet.config.in_channels != vae.config.latent_channels
            or scheduler.config.prediction_type == "sample"
        ):
            raise ShiftkitError(
                f"{spec.weights} is not plain Stable Diffusion 1 or 2. SDXL, inpainting and "
                "consistency models are not supported. Name another."
            )
        super().__init__(spec, setup, 3, 2 ** (len(vae.config.block_out_channels) - 1))
        self.vae, self.unet, self.scheduler = vae, unet, scheduler
        self.text_encoder, self.tokenizer = text_encoder, tokenizer
        self.pretrained = Pretrained(spec.weights, file, on_hub=True)
        self.posteriors, self.embeddings = RowCache(spec.cache_gb), RowCache(spec.cache_gb)
        self.requires_grad_(False)

    def trainable(self) -> list[nn.Parameter]:
        return []

    def encode(self, batch: Batch) -> Tensor:
        """A new draw each time, from a mean and deviation that are computed once."""
        assert batch.images is not None
        posterior = self.posteriors.of_images(batch.index, batch.images, self._posterior)
        mean, deviation = posterior.to(self.setup.device).unbind(1)
        return self.vae.config.scaling_factor * (mean + deviation * torch.randn_like(mean))

    def _posterior(self, images: Tensor) -> Tensor:
        posterior = self.vae.encode(self.pixels(images)).latent_dist
        return torch.stack([posterior.mean, posterior.std], 1)

    def decode(self, latents: Tensor) -> Tensor:
        return self.vae.decode(latents / self.vae.config.scaling_factor).sample

    def context(self, batch: Batch, prompt: str | None = None) -> Tensor:
        if prompt is not None:
            return self.embed([prompt] * len(batch))
        encoded = batch.extras.get("caption")
        captions = [""] * len(batch) if encoded is None else decode_texts(encoded)
        return self.embed([self.spec.prompt.replace("{}", caption) for caption in captions])

    def embed(self, texts: list[str]) -> Tensor:
        return self.embeddings.of_texts(texts, self._embed).to(self.setup.device)

    def _embed(self, text: str) -> Tensor:
        config = self.text_encoder.config
        length = min(self.tokenizer.model_max_length, config.max_position_embeddings)
        tokens = self.tokenizer(
            text, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        ).to(self.setup.device)
        mask = tokens.attention_mask if getattr(config, "use_attention_mask", False) else None
        return self.text_encoder(tokens.input_ids, attention_mask=mask)[0]

    def guided(self, noisy: Tensor, t: Tensor, context: Tensor, features: Features) -> Tensor:
        """Classifier-free guidance, with the features in both of its branches."""
        if self.spec.guidance == 1:
            return self.predict(noisy, t, context, features)
        negative = self.embed([self.spec.negative_prompt]).expand_as(context)
        twice = [torch.cat([each, each]) for each in (noisy, *features)]
        away, toward = self.predict(twice[0], t, torch.cat([negative, context]), twice[1:]).chunk(2)
        return away + self.spec.guidance * (toward - away)
