"""One offline page, from the files of a run folder and the samples of its scored sets."""

import base64
import json
import shlex
import tomllib
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from numpy.typing import NDArray
from PIL import Image

from shiftkit import replacing
from shiftkit.parts import SetSample, data_url
from shiftkit_report import scores
from shiftkit_report.curves import loss_curves
from shiftkit_report.embedding import embed

MOST_THUMBNAILS = 24
THUMBNAIL_SIDE = 128


def write_report(folder: Path, samples: Mapping[str, SetSample]) -> None:
    manifest = json.loads((folder / "manifest.json").read_bytes())
    metrics = json.loads((folder / "metrics.json").read_bytes())
    events = [json.loads(line) for line in (folder / "log.jsonl").read_bytes().splitlines()]
    recipe = (folder / "recipe.toml").read_text(encoding="utf-8")
    before, after = metrics.get("before", {}), metrics["after"]
    names = scores.by_interest(after)
    samples = {name: samples[name] for name in names if name in samples}
    page = _template().render(
        manifest=manifest,
        metrics=metrics,
        outcome=scores.outcome(metrics),
        decisions=_decisions(events),
        sets=[(name, after[name], before.get(name)) for name in names],
        verify=_verify_command(folder, tomllib.loads(recipe)),
        embedding=embed(samples, manifest["classes"], ["before", "after"] if before else ["after"]),
        changes=_some_changes(samples),
        pictures={file.stem: _as_url(file) for file in sorted(folder.glob("pictures/*.png"))},
        curves=loss_curves(events),
        recipe=recipe,
    )
    with replacing(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("shiftkit_report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": scores.percent,
        "number": "{:,}".format,
        "thumbnail": _thumbnail,
        "file_name": lambda path: Path(path).name,
    }
    environment.globals |= {"class_rows": scores.class_rows, "most_rows": scores.MOST_ROWS}
    return environment.get_template("report.html.jinja")


def _verify_command(folder: Path, tables: Mapping[str, Any]) -> str:
    """Against the model that it started from, or the original if the run has taken its place."""
    old = folder / tables["from"] if "from" in tables else "OLD"
    if isinstance(old, Path) and old.resolve().is_relative_to(folder.resolve()):
        old = folder / "original"
    targets = [each for each in tables["data"].get("target", ()) if isinstance(each, str)]
    words = (old, folder, targets[-1] if targets else "IMAGES")
    return shlex.join(["shiftkit", "verify", *map(str, words), "--out", "check"])


def _decisions(events: list[dict[str, Any]]) -> dict[tuple[str, str], Counter[str]]:
    """The reasons, by stage and outcome. A run in chunks may decide hundreds of times."""
    reasons: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for event in (each for each in events if each["event"] == "decision"):
        reasons[event["stage"], event["outcome"]][event["reason"]] += 1
    return reasons


def _some_changes(samples: Mapping[str, SetSample]) -> list[Any]:
    """From each set in turn."""
    turns = zip_longest(*(each.changes for each in samples.values()))
    return [change for turn in turns for change in turn if change][:MOST_THUMBNAILS]


def _thumbnail(pixels: NDArray[np.uint8]) -> str:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return data_url(image, THUMBNAIL_SIDE)


def _as_url(png: Path) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.read_bytes()).decode()}"
