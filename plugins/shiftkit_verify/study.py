"""`sample.json`: what was compared and drawn, so that labels can be judged days later."""

from collections import Counter
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ValidationError

import shiftkit
from shiftkit import ShiftkitError, class_key, replacing, some_of
from shiftkit_verify.folder import Folder
from shiftkit_verify.sample import Sample, draw

ELSEWHERE = "Give what it was drawn for, or choose another --out for a new sample."


class Disputed(BaseModel):
    path: str
    content: str
    old: int
    new: int


class Study(BaseModel):
    models: tuple[str, str]  # the digests of the old one and the new one
    seed: int
    classes: list[str]
    reject_label: str | None  # the class by which a model answers "none of these"
    agreed: list[int]
    picked: int
    disputed: list[Disputed]  # in the sample's order
    contents: list[str]  # of every image
    unreadable: list[str]

    @classmethod
    def begin(
        cls, old: shiftkit.Run, new: shiftkit.Run, folder: Folder, seed: int, progress: bool
    ) -> Self:
        if {*map(class_key, old.classes)}.isdisjoint(map(class_key, new.classes)):
            raise ShiftkitError(
                f"the models share no class: the old one has {some_of(old.classes)}, and the new "
                f"one {some_of(new.classes)}. Give models whose classes have the same names."
            )
        # In order of content, the sample does not depend on the files' names.
        paths = sorted(folder.contents, key=folder.contents.__getitem__)
        answers = [model.predict(paths, progress=progress) for model in (old, new) if paths]
        unreadable = dict.fromkeys(folder.missing).keys() | {
            path for each in answers for path in each.unreadable
        }
        rows = [row for row in zip(*answers, strict=True) if row[0].path not in unreadable]
        if not rows:
            raise ShiftkitError(f"no image of {folder.name} can be read. Check it.")

        spellings: dict[str, str] = {}
        for name in (*answers[0].classes, *answers[1].classes):
            spellings.setdefault(class_key(name), name)
        place = {key: number for number, key in enumerate(spellings)}
        numbers = {name: place[class_key(name)] for each in answers for name in each.classes}
        before, after = np.array([[numbers[each.label or ""] for each in row] for row in rows]).T
        confidence = np.array([first.confidence for first, _ in rows])
        classes = list(spellings.values())
        sample, order = draw(classes, before, after, confidence, np.random.default_rng(seed))
        chosen = [(rows[row][0].path, before[row], after[row]) for row in order]
        return cls(
            models=(old.digest(), new.digest()),
            seed=seed,
            classes=classes,
            reject_label=min(numbers.keys() - {*old.classes, *new.classes}, default=None),
            agreed=sample.agreed.tolist(),
            picked=sample.picked,
            disputed=[
                Disputed(path=printable(path), content=folder.contents[path], old=was, new=now)
                for path, was, now in chosen
            ],
            contents=list(folder.contents.values()),
            unreadable=sorted(map(printable, unreadable)),
        )

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls.model_validate_json(file.read_bytes())
        except ValidationError:
            raise ShiftkitError(
                f"{file} is not a sample that `shiftkit verify` wrote. Choose another --out."
            ) from None

    def write(self, file: Path) -> None:
        with replacing(file) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")

    def sample(self) -> Sample:
        old = np.array([each.old for each in self.disputed], np.int64)
        new = np.array([each.new for each in self.disputed], np.int64)
        return Sample(self.classes, np.array(self.agreed), old, new, self.picked)

    def check_models(self, old: shiftkit.Run, new: shiftkit.Run, out: Path) -> None:
        given = old.digest(), new.digest()
        if given == self.models:
            return
        if given == self.models[::-1]:
            raise ShiftkitError(
                f"the sample in {out} was drawn with OLD and NEW the other way round. Swap them."
            )
        which = "OLD" if given[0] != self.models[0] else "NEW"
        raise ShiftkitError(
            f"the sample in {out} was drawn for another {which}: its weights, classes or "
            f"preprocessing differ. {ELSEWHERE}"
        )

    def check_images(self, folder: Folder, out: Path, judging: bool) -> list[str]:
        """Warnings. Labels still judge the folder that they were drawn from, if it is this one."""
        then, now = Counter(self.contents), Counter(folder.contents.values())
        if then == now:
            return []
        gone, added = (then - now).total(), (now - then).total()
        change = (
            f"{folder.name} has changed since the sample in {out} was drawn: {gone} of its "
            f"{then.total()} images are gone, and {added} are new."
        )
        if not judging or 2 * gone > then.total():
            raise ShiftkitError(f"{change} {ELSEWHERE}")
        return [f"{change} The verdict is on the images as they were."]


def printable(path: str) -> str:
    """A file's name need not be valid Unicode."""
    return path.encode(errors="backslashreplace").decode()
