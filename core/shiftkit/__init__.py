"""Adapt image classifiers to new domains.

This module holds the verbs, and what a plugin needs to describe its parts. It imports no torch;
the base classes that parts implement are in `shiftkit.parts`.
"""

from shiftkit.api import check, evaluate, load, plugins, predict, recipes, run
from shiftkit.discovery.hooks import hookimpl
from shiftkit.errors import ShiftkitError, did_you_mean
from shiftkit.recipe.spec import (
    AlignmentSpec,
    BackboneSpec,
    DatasetSpec,
    HeadSpec,
    LossSpec,
    MemorySpec,
    NeckSpec,
    PredictorSpec,
    PromptSpec,
    PseudoLabelerSpec,
    RouterSpec,
    SamplerSpec,
    Spec,
    TextPromptSpec,
    TransformSpec,
)
from shiftkit.recipe.table import RecipePath

__all__ = [
    "AlignmentSpec",
    "BackboneSpec",
    "DatasetSpec",
    "HeadSpec",
    "LossSpec",
    "MemorySpec",
    "NeckSpec",
    "PredictorSpec",
    "PromptSpec",
    "PseudoLabelerSpec",
    "RecipePath",
    "RouterSpec",
    "SamplerSpec",
    "ShiftkitError",
    "Spec",
    "TextPromptSpec",
    "TransformSpec",
    "check",
    "did_you_mean",
    "evaluate",
    "hookimpl",
    "load",
    "plugins",
    "predict",
    "recipes",
    "run",
]
