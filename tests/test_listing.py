"""Folders and lists as people have them."""

import unicodedata
from pathlib import Path

import pytest

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.data.classes import ordered_classes
from shiftkit.data.listing import list_images


def touch(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def entries(path, classes=None):
    listing = list_images(path, classes)
    return dict(zip(listing.images, listing.labels, strict=True))


def test_class_folders_among_clutter():
    touch("d/images/cat/a.JPG", "d/images/cat/night/b.png", "d/images/dog/c.webp")
    touch("d/.DS_Store", "d/notes.txt", "d/images/cat/._a.JPG", "d/images/cat/Thumbs.db")
    touch("d/__MACOSX/x.jpg", "d/images/.ipynb_checkpoints/x.png", "d/images/empty/.keep")
    touch("d/images/cat/@eaDir/a.JPG/SYNOPHOTO_THUMB_M.jpg", "d/$RECYCLE.BIN/x.jpg")
    Path("d/images/dog/loop").symlink_to(Path("d/images").resolve())
    assert list(entries("d").values()) == ["cat", "cat", "dog"]


def test_classes_match_by_name_not_by_position():
    korean = "고양이"
    touch(
        "d/DOG/a.jpg", f"d/{unicodedata.normalize('NFD', korean)}/b.jpg", "d/eel/c.jpg", "d/d.jpg"
    )
    classes = ("ant", "dog", korean)
    assert list_images("d", classes).label_numbers(classes) == [1, -1, -1, 2]
    assert list_images("d", classes).label_numbers(classes, "unknown") == [1, -1, 3, 2]


def test_classes_match_whatever_the_spaces():
    touch("d/tabby\xa0 cat /a.jpg")
    assert list_images("d", ["tabby cat"]).label_numbers(["tabby cat"]) == [0]


def test_folders_by_date_are_not_labels():
    touch("d/2026-01/a.jpg", "d/2026-02/night/b.jpg")
    assert list_images("d", ["cat"]).label_numbers(["cat"], "unknown") == [-1, -1]


def test_numbered_folders_are_not_numbered_classes():
    touch("dates/2026/04/a.jpg", *(f"cameras/1/{digit}/a.jpg" for digit in "345"))
    assert list_images("dates", "012345").labels == [None]
    assert list_images("cameras", "012345").labels == ["3", "4", "5"]


def test_sources_that_do_not_belong_together():
    touch("d/cat/a.jpg", "d/train/b.jpg", "e/0/a.jpg", "e/1/b.jpg")
    assert shiftkit.check("shot", source="d").missing_data() == ["--target PATH"]
    with pytest.raises(ShiftkitError, match="would be trained on with labels"):
        shiftkit.check("shot", source="d", target="d/cat")
    with pytest.raises(ShiftkitError, match="shares no class"):
        shiftkit.check("shot", source=["d", "e"])


@pytest.mark.parametrize("header", [",path", "id,filename"])
def test_row_numbers_are_not_labels(header):
    Path("list.csv").write_text(f"{header}\n0,a.jpg\n1,b.jpg\n")
    assert list_images("list.csv").labels == [None, None]


def test_numbers_sort_as_numbers():
    assert ordered_classes([["10", "2"], ["02", "b", "A"]]) == ("2", "10", "A", "b")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["d/a.jpg", "d/b.jpg"], "2 images in .* have no class"),
        (["d/cat/a.jpg", "d/dog/b.jpg", "d/c.jpg"], "have no class .*c.jpg"),
        (["d/cat/a.jpg"], "needs two classes"),
        (["d/train/cat/a.jpg", "d/val/cat/b.jpg"], "holds the splits train, val.*d/train"),
        (["d/seg_train/cat/a.jpg", "d/test1/b.jpg"], "holds the splits seg_train, test1"),
        ([f"d/{site}/{name}/a.jpg" for site in "ab" for name in "xyz"], "could be a, b, or"),
        (["d/7/a.jpg", "d/07/b.jpg"], "has both '07' and '7'"),
        (["d/notes.txt"], "names no images"),
    ],
)
def test_sources_that_define_no_classes(files, message):
    touch(*files)
    with pytest.raises(ShiftkitError, match=f"data.source: .*{message}"):
        shiftkit.check("shot", source="d")


