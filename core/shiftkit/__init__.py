"""Adapt image classifiers to new domains.

This module holds the verbs, and what a plugin needs to describe its parts. It imports no torch;
the base classes that parts implement are in `shiftkit.parts`. Plugins add verbs of their own,
such as `shiftkit.verify`.
"""

from typing import TYPE_CHECKING

from shiftkit.adaptation import adapt
from shiftkit.api import check, fingerprint, plugins, recipes, run
from shiftkit.data.classes import class_key
from shiftkit.data.listing import Images
from shiftkit.data.lists import as_cell, read_list
from shiftkit.discovery.hooks import hookimpl
from shiftkit.discovery.local import add_plugin, register
from shiftkit.discovery.verbs import plugin_verb
from shiftkit.errors import ShiftkitError, did_you_mean, some_of
from shiftkit.importing.description import Description
from shiftkit.models import AnyModel, evaluate, load, load_each, predict
from shiftkit.recipe.network import NetworkSpec
from shiftkit.recipe.spec import (
    AlignmentSpec,
    BackboneSpec,
    DatasetSpec,
    GuardSpec,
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
from shiftkit.runs.folder import replacing, run_subfolder
from shiftkit.scaffold import new_plugin

if TYPE_CHECKING:  # for annotations only, since it needs torch
    from shiftkit.runs.stored import Run as Run

__all__ = [
    "AlignmentSpec",
    "AnyModel",
    "BackboneSpec",
    "DatasetSpec",
    "Description",
    "GuardSpec",
    "HeadSpec",
    "Images",
    "LossSpec",
    "MemorySpec",
    "NeckSpec",
    "NetworkSpec",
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
    "adapt",
    "add_plugin",
    "as_cell",
    "check",
    "class_key",
    "did_you_mean",
    "evaluate",
    "fingerprint",
    "hookimpl",
    "load",
    "load_each",
    "new_plugin",
    "plugins",
    "predict",
    "read_list",
    "recipes",
    "register",
    "replacing",
    "run",
    "run_subfolder",
    "some_of",
]

__getattr__ = plugin_verb
