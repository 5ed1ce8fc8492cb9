"""The whole classifier as one ONNX graph."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import shiftkit
from shiftkit import ShiftkitError, replacing
from shiftkit.parts import Part, probe_images
from shiftkit_export.files import (
    PROBES,
    TOLERANCE,
    Exported,
    metadata,
    outputs_in_words,
    require_free,
)

INPUT, OUTPUT = "images", "probabilities"


def write_onnx(run: shiftkit.Run, path: Path, overwrite: bool) -> Exported:
    require_free(path, run, overwrite)
    try:
        import onnxruntime
        import onnxscript  # noqa: F401  (torch's exporter needs it)
    except ModuleNotFoundError as error:
        raise ShiftkitError(f"ONNX needs {error.name}: pip install 'shiftkit[onnx]'") from error
    module = run.as_module().eval().requires_grad_(False)
    _require_expressible(module)
    images = probe_images(PROBES, run.preprocessing)
    # With gradients on, as in a training step, no part branches on a tensor's values.
    with torch.enable_grad():
        # This pass also settles what is computed once, such as the embeddings of class names.
        wanted = module(images).numpy()
        program = _trace(module, images[:2])
    if isinstance(program.model.graph.inputs[0].shape[0], int):
        problem = "its code fixes the batch size, as len(x) does where x.shape[0] would not"
        raise ShiftkitError(_refusal(problem))
    program.model.metadata_props.update(metadata(run))
    program.model.doc_string = usage = _usage(run)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths

    with replacing(path) as draft:
        draft.write_bytes(_serialised(program))
        try:
            session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])
            # Neither of these batches has the size that was traced.
            whole, alone = (session.run(None, {INPUT: n.numpy()})[0] for n in (images, images[:1]))
        except Exception as error:  # its errors share no base
            raise ShiftkitError(_refusal(f"onnxruntime cannot run it ({_cause(error)})")) from error
        difference = float(np.abs(np.vstack([whole - wanted, alone - wanted[:1]])).max())
        if not difference <= TOLERANCE:
            problem = f"under onnxruntime its probabilities are off by {difference:.2g}"
            raise ShiftkitError(_refusal(problem))
    return Exported([path], difference, usage)


def _require_expressible(module: nn.Module) -> None:
    for spec in (part.spec for part in module.modules() if isinstance(part, Part)):
        if spec.kind == "router" and spec.routed_together() > 1:
            raise ShiftkitError(_refusal(f"its router '{spec.use}' routes whole batches together"))
        if spec.kind == "sampler":
            raise ShiftkitError(
                _refusal(f"it refines each prediction with the sampler '{spec.use}'")
            )


def _trace(module: nn.Module, example: Tensor) -> Any:
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                module,
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                custom_translation_table={torch.ops.aten._cdist_forward.default: _distances},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise ShiftkitError(_refusal(f"torch cannot trace it ({_cause(error)})")) from error
    finally:
        log.setLevel(level)


def _distances(x1: Any, x2: Any, p: float, compute_mode: int | None = None) -> Any:
    """`torch.cdist`, which routers use and ONNX lacks."""
    from onnxscript import opset18 as op

    gaps = op.Abs(op.Sub(op.Unsqueeze(x1, [-2]), op.Unsqueeze(x2, [-3])))
    return op.Pow(op.ReduceSum(op.Pow(gaps, float(p)), [-1], keepdims=0), 1 / p)


def _serialised(program: Any) -> bytes:
    weights = program.model.graph.initializers.values()
    if sum(each.const_value.nbytes for each in weights) >= 2**31:
        raise ShiftkitError(_refusal("its weights are over the 2 GB that one file can hold"))
    return program.model_proto.SerializeToString()


def _usage(run: shiftkit.Run) -> str:
    preprocessing = run.preprocessing
    height, width = preprocessing.size
    return (
        f"Input '{INPUT}': float32 [batch, {preprocessing.channels}, {height}, {width}]. "
        f"{preprocessing.in_words(normalised=False)}. The graph normalises.\n"
        f"Output '{OUTPUT}': {outputs_in_words(run)}"
    )


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:200]


def _refusal(reason: str) -> str:
    return f"this model cannot be written as ONNX: {reason}. Use --format bundle."
