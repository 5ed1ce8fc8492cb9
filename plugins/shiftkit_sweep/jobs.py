"""One run of a sweep. Its folder says whether it has finished, wherever it ran."""

import json
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shiftkit
from shiftkit import ShiftkitError


@dataclass(frozen=True)
class Job:
    title: str
    recipe: str
    changes: Mapping[str, Any]
    # Of the recipe with these changes, without the seed and the device.
    fingerprint: str
    seed: int
    out: Path

    @property
    def folder(self) -> Path:
        name = Path(self.recipe.rpartition(":")[2]).stem
        return self.out / "runs" / f"{name}-{self.fingerprint[:12]}" / f"seed-{self.seed}"

    @property
    def error_file(self) -> Path:
        return self.folder.with_suffix(".error.txt")

    def metrics(self) -> dict[str, Any] | None:
        """None unless it has finished."""
        try:
            manifest, metrics = (
                json.loads((self.folder / name).read_bytes())
                for name in ("manifest.json", "metrics.json")
            )
        except FileNotFoundError, ValueError:
            return None
        return metrics if "sha256" in manifest else None

    def __call__(self, device: str | None = None, progress: bool = False) -> None:
        """Runs or resumes it. A failure is written down, not raised."""
        try:
            # Or else its result would be kept under the name of what the files once held.
            if shiftkit.fingerprint(self.recipe, **self.changes) != self.fingerprint:
                raise ShiftkitError("its recipe, data or code changed during the sweep. Repeat it.")
            shiftkit.run(
                self.recipe,
                **self.changes,
                seed=self.seed,
                device=device,
                out=self.folder,
                resume=True,
                shared=self.out / "shared",
                progress=progress,
            )
        except ShiftkitError as error:
            self.fail(str(error))
        except Exception as error:
            self.fail(f"{type(error).__name__}: {error}", traceback.format_exc())

    def fail(self, reason: str, details: str = "") -> None:
        text = f"{' '.join(reason.split())}\n{details}"
        with shiftkit.replacing(self.error_file) as draft:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")

    def error(self) -> str | None:
        if not self.error_file.exists():
            return None
        return self.error_file.read_text(encoding="utf-8").partition("\n")[0]

    def checkpoint(self) -> Any:
        """submitit calls this to requeue a job that is preempted or out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
