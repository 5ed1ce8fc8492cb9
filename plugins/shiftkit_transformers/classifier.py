import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification

from shiftkit import ShiftkitError, some_of
from shiftkit.parts import Blueprint, Network, Preprocessing
from shiftkit_transformers import TransformersSpec
from shiftkit_transformers.processors import preprocessing_like


class Transformers(Network[TransformersSpec]):
    @classmethod
    def create(
        cls, spec: TransformersSpec, outputs: int, preprocessing: Preprocessing
    ) -> nn.Module:
        config = AutoConfig.for_model(**json.loads(spec.config), num_labels=outputs)
        return AutoModelForImageClassification.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )

    @classmethod
    def published(cls, place: str, config: Mapping[str, Any]) -> Blueprint:
        if config.get("problem_type") in ("multi_label_classification", "regression"):
            raise ShiftkitError(
                f"{place} was trained for {config['problem_type']}. Give a single-label model."
            )
        try:
            network, loaded = AutoModelForImageClassification.from_pretrained(
                place, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
        except Exception as error:  # the hub client, its transport and the loaders share no base
            reason = str(error).strip().partition("\n")[0][:200]
            raise ShiftkitError(
                f"transformers did not load {place} as an image classifier ({reason}). "
                "Check its files, or the network."
            ) from error
        if missing := loaded["missing_keys"]:
            raise ShiftkitError(
                f"{place} has no weights for {some_of(sorted(missing), 3)}. "
                "Give a trained classifier."
            )
        settings = json.loads(network.config.to_json_string(use_diff=False))
        for key in ("id2label", "label2id", "num_labels", "_name_or_path", "auto_map"):
            settings.pop(key, None)
        names = network.config.id2label
        return Blueprint(
            TransformersSpec(config=json.dumps(settings)),
            _preprocessing(place),
            network.state_dict(),
            len(names),
            [names[number] for number in range(len(names))] if len(names) > 1 else None,
        )


def _preprocessing(place: str) -> Preprocessing | None:
    try:
        processor = AutoImageProcessor.from_pretrained(place, trust_remote_code=False)
    except OSError, ValueError:  # `save_pretrained` on a model alone writes none
        return None
    return preprocessing_like(processor)
