"""DualPrompt: complementary prompts for rehearsal-free learning (Wang et al., ECCV 2022)."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import Field

from shiftkit import LossSpec, RouterSpec, Spec, hookimpl

SHIFTKIT_INTERFACE = 1


class KeysSpec(RouterSpec):
    """A key for each task, trained or fitted. An image goes to the nearest by cosine."""

    use: str = "keys"
    implementation = "shiftkit_dualprompt.keys:Keys"
    learns = True

    batch_vote: int | None = Field(
        None, ge=2, description="LEAKS THE TASK: so many images in a row all take their commonest"
    )

    def routed_together(self) -> int:
        return self.batch_vote or 1

    def caveat(self) -> str | None:
        if not self.batch_vote:
            return None
        return (
            "Images vote on their route in batches. A test batch holds one task, so the scores "
            "leak it, and an image's label depends on its neighbours."
        )


class KeyMatchSpec(LossSpec):
    """Minus the cosine between an image's unprompted features and its own task's key."""

    use: str = "key-match"
    implementation = "shiftkit_dualprompt.keys:KeyMatch"

    def needs(self) -> set[str]:
        return {"images"}

    def reads(self) -> Mapping[str, type[Spec]]:
        return {"router": KeysSpec}


@hookimpl
def shiftkit_parts() -> list[type[Spec]]:
    return [KeysSpec, KeyMatchSpec]


@hookimpl
def shiftkit_recipes() -> Iterable[Path]:
    return (Path(__file__).parent / "recipes").glob("*.toml")
