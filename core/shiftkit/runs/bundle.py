"""A copy of a run that holds the hub weights which the run only names."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from shiftkit.errors import ShiftkitError
from shiftkit.runs.fingerprint import file_hash
from shiftkit.runs.folder import FILES, OWN_FOLDER, RunFolder, write_json
from shiftkit.runs.tensors import write_tensors
from shiftkit.runs.writing import writing

# Gives the parts of the run in a folder, by name.
type PartsOf = Callable[[RunFolder], Mapping[str, Any]]


def write_bundle(run: RunFolder, out: RunFolder, overwrite: bool, parts_of: PartsOf) -> None:
    ours, theirs = run.path.resolve(), out.path.resolve()
    if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
        raise ShiftkitError(f"{out.path} overlaps the run itself. Choose another --out.")
    out.check_free(overwrite)
    # The run, and those that it keeps inside. All is fetched before anything is written.
    subfolders = [marker.parent for marker in run.path.glob(f"*/{OWN_FOLDER}")]
    inner = [file.parent for each in subfolders for file in each.rglob(run.manifest.name)]
    fetched = {
        folder.path: _frozen_state(folder, parts_of)
        for folder in map(RunFolder, [run.path, *inner])
        if (folder.find_manifest() or {}).get("frozen")
    }
    with writing(out, overwrite, resume=False) as draft:
        for each in subfolders:
            shutil.copytree(each, draft.path / each.name, dirs_exist_ok=True)
        for name in (name for name in FILES if (run.path / name).is_file()):
            draft.path.mkdir(exist_ok=True)
            shutil.copyfile(run.path / name, draft.path / name)
        for path, state in fetched.items():
            _add_weights(RunFolder(draft.path / Path(path).relative_to(run.path)), state)


def _frozen_state(folder: RunFolder, parts_of: PartsOf) -> dict[str, torch.Tensor]:
    manifest, parts = folder.read_manifest(), parts_of(folder)
    return {
        f"{member}.{name}.{key}": tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for member in range(len(manifest["members"]))
        for name in manifest["frozen"]
        for key, tensor in parts[name].state_dict().items()
    }


def _add_weights(folder: RunFolder, state: dict[str, torch.Tensor]) -> None:
    manifest = folder.read_manifest()
    write_tensors(folder.weights, load_file(folder.weights) | state)
    hashes = manifest["sha256"] | {folder.weights.name: file_hash(folder.weights)}
    bundled = {"frozen": {}, "bundled": manifest["frozen"], "sha256": hashes}
    write_json(folder.manifest, manifest | bundled)
