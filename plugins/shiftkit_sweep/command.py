"""`shiftkit sweep`."""

import re
from pathlib import Path
from typing import Annotated, cast

import typer
from typer import Argument, Option

from shiftkit import ShiftkitError
from shiftkit_sweep import api, tables
from shiftkit_sweep.scores import Selection

Texts = list[str] | None


def sweep(
    recipes: Annotated[
        list[str], Argument(metavar="RECIPE...", help="Names from `shiftkit recipes`, or files.")
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="Gets the runs and tables. Give it again to carry on.")
    ],
    domain: Annotated[
        Texts, Option(metavar="PATH", help="Repeat it, to run every ordered pair of them.")
    ] = None,
    leave_one_out: Annotated[
        bool,
        Option("--leave-one-out", help="Instead, all the other domains are each one's source."),
    ] = False,
    pair: Annotated[
        Texts, Option(metavar="SOURCE,TARGET", help="One pair. Can be repeated.")
    ] = None,
    source: Annotated[Texts, Option(metavar="PATH", help="As for `run`: one column.")] = None,
    target: Annotated[Texts, Option(metavar="PATH", help="As for `run`.")] = None,
    test: Annotated[Texts, Option(metavar="PATH", help="Scored in the target's place.")] = None,
    seeds: Annotated[str, Option(metavar="N|A,B", help="How many, from 0; or which.")] = "3",
    vary: Annotated[
        Texts, Option(metavar="KEY=A,B", help="Tries each value. Repeat it for a grid.")
    ] = None,
    assignments: Annotated[
        Texts, Option("--set", metavar="KEY=VALUE", help="Changes every run. Can be repeated.")
    ] = None,
    select: Annotated[
        Texts,
        Option(
            metavar="HOW", help="Picks settings by source, label-free or oracle. Can be repeated."
        ),
    ] = None,
    backbone: Annotated[str | None, Option(metavar="NAME", help="As for `run`.")] = None,
    image_size: Annotated[int | None, Option(metavar="N", help="As for `run`.")] = None,
    fast: Annotated[bool, Option("--fast", help="As for `run`.")] = False,
    from_run: Annotated[Path | None, Option("--from", metavar="RUN", help="As for `run`.")] = None,
    devices: Annotated[
        Texts, Option(metavar="A,B", help="One run at a time on each, as in cuda:0,cuda:1.")
    ] = None,
    cluster: Annotated[
        str | None, Option(metavar="NAME", help="slurm, to submit each run as a job.")
    ] = None,
    job: Annotated[
        Texts,
        Option(
            metavar="KEY=VALUE", help="For submitit, as in slurm_partition=gpu. Can be repeated."
        ),
    ] = None,
    # An interrupted run says to repeat the command with it.
    resume: Annotated[bool, Option("--resume", help="A sweep always carries on.")] = False,
) -> None:
    """Run recipes over domains, seeds and settings, and tabulate their scores."""
    results = api.sweep(
        recipes,
        out=out,
        domains=domain,
        leave_one_out=leave_one_out,
        pairs=[_pair(each) for each in pair or ()],
        source=source,
        target=target,
        test=test or None,
        seeds=_seeds(seeds),
        vary=vary or (),
        set=assignments or (),
        select=cast(list[Selection], select or []),
        backbone=backbone,
        image_size=image_size,
        fast=fast or None,
        from_run=from_run,
        devices=devices or (),
        cluster=cluster,
        job=dict(map(_job_option, job or ())),
    )
    print(tables.plain(results))
    print(f"Saved in {out}: {', '.join(tables.FILES)}")
    if results.failed:
        raise typer.Exit(1)


def _pair(text: str) -> tuple[str, str]:
    """A path may hold commas itself, so the cut is where both sides exist."""
    cuts = [(text[: m.start()].strip(), text[m.end() :].strip()) for m in re.finditer(",", text)]
    cuts = [cut for cut in cuts if all(cut)]
    if not cuts:
        raise ShiftkitError(f"--pair {text}: write SOURCE,TARGET.")
    return max(cuts, key=lambda cut: sum(Path(side).expanduser().exists() for side in cut))


def _seeds(text: str) -> int | list[int]:
    try:
        return [int(each) for each in text.split(",") if each] if "," in text else int(text)
    except ValueError:
        raise ShiftkitError(f"--seeds {text}: write how many, or a list such as 1,2,3.") from None


def _job_option(text: str) -> tuple[str, int | str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ShiftkitError(f"--job {text}: write KEY=VALUE, as in slurm_partition=gpu.")
    return key, int(value) if value.isdigit() else value
