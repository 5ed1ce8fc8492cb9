"""What must hold for any recipe change, list, memory size or batch. Every run draws the same."""

import csv
import io
import math
from copy import deepcopy
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import pytest
import tomli_w
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftkit import ShiftkitError, as_cell, read_list
from shiftkit.discovery.catalog import installed
from shiftkit.parts import Batch, Labels, View, entropy, weighted_mean
from shiftkit.recipe import files
from shiftkit_ape.attract import squared_mmd
from shiftkit_baselines.confusion import class_confusion
from shiftkit_baselines.coral import coral
from shiftkit_conda.losses import divergence_from_uniform
from shiftkit_ldaucid.wasserstein import sliced_wasserstein
from shiftkit_shot.losses import diversity
from support import CLASSES, built, feature_rows

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)

keys = st.sampled_from(["a", "b", "c", "long-name"])
values = st.one_of(
    st.integers(-9, 9),
    st.floats(allow_nan=False),
    st.text(max_size=5),
    st.lists(st.integers(0, 9), max_size=2),
)
tables = st.dictionaries(keys, st.recursive(values, lambda inner: st.dictionaries(keys, inner)))


def leaves(table, path=()):
    """Each value that is not a table, by its keys."""
    return {
        place: leaf
        for key, value in table.items()
        for place, leaf in (
            leaves(value, (*path, key)) if isinstance(value, dict) else {(*path, key): value}
        ).items()
    }


@seeded
@given(tables, tables)
def test_a_merge_has_every_change_and_keeps_the_rest(base, changes):
    before = deepcopy((base, changes))
    merged = files.merge(base, changes)
    assert (base, changes) == before

    def untouched(path):
        table = changes
        for key in path:
            if not isinstance(table, dict) or key not in table:
                return isinstance(table, dict)
            table = table[key]
        return False

    kept = {path: value for path, value in leaves(base).items() if untouched(path)}
    assert leaves(merged) == kept | leaves(changes)
    assert files.merge(merged, changes) == merged


@seeded
@given(tables, st.lists(keys, min_size=1, max_size=3), values)
def test_set_equals_a_file_that_extends_and_false_undoes_it(base, path, value):
    written = tomli_w.dumps({".".join(path): value}).partition("= ")[2]
    key, parsed = files.parse_assignment(f"{'.'.join(path)}={written}")
    changed = files.assign(base, key, parsed)
    assert reduce(getitem, path, changed) == value

    Path("base.toml").write_text(tomli_w.dumps(base), encoding="utf-8")
    Path("child.toml").write_text(f"extends = 'base.toml'\n{key} = {written}", encoding="utf-8")
    assert files.read_extended(Path("child.toml"), installed(), files.merge) == changed
    assert path[-1] not in reduce(getitem, path[:-1], files.assign(changed, key, False))


@seeded
@given(tables, tables)
def test_another_part_keeps_none_of_the_old_options_but_keeps_its_place(old, new):
    place = {"on": "target", "weight": 0.3}
    merged = files.merge({"use": "old", **place, **old}, {"use": "new", **new})
    assert merged == {"use": "new", **place, **new}


def trimmed(alphabet):
    return st.text(alphabet, min_size=1, max_size=8).map(str.strip).filter(bool)


entries = st.dictionaries(
    st.builds("{}.{}".format, trimmed("ab1 ,;#'()é고-_"), st.sampled_from(["jpg", "PNG", "heic"])),
    trimmed("cD07 ,;'\"=-고"),
    min_size=1,
    max_size=5,
)


