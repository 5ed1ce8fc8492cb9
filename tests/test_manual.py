"""The README's commands run as shown, and the manual's links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import timm
import torch

from support import CLASSES

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")]
# A shorter schedule is all that is changed.
SHORTER = "--image-size 32 --set stages.source.epochs=1 --set stages.adapt.epochs=1"


def commands(text):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.S))
    lines = (line for line in blocks.splitlines() if line.startswith("shiftkit "))
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.mark.slow
def test_the_readme_runs(cli, source, target):
    Path("photos").mkdir()
    Path("photos/a").symlink_to(source)
    Path("photos/b").symlink_to(target)
    Path("classes.txt").write_text("\n".join(CLASSES))
    torch.save(timm.create_model("resnet18", num_classes=3).state_dict(), "model.pt")
    for command in commands((ROOT / "README.md").read_text()):
        code, _, error = cli(*command, *(SHORTER.split() if command[:2] == ["run", "shot"] else ()))
        assert code == 0, error
    assert len(Path("labels.csv").read_text().splitlines()) == 43
    assert all(Path("runs", name, "report.html").exists() for name in ("demo", "b", "shot"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {file}#{anchor}"
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
        if not (linked := page.parent / file if file else page).exists()
        or (anchor and anchor not in anchors(linked))
    ]
    assert not broken
