"""The folder that `verify` writes. A CSV file in it may hold labels, and is never replaced."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

import shiftkit
from shiftkit import Images, ShiftkitError, replacing, some_of
from shiftkit_verify.folder import Folder
from shiftkit_verify.interval import Counts
from shiftkit_verify.labels import choices, read_labels, write_labels
from shiftkit_verify.page import Item, write_page
from shiftkit_verify.sample import ROUNDS
from shiftkit_verify.study import Study
from shiftkit_verify.verdict import BLANK, Verdict, judge

SAMPLE, VERDICT = "sample.json", "verdict.json"
LISTS = ("to-label.csv", "to-label-2.csv")
PAGES = ("label.html", "label-2.html")
SAVED = ("labels.csv", "labels-2.csv")


@dataclass(frozen=True)
class Request:
    """Images that wait for labels."""

    paths: list[str]
    csv: Path
    page: Path
    saved_as: str  # the name of the file that the page saves


@dataclass(frozen=True)
class Verification:
    folder: Path
    images: int
    disagreements: int
    verdict: Verdict | None  # None until there are labels
    request: Request | None  # None when more labels would not help
    warnings: list[str]


def compare(
    old: shiftkit.Run,
    new: shiftkit.Run,
    images: Images,
    out: Path,
    files: Sequence[Path],
    seed: int | None,
    progress: bool,
) -> Verification:
    folder = Folder(images, old.classes)
    if (out / SAMPLE).exists():
        study = Study.read(out / SAMPLE)
        study.check_models(old, new, out)
        if seed not in (None, study.seed):
            raise ShiftkitError(
                f"the sample in {out} was drawn with --seed {study.seed}. Choose another --out."
            )
        warnings = study.check_images(folder, out, judging=bool(files))
    else:
        _check_free(out, files)
        study, warnings = Study.begin(old, new, folder, seed or 0, progress), []
        study.write(out / SAMPLE)
    if unreadable := study.unreadable:
        warnings.append(f"These images cannot be read, and are left out: {some_of(unreadable)}.")

    sample = study.sample()
    labels, verdict = np.full(len(sample), BLANK), None
    request: Request | None = _ask(study, folder, out, 1, labels)
    if files or not len(sample):
        labels = read_labels(files, study, folder)
        warnings += _forget_replaced(labels, study, folder)
        verdict = judge(sample, labels)
        warnings += verdict.warnings
        verdict = replace(verdict, warnings=warnings)
        with replacing(out / VERDICT) as draft:
            draft.write_text(json.dumps(asdict(verdict), indent=2) + "\n", encoding="utf-8")
        more = verdict.verdict == "unclear" and verdict.round == 1 and len(sample) > ROUNDS[0]
        request = _ask(study, folder, out, 2, labels) if more else None
    return Verification(out, sample.images, len(sample), verdict, request, warnings)


def _check_free(out: Path, files: Sequence[Path]) -> None:
    if out.exists() and not out.is_dir():
        raise ShiftkitError(f"{out} is a file. Choose another --out.")
    given = {file.resolve() for file in files}
    for path in (out / name for name in (*LISTS, *PAGES, VERDICT)):
        if path.exists() and path.resolve() not in given:
            raise ShiftkitError(f"{path} exists, with no {SAMPLE} beside it. Choose another --out.")


def _ask(study: Study, folder: Folder, out: Path, rounds: int, labels: Counts) -> Request:
    """Writes a round's list and page. The second has the first's labels, so one file has all."""
    names = choices(study) | {BLANK: ""}
    asked = zip(study.disputed[: ROUNDS[rounds - 1]], labels, strict=False)
    # In order of content, the picked images do not stand out.
    ordered = sorted(asked, key=lambda pair: (pair[1] == BLANK, pair[0].content))
    items = [Item(each.path, folder.paths.get(each.content), names[n]) for each, n in ordered]
    waiting = [item.path for item in items if not item.label]
    request = Request(waiting, out / LISTS[rounds - 1], out / PAGES[rounds - 1], SAVED[rounds - 1])
    if not request.csv.exists():
        write_labels(request.csv, [(item.path, item.label) for item in items])
    if rounds > 1 or not request.page.exists():
        identity = json.dumps([study.classes, sorted(each.content for each, _ in ordered)])
        write_page(request.page, items, list(choices(study).values()), request.saved_as, identity)
    return request


def _forget_replaced(labels: Counts, study: Study, folder: Folder) -> list[str]:
    """Blanks the label of a file that now holds another picture. Returns warnings."""
    replaced = {
        row: each.path
        for row, each in enumerate(study.disputed)
        if labels[row] != BLANK and folder.contents.get(each.path, each.content) != each.content
    }
    labels[list(replaced)] = BLANK
    warning = (
        f"These files have changed, so their labels count as blank: {some_of(replaced.values())}."
    )
    return [warning] if replaced else []