@settings(seeded, max_examples=150)
@given(
    entries,
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.sampled_from([[], [["path", "label"]], [["My photos", ""], [], ["File", "Class"]]]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_a_csv_reads_back_however_it_is_saved(labels, delimiter, end, encoding, top, quoting, gaps):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerows(top)
    for name, label in labels.items():
        Path(name).touch()
        writer.writerows([[name, as_cell(label)], *[["", ""]] * gaps])
    Path("list.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_list("list.csv") == list(labels.items())
    for name in labels:
        Path(name).unlink()


@settings(seeded, max_examples=150)
@given(st.lists(st.sampled_from([*',;\t"\r\n\0# \\', "a.jpg", "b.png", "label", "cat"])))
def test_any_text_is_read_as_images_or_refused_by_name(pieces):
    Path("list.txt").write_bytes("".join(pieces).encode())
    try:
        said = [path.endswith((".jpg", ".png")) for path, _ in read_list("list.txt")]
    except ShiftkitError as error:
        said = ["list.txt" in str(error)]
    assert all(said)


@cache
def small_model():
    return built("shot-digits", **{"model.neck.width": 4})


def part(use, **options):
    spec = installed().part(use)(**options)
    return spec.load_class()(spec, small_model().head.setup)


@pytest.mark.parametrize("use", ["balanced", "nearest-to-mean", "reservoir"])
@seeded
@given(
    st.sampled_from([0, 3, 4, 8, 50]),
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=15), min_size=1, max_size=4),
)
def test_a_memory_keeps_to_its_budget_and_to_rows_that_it_saw(use, size, episodes):
    torch.manual_seed(0)
    memory, seen = part(use, size=size, **{"agreement": False} if use == "balanced" else {}), []
    for labels in episodes:
        memory.fit(
            feature_rows(small_model(), torch.randn(len(labels), 4), labels, start=len(seen))
        )
        seen += labels
        index = memory.index.long().tolist()
        assert len(set(index)) == len(index) <= size
        assert bool(index) == bool(size)
        assert [image.flatten()[0] for image in memory.values] == index
        counts = torch.tensor(seen).bincount(minlength=3)
        if use == "reservoir":
            assert len(index) == min(size, len(seen))
        elif use == "nearest-to-mean":
            assert len(index) == counts.clamp_max(size // 3).sum()
        else:
            assert memory.target.long().bincount(minlength=3).max() <= size // 3
        if use != "balanced":  # which labels by the model's prediction
            assert memory.target.tolist() == [seen[each] for each in index]


@st.composite
def matrices(draw, columns=4):
    """[B, columns], from one row up, and from nearly equal to far apart."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    scale = draw(st.sampled_from([0, 1e-3, 1, 30]))
    shape = (draw(st.integers(1, 9)), columns)
    return scale * torch.randn(shape, generator=generator, dtype=torch.double)


@pytest.mark.parametrize(
    "distance",
    [squared_mmd, coral, lambda a, b: sliced_wasserstein(a, b, torch.eye(4).double())],
    ids=["mmd", "coral", "sliced-wasserstein"],
)
@seeded
@given(matrices(), matrices())
def test_an_alignment_is_a_distance_between_sets(distance, a, b):
    apart = distance(a, b).item()
    assert apart > -1e-9
    assert distance(a, a.flip(0)) == pytest.approx(0, abs=1e-9)
    for same in (distance(b, a), distance(a.flip(0), b), distance(a + 3, b + 3)):
        assert same.item() == pytest.approx(apart, abs=1e-9)


@seeded
@given(matrices())
def test_losses_on_predictions_keep_their_bounds(logits):
    p, slack = logits.softmax(1), 1e-3
    assert -math.log(4) - slack <= entropy(p).mean() + diversity(p) <= slack  # −(information)
    assert divergence_from_uniform(p.mean(0)) == pytest.approx(
        math.log(4) + diversity(p).item(), abs=slack
    )
    assert -1e-9 <= class_confusion(p) <= 1
    for loss in (diversity, class_confusion):
        assert loss(p.flip(0, 1)) == pytest.approx(loss(p).item())


@seeded
@given(matrices(2))
def test_a_weighted_mean_ignores_rows_of_no_weight(rows):
    values, kept = rows[:, 0], rows[:, 1] > 0
    expected = values[kept].mean().item() if kept.any() else 0
    assert weighted_mean(values, 0.5 * kept) == pytest.approx(expected, abs=1e-6)


PLAIN_LOSSES = ["cross-entropy", "entropy", "diversity", "equal-shares", "class-confusion"]


@pytest.mark.parametrize("use", [*PLAIN_LOSSES, "dispersion", "mmd", "coral", "sliced-wasserstein"])
@seeded
@given(matrices(), st.sampled_from([0.0, 1.0]))
def test_a_loss_has_a_finite_gradient_and_ignores_the_order_of_rows(use, features, weight):
    is_loss = installed().part(use).kind == "loss"
    loss = part(use, **{"on": "a"} if is_loss else {"between": ("a", "b")})
    features = features.float().requires_grad_()
    labels = Labels(
        torch.arange(len(features)) % len(CLASSES), torch.full((len(features),), weight)
    )
    batch, other = Batch.made_up(features, labels), Batch.made_up(torch.eye(4))

    def value(batch):
        torch.manual_seed(0)
        return loss(
            *(View(small_model(), each) for each in ([batch] if is_loss else [batch, other]))
        )

    first = value(batch)
    assert torch.autograd.grad(first, features)[0].isfinite().all()
    reverse = torch.arange(len(batch)).flip(0)
    assert value(batch[reverse]).item() == pytest.approx(first.item(), rel=1e-3, abs=1e-4)
