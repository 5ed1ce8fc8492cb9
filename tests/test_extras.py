"""Captions and maps, from a user's files to the batches that parts receive."""

import csv
import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.parts import decode_texts
from shiftkit_basics.losses import CrossEntropy, Entropy
from support import spy

CAPTIONS = ['a "red", barn', "naïve 猫", "see logo.png", "two\nlines"]
PLAIN = {"streams.source": False, "parts.augment": False, "data.holdout": 0}
PLAIN |= {"stages.source.keep_best": 0}


def described(name="metadata.jsonl", delimiter=",", **changes):
    """Image n is all of the grey level n, and its map of the level 100 + n."""
    rows = []
    for n, text in enumerate(CAPTIONS):
        for folder, level in (("images", n), ("depth", 100 + n)):
            Path("set", folder).mkdir(parents=True, exist_ok=True)
            Image.new("L", (30, 30), level).save(f"set/{folder}/{n}.png")
        row = {"file_name": f"images/{n}.png", "text": text, "label": "ab"[n % 2]}
        rows.append(row | {"depth_file_name": f"depth\\{n}.png"} | changes)
    with open(f"set/{name}", "w", encoding="utf-8-sig", newline="") as file:
        if name.endswith(".jsonl"):
            file.write("\r\n".join(map(json.dumps, rows)) + "\r\n\r\n")
        else:
            writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows)
    return "set"


@pytest.fixture
def batch_of(train, monkeypatch):
    def batch_of(source, set):
        seen = spy(monkeypatch, CrossEntropy, "forward", lambda _, view: view.batch)
        train("source-only-digits", source=source, set=set)
        return seen[-1]

    return batch_of


@pytest.mark.parametrize(
    ("name", "delimiter", "given"),
    [
        ("metadata.jsonl", None, "set"),
        ("metadata.csv", ",", "set"),
        ("metadata.csv", ";", "set"),
        ("train.jsonl", None, "set/train.jsonl"),
        ("pairs.csv", "\t", "set/pairs.csv"),
    ],
)
def test_each_row_keeps_its_own_caption_and_map(name, delimiter, given, batch_of):
    described(name, delimiter)
    batch = batch_of(given, PLAIN | {"data.captions": "{}", "data.maps": "depth"})
    levels = batch.images[:, 0, 0, 0].tolist()
    assert sorted(levels) == [0, 1, 2, 3]
    assert decode_texts(batch.extras["caption"]) == [CAPTIONS[n] for n in levels]
    assert torch.equal(batch.extras["depth"], batch.images + 100)


def test_a_transform_drops_a_map_that_it_leaves_behind(batch_of):
    batch = batch_of(described(), {"data.captions": "{}", "data.maps": "depth"})
    assert batch.extras.keys() == {"caption"}


def test_a_template_names_visible_classes_and_never_hidden_ones(train, monkeypatch):
    source = spy(monkeypatch, CrossEntropy, "forward", lambda _, view: view.batch)
    target = spy(monkeypatch, Entropy, "forward", lambda _, view: view.batch)
    run = train(target=described(), set={"data.captions": "a {} shape"})
    names = [f"a {run.classes[n]} shape" for n in source[0].labels.target]
    assert decode_texts(source[0].extras["caption"]) == names
    assert {text for batch in target for text in decode_texts(batch.extras["caption"])} == {""}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"data.maps": "dept"}, "Did you mean 'depth'"),
        ({}, {"data.caption_column": "txt"}, "Did you mean 'text'"),
        ({"depth_file_name": "gone.png"}, {"data.maps": "depth"}, "gone.png: No such file"),
        ({"file_name": None}, {}, "line 1: it has no `file_name`"),
    ],
)
def test_faults_in_metadata_are_named(changes, options, message, batch_of):
    with pytest.raises(ShiftkitError, match=message):
        batch_of(described(**changes), PLAIN | {"data.captions": "{}"} | options)


def test_a_line_that_is_not_json_is_named(batch_of):
    Path(described(), "metadata.jsonl").write_text('{"file_name": "images/0.png"}\n{oops\n')
    with pytest.raises(ShiftkitError, match=r"metadata\.jsonl, line 2"):
        batch_of("set", {"data.captions": "{}"})


def test_a_table_in_one_subfolder_does_not_hide_the_others(batch_of):
    described()
    Path("set/metadata.jsonl").unlink()
    table = "file_name,text\n0.png,one\n1.png,two\n"
    Path("set/images/metadata.csv").write_text(table)
    with pytest.raises(ShiftkitError, match=r"none covers .*depth"):
        batch_of("set", PLAIN | {"data.captions": "{}"})
    Path("set/depth/metadata.csv").write_text(table)
    assert len(batch_of("set", PLAIN | {"data.captions": "{}"})) == 4


def test_a_changed_map_changes_the_fingerprint():
    changes = {"source": Path(described(), "metadata.jsonl"), "set": {"data.maps": "depth"}}
    before = shiftkit.fingerprint("source-only-digits", **changes)
    assert shiftkit.fingerprint("source-only-digits", **changes) == before
    Image.new("L", (30, 30)).save("set/depth/2.png")
    assert shiftkit.fingerprint("source-only-digits", **changes) != before


def test_a_loaded_run_reads_new_images_and_gives_all_of_its_parts(train):
    run = train("ldaucid-digits", set={"data.captions": "{}"})
    loaded = shiftkit.load(run.folder)
    names, batch = loaded.read(described())
    assert names[1] == "set/images/1.png"
    assert decode_texts(batch.extras["caption"]) == CAPTIONS
    assert loaded.parts.keys() == run.parts.keys() > {"backbone", "head"}
    for name, part in run.parts.items():
        torch.testing.assert_close(loaded.parts[name].state_dict(), part.state_dict())