LISTS = {
    "plain": "my cat.jpg tabby cat\nsub/b,c.png dog\n",
    "plain, quoted, tabs": '"my cat.jpg"\ttabby cat\n./sub/b,c.png\tdog',
    "windows": "\ufeffmy cat.jpg tabby cat\r\n\r\nsub\\b,c.png  dog \r\n",
    "comments": "# made on Monday\nmy cat.jpg tabby cat\n# more\nsub/b,c.png dog\n",
    "csv": 'path,label\nmy cat.jpg,tabby cat\n"sub/b,c.png",dog\n',
    "no header": 'my cat.jpg, tabby cat\n"sub/b,c.png", dog\n',
    "semicolons, title": "Pets;\n;\nFile;Class\nmy cat.jpg;tabby cat\n;\nsub/b,c.png;dog\n",
    "other columns": 'id,Label,note,image\n1,tabby cat,x,my cat.jpg\n2,dog,,"sub/b,c.png"\n',
    "pasted": "my cat.jpg tabby\xa0cat\nsub/b,c.png dog\n",
    "excel's hint": "sep=;\nmy cat.jpg;tabby cat\nsub/b,c.png;dog\n",
    "repeated": "my cat.jpg tabby cat\nsub/b,c.png dog\nmy cat.jpg tabby cat\n",
}


@pytest.mark.parametrize("form", LISTS)
def test_lists(form):
    touch("d/my cat.jpg", "d/sub/b,c.png")
    Path("d/list.txt").write_bytes(LISTS[form].encode())
    assert entries("d/list.txt") == {"d/my cat.jpg": "tabby cat", "d/sub/b,c.png": "dog"}


@pytest.mark.parametrize(("on_disk", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_korean_paths_are_found_in_either_form(on_disk, typed):
    names = [unicodedata.normalize(on_disk, f"사진 1/{name}/가.jpg") for name in ("개", "고양이")]
    touch(*names)
    Path("list.txt").write_text(unicodedata.normalize(typed, "\n".join(names)), encoding="utf-8")
    assert list_images("list.txt").images == names
    recipe = unicodedata.normalize(typed, "extends = 'shot'\ndata.source = '사진 1'")
    Path("r.toml").write_text(recipe, encoding="utf-8")
    assert Path(shiftkit.check("r.toml").recipe.data.source[0]).is_dir()


def test_a_recipe_as_notepad_saves_it():
    touch("photos/train/cat/a.jpg", "photos/train/dog/b.jpg")
    Path("r.toml").write_bytes(b"\xef\xbb\xbfextends = 'shot'\r\ndata.source = 'photos\\train'\r\n")
    assert shiftkit.check("r.toml").recipe.data.source == [str(Path("photos/train").resolve())]
    for key in ("data.source", "from"):
        Path("r.toml").write_text(f'extends = "shot"\n{key} = "photos\\train"')
        with pytest.raises(ShiftkitError, match="single quotes"):
            shiftkit.check("r.toml")


def test_the_limits_of_a_recipe():
    for depth in range(34):
        Path(f"{depth}.toml").write_text(
            f"extends = '{depth - 1}.toml'" if depth else shiftkit.check("shot").recipe.to_toml()
        )
    shiftkit.check("32.toml")
    with pytest.raises(ShiftkitError, match=r"33.toml: `extends` goes more than 32 deep"):
        shiftkit.check("33.toml")
    for text, message in (("#" * 2**20 + "\n", "over 1 MB"), ("a = " + "[" * 9999, "too deeply")):
        Path("r.toml").write_text(text)
        with pytest.raises(ShiftkitError, match=message):
            shiftkit.check("r.toml")


def test_a_list_without_labels():
    touch("a b.jpg", "c,d.jpg")
    Path("list.csv").write_text("path\na b.jpg\nc,d.jpg\n")
    assert entries("list.csv") == {"a b.jpg": None, "c,d.jpg": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a.jpg,cat,x\nb.jpg,dog,y\n", "several columns could hold the label"),
        (b"path,label\na.jpg,cat, big\n", "quote any cell"),
        (b"a.jpg cat\nb.jgp dog\n", "line 2: 'b.jgp' does not name an image"),
        (b"path,label\na.jgp,cat\nb.jpg,dog\n", "line 2: 'a.jgp' does not name an image"),
        (b"path,label\nfoo,cat\nb.jpg,dog\n", "line 2: 'foo' does not name an image"),
        (b"a.jpg cat\na.jpg dog\n", "line 2: a.jpg has two labels"),
        ("a.jpg caf\xe9".encode("latin-1"), "UTF-8"),
    ],
)
def test_ambiguous_lists(text, message):
    Path("list.csv").write_bytes(text)
    with pytest.raises(ShiftkitError, match=message):
        list_images("list.csv")


def test_a_list_trains_like_its_folder(train, source):
    from support import identical, weights

    lines = [f"{path} {path.parent.name}" for path in sorted(source.rglob("*.png"), reverse=True)]
    Path("source.txt").write_text("\n".join(lines))
    assert identical(weights(train()), weights(train(source="source.txt")))
