"""Writes report.html into the folder of every finished run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shiftkit import hookimpl

SHIFTKIT_INTERFACE = 1


@hookimpl
def shiftkit_observe(folder: Path, event: Mapping[str, Any], samples: Mapping[str, Any]) -> None:
    if event["event"] == "finish":
        from shiftkit_report.page import write_report

        write_report(folder, samples)
