"""A Stable Diffusion pipeline with random weights, as `save_pretrained` writes a real one."""

import string
import tempfile
from functools import cache

import torch

WIDTHS = (8, 16)
_folders = []  # they last as long as the process


@cache
def tiny_pipeline(prediction_type="epsilon"):
    from diffusers import (
        AutoencoderKL,
        PNDMScheduler,
        StableDiffusionPipeline,
        UNet2DConditionModel,
    )
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    words = ["<|startoftext|>", "<|endoftext|>", *letters]
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        pipeline = StableDiffusionPipeline(
            vae=AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 2,
                up_block_types=("UpDecoderBlock2D",) * 2,
                block_out_channels=(4, 8),
                norm_num_groups=2,
            ),
            unet=UNet2DConditionModel(
                sample_size=8,
                down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
                up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
                block_out_channels=WIDTHS,
                layers_per_block=1,
                norm_num_groups=2,
                cross_attention_dim=8,
                attention_head_dim=2,
            ),
            text_encoder=CLIPTextModel(
                CLIPTextConfig(
                    vocab_size=len(words),
                    hidden_size=8,
                    intermediate_size=8,
                    num_hidden_layers=1,
                    num_attention_heads=2,
                    bos_token_id=0,
                    eos_token_id=1,
                )
            ),
            tokenizer=CLIPTokenizer(
                vocab={word: n for n, word in enumerate(words)}, merges=[], model_max_length=77
            ),
            scheduler=PNDMScheduler(
                beta_start=0.00085,
                beta_end=0.012,
                beta_schedule="scaled_linear",
                skip_prk_steps=True,
                steps_offset=1,
                prediction_type=prediction_type,
            ),
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )
    _folders.append(tempfile.TemporaryDirectory())
    pipeline.save_pretrained(_folders[-1].name)
    return _folders[-1].name


def small_diffusion(recipe):
    """Changes that make a recipe's denoiser quick, and keep it off the network."""
    changes = {}
    for name, part in recipe.parts.items():
        if part.use == "stable-diffusion":
            changes[f"parts.{name}"] = {"weights": tiny_pipeline(), "steps": 2}
            changes["data.image_size"] = 16
        elif part.use == "small-denoiser":
            changes[f"parts.{name}"] = {"widths": [16, 16], "steps": 2}
        elif part.use == "rendered":
            changes[f"parts.{name}"] = {"size": 20, "least_fidelity": -1}
    return changes
