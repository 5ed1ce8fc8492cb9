"""From a sample's labels to a verdict."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shiftkit import some_of
from shiftkit_verify.interval import Counts, Floats, net_bounds
from shiftkit_verify.sample import GRAVE_LOSS, LEAST_GRAVE_IMAGES, ROUNDS, Sample

# Labels that are not a class's number.
BLANK, NO_CLASS = -1, -2
# Each round's share of the 5% of error. All intervals hold at once, so any may be reported.
ERRORS = (0.03, 0.02)


@dataclass(frozen=True)
class ClassChange:
    gained: int  # labelled images of the class that only the new model gets right
    lost: int  # and that only the old one does
    predicted_by_old: int  # over the whole folder
    predicted_by_new: int


@dataclass(frozen=True)
class Verdict:
    """`gain`, `low` and `high` are accuracy points over the whole folder."""

    verdict: Literal["better", "worse", "unclear"]
    gain: float
    low: float
    high: float
    reason: str
    images: int
    disagreements: int
    round: int
    labelled: int
    blank: int
    classes: dict[str, ClassChange]
    lost_classes: list[str]
    warnings: list[str]


class Estimate(NamedTuple):
    net: float
    low: int
    high: int


def judge(sample: Sample, labels: Counts) -> Verdict:
    """`labels` [disputed] are class numbers, BLANK or NO_CLASS."""
    known = labels != BLANK
    rounds = 2 if known[ROUNDS[0] : ROUNDS[1]].any() else 1
    gain, low, high = (100 * each / sample.images for each in estimate(sample, labels, rounds))
    columns = (
        sample.by_class(labels[labels == sample.new]),
        sample.by_class(labels[labels == sample.old]),
        sample.agreed + sample.by_class(sample.old),
        sample.agreed + sample.by_class(sample.new),
    )
    rows = zip(sample.classes, np.stack(columns, 1).tolist(), strict=True)
    classes = {name: ClassChange(*row) for name, row in rows if any(row)}
    lost = [sample.classes[number] for number in np.flatnonzero(gravely_lost(sample, labels))]
    verdict, reason = _decide(low, high, lost)
    return Verdict(
        verdict=verdict,
        gain=gain,
        low=low,
        high=high,
        reason=reason if len(sample) else "The models agree on every image.",
        images=sample.images,
        disagreements=len(sample),
        round=rounds,
        labelled=int(known.sum()),
        blank=int((~known[: sample.asked(rounds)]).sum()),
        classes=classes,
        lost_classes=lost,
        warnings=_abandoned(classes, lost),
    )


def estimate(sample: Sample, labels: Counts, rounds: int) -> Estimate:
    """Images gained less images lost: the narrowest of the intervals that the labels give."""
    known = labels != BLANK
    change = (labels == sample.new).astype(int) - (labels == sample.old)  # 1, −1 or 0

    def extended(rows: slice, low: int, high: int) -> Estimate:
        """Takes the rows with no label among `rows`, and all later ones, to be like the others."""
        seen = change[rows][known[rows]]
        unseen = len(sample) - known[: rows.stop].sum()
        net = change[: rows.stop].sum() + unseen * (seen.mean() if len(seen) else 0)
        return Estimate(float(np.clip(net, low, high)), low, high)

    total, blanks = int(change.sum()), int((~known).sum())
    estimates = [extended(slice(sample.picked, len(sample)), total - blanks, total + blanks)]
    picked, picked_blanks = int(change[: sample.picked].sum()), int((~known[: sample.picked]).sum())
    # A round that labels every disputed image cannot err, and leaves its share to the first.
    errors = ERRORS if len(sample) > ROUNDS[-1] else (sum(ERRORS),)
    for end, error in zip(ROUNDS[:rounds], errors, strict=False):
        if end < len(sample):
            rows = slice(sample.picked, end)
            low, high = net_bounds(
                gained=int((change[rows] > 0).sum()),
                lost=int((change[rows] < 0).sum()),
                blank=int((~known[rows]).sum()),
                drawn=end - sample.picked,
                population=len(sample) - sample.picked,
                error=error,
            )
            low, high = low + picked - picked_blanks, high + picked + picked_blanks
            estimates.append(extended(rows, low, high))
    return min(estimates, key=lambda each: each.high - each.low)


def gravely_lost(sample: Sample, labels: Counts) -> NDArray[np.bool_]:
    """[classes]: whether the new model seems to find far fewer of its images than the old one."""
    picked = np.arange(len(sample)) < sample.picked
    # Skipping the images that were picked to check a class must not clear it.
    labels = np.where(picked & (labels == BLANK), sample.old, labels)
    lost, gained = (_right(sample, said, labels, picked) for said in (sample.old, sample.new))
    least = np.maximum(GRAVE_LOSS * (sample.agreed + lost), LEAST_GRAVE_IMAGES)
    return (lost - gained >= least) & (sample.by_class(labels[labels == sample.old]) > 0)


def _right(sample: Sample, said: Counts, labels: Counts, picked: NDArray[np.bool_]) -> Floats:
    """[classes]: an estimate of the disputed images on which a model rightly `said` that class."""
    known, right = labels != BLANK, labels == said

    def rate(rows: NDArray[np.bool_], prior: Floats) -> Floats:
        """The prior weighs as much as one image, so a single label does not settle a class."""
        hits, tries = (sample.by_class(said[rows & each]) for each in (right, known))
        return (hits + prior) / (tries + 1)

    overall = np.array(right.sum() / max(int(known.sum()), 1))
    unseen = sample.by_class(said[~known])
    return sample.by_class(said[right]) + unseen * rate(~picked, prior=rate(picked, overall))


def _decide(
    low: float, high: float, lost: list[str]
) -> tuple[Literal["better", "worse", "unclear"], str]:
    missed = f"seems to miss many images of {some_of(lost)} that the old one finds."
    also = f" It {missed}" if lost else ""
    if low > 0 and lost:
        return "unclear", f"The new model is more accurate overall, but it {missed}"
    if low > 0:
        return "better", "The new model is more accurate."
    if high < 0:
        return "worse", f"The new model is less accurate.{also}"
    if low == high:
        return "unclear", f"The new model is exactly as accurate.{also}"
    return "unclear", f"These labels do not show whether the new model is more accurate.{also}"


def _abandoned(classes: dict[str, ClassChange], lost: list[str]) -> list[str]:
    names = [name for name in classes if not classes[name].predicted_by_new and name not in lost]
    warning = (
        f"The old model predicts {some_of(names)} here and the new one never does. "
        "That is right only if the folder has no such images."
    )
    return [warning] if names else []
