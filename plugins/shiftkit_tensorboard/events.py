"""Lines of `log.jsonl` as records of an event file."""

import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from shiftkit import ShiftkitError, run_subfolder

try:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter
except ModuleNotFoundError as error:
    raise ShiftkitError("TensorBoard is missing: pip install 'shiftkit[tensorboard]'") from error

SUBFOLDER = "tensorboard"
SCORES = ("accuracy", "balanced_accuracy", "confidence", "changed", "routing")


def rewrite(run: Path) -> Path:
    """Writes the whole log so far, in place of any earlier event file."""
    log = run / "log.jsonl"
    if not log.is_file():
        raise ShiftkitError(f"{run} has no log.jsonl. Give the --out of a `shiftkit run`.")
    # A run that is going, or was killed, may have written half of its last line.
    lines = [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]
    started = log.stat().st_mtime - (lines[-1]["elapsed"] if lines else 0)
    folder = run_subfolder(run, SUBFOLDER)
    for earlier in _files(folder):
        earlier.unlink()
    # TensorBoard follows a file by its offset, so what is rewritten needs a later name.
    with (folder / f"events.out.tfevents.{time.time_ns()}.shiftkit").open("wb") as file:
        version = Event(wall_time=started, file_version="brain.Event:2")
        RecordWriter(file).write(version.SerializeToString())
        for line in lines:
            _write(file, line, started + line["elapsed"])
    return folder


def append(run: Path, line: Mapping[str, Any]) -> None:
    for path in _files(run / SUBFOLDER):
        with path.open("ab") as file:
            _write(file, line, time.time())


def _files(folder: Path) -> list[Path]:
    return list(folder.glob("events.out.tfevents.*.shiftkit"))


def _write(file: BinaryIO, line: Mapping[str, Any], wall_time: float) -> None:
    for tag, value, step in scalars(line):
        if isinstance(value, int | float):
            event = Event(wall_time=wall_time, step=step)
            event.summary.value.add(tag=tag, simple_value=value)
            RecordWriter(file).write(event.SerializeToString())


def scalars(line: Mapping[str, Any]) -> Iterator[tuple[str, object, int]]:
    """Tag, value and step. Steps start again in each stage, so each has tags of its own."""
    model = f" of model {line['member']}" if line.get("member") else ""
    stage = f"{line.get('episode')} {line.get('stage')}{model}"
    match line["event"]:
        case "train":
            for group in ("losses", "lr", "statistics"):
                for name, value in line.get(group, {}).items():
                    yield f"{stage}/{group}/{name}", value, line["step"]
        case "validate":
            yield f"{stage}/validation", line["accuracy"], line["step"]
        case "fit":
            for name, value in (line.get("statistics") or {}).items():
                yield f"{stage}/fit/{line['part']}/{name}", value, line.get("epoch") or 0
        case "score":
            for name, scores in line["sets"].items():
                for measure in SCORES:
                    yield f"scores/{name}/{measure}", scores.get(measure), line["episode"]
