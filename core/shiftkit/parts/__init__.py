"""The base class of each extension point, and the values that parts receive and return."""

from shiftkit.data.batch import Batch, Labels, as_float
from shiftkit.data.extras import decode_texts
from shiftkit.data.images import read_images
from shiftkit.data.inline import data_url
from shiftkit.data.listing import list_images
from shiftkit.data.preprocessing import Preprocessing, crop_share
from shiftkit.engine.rows import Rows
from shiftkit.engine.step import Step
from shiftkit.engine.view import View
from shiftkit.evaluation.set_sample import SetSample
from shiftkit.parts.alignment import Alignment
from shiftkit.parts.backbone import Backbone, as_grey
from shiftkit.parts.base import Part, Pretrained, Resizable, Setup, Statistics
from shiftkit.parts.dataset import Dataset
from shiftkit.parts.guard import Guard, Verdict
from shiftkit.parts.head import Head, Neck
from shiftkit.parts.loss import Loss, Terms, entropy, weighted_mean
from shiftkit.parts.memory import Memory, rank_in_class
from shiftkit.parts.network import Blueprint, Network, as_input, probe_images, set_linear
from shiftkit.parts.per_domain import PerDomain, pick
from shiftkit.parts.predictor import Predictor
from shiftkit.parts.prompt import Prompt, Prompting, TextPrompt
from shiftkit.parts.pseudo_labeler import PseudoLabeler, WholeSetLabeler
from shiftkit.parts.router import Router
from shiftkit.parts.sampler import Sampler
from shiftkit.parts.transform import Transform
from shiftkit.recipe.scenario import Episode

__all__ = [
    "Alignment",
    "Backbone",
    "Batch",
    "Blueprint",
    "Dataset",
    "Episode",
    "Guard",
    "Head",
    "Labels",
    "Loss",
    "Memory",
    "Neck",
    "Network",
    "Part",
    "PerDomain",
    "Predictor",
    "Preprocessing",
    "Pretrained",
    "Prompt",
    "Prompting",
    "PseudoLabeler",
    "Resizable",
    "Router",
    "Rows",
    "Sampler",
    "SetSample",
    "Setup",
    "Statistics",
    "Step",
    "Terms",
    "TextPrompt",
    "Transform",
    "Verdict",
    "View",
    "WholeSetLabeler",
    "as_float",
    "as_grey",
    "as_input",
    "crop_share",
    "data_url",
    "decode_texts",
    "entropy",
    "list_images",
    "pick",
    "probe_images",
    "rank_in_class",
    "read_images",
    "set_linear",
    "weighted_mean",
]
