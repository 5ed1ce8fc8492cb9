"""The command, and what it prints."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Unpack

from typer import Argument, Option

import shiftkit_verify
from shiftkit import Description

if TYPE_CHECKING:
    from shiftkit_verify.verdict import Verdict
    from shiftkit_verify.workspace import Request

MOST_CLASSES_SHOWN = 20


def verify(
    old: Annotated[str, Argument(metavar="OLD", help="The model in use.")],
    new: Annotated[str, Argument(metavar="NEW", help="The model that would replace it.")],
    images: Annotated[Path, Argument(metavar="IMAGES", help="A folder or a list.")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets the sample, and later the verdict.")],
    labels: Annotated[
        list[Path] | None, Option(metavar="FILE.csv", help="The sample's labels. Can be repeated.")
    ] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="Fixes the sample.")] = None,
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")] = "auto",
    **described: Unpack[Description],
) -> None:
    """Find out from 50 labels whether a new model beats an old one."""
    result = shiftkit_verify.verify(
        old, new, images, out=out, labels=labels, seed=seed, device=device, **described
    )
    print(f"The models disagree on {result.disagreements:,} of {result.images:,} images.")
    if result.verdict:
        _show_verdict(result.verdict)
    for warning in result.warnings:
        print(f"Warning: {warning}")
    if result.verdict:
        print(f"Saved in {result.folder / 'verdict.json'}")
    if result.request:
        _show_request(result.request, again=bool(result.verdict))


def _show_verdict(verdict: Verdict) -> None:
    print(f"Verdict: {verdict.verdict}. {verdict.reason}")
    exact = verdict.low == verdict.high
    interval = "exact" if exact else f"95% interval {verdict.low:+.2f} to {verdict.high:+.2f}"
    print(f"Gain: {verdict.gain:+.2f} points ({interval}), from {verdict.labelled} labels.")
    if verdict.blank:
        print(
            f"Rows left blank widen the interval, since they could go either way: {verdict.blank}."
        )
    changed = {name: each for name, each in verdict.classes.items() if each.gained or each.lost}
    worst_first = sorted(changed, key=lambda name: changed[name].gained - changed[name].lost)
    if changed:
        print("\nGained  Lost  Class")
        for name in worst_first[:MOST_CLASSES_SHOWN]:
            print(f"{changed[name].gained:>6}{changed[name].lost:>6}  {name}")
        rest = len(changed) - MOST_CLASSES_SHOWN
        print(f"and {rest} more\n" if rest > 0 else "")


def _show_request(request: Request, again: bool) -> None:
    if again:
        print("A second round may settle it, and its interval still holds 95% of the time.")
    print(
        f"Label {len(request.paths)}{' more' if again else ''} of them: open {request.page}, "
        f"which saves {request.saved_as}, or fill in {request.csv}.\n"
        "Then repeat this command with that file as --labels."
    )
