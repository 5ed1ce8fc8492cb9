import csv
import re
import shlex
import shutil
import statistics
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.engine.loop import StageRun
from shiftkit.evaluation.scores import information
from shiftkit_sweep import tables
from shiftkit_sweep.pairs import Pair, make_pairs, short_names
from shiftkit_sweep.results import Outcome, Results, make_rows
from shiftkit_sweep.scores import Scores
from shiftkit_sweep.settings import fixed_changes, varied_changes
from support import QUICK, identical, spy, target_scores, weights

BRIEF = QUICK | {"stages.source.epochs": 1, "stages.adapt.epochs": 1, "stages.source.keep_best": 0}
FLAGS = [word for key, value in BRIEF.items() for word in ("--set", f"{key}={value}")]
WEIGHT = "stages.adapt.losses.pseudo.weight"
AB, BA = Pair(("/a",), ("/b",), "a", "b"), Pair(("/b",), ("/a",), "b", "a")
LOSS = """
import os
import shiftkit
from shiftkit.parts import Loss

class MineSpec(shiftkit.LossSpec):
    use: str = "mine"
    die: bool = False

@shiftkit.register(MineSpec)
class Mine(Loss):
    def forward(self, view):
        if self.spec.die:
            os._exit(9)
        return view.logits.square().mean()
"""


@pytest.fixture
def sweep(source, target):
    def sweep(recipes="shot-digits", set=None, **options):
        data = {} if "domains" in options else {"source": source, "target": target}
        options = {"out": "out", "seeds": 1, "progress": False} | data | options
        return shiftkit.sweep(recipes, set=BRIEF | (set or {}), **options)

    return sweep


@pytest.fixture
def trained(monkeypatch):
    """The name of each stage that trains."""
    return spy(monkeypatch, StageRun, "run", lambda stage, *_: stage.name)


@pytest.fixture
def own_loss(monkeypatch, install):
    """A part in a file of the user's. `install` forgets it afterwards."""
    monkeypatch.setenv("SHIFTKIT_PLUGINS", "")
    Path("mine.py").write_text(LOSS)
    return ["--plugin", "mine.py", "--set", "stages.adapt.losses.entropy.use=mine"]


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def made_up(*runs, selections=(), seeds=(0, 1)):
    """Results from (setting, pair, seed, score, validation, information)."""
    outcomes = [
        Outcome("shot", setting, pair, seed, None, Scores(*scores, False, ()), None)
        for setting, pair, seed, *scores in runs
    ]
    return Results(Path(), "accuracy", seeds, outcomes, list(make_rows(outcomes, selections)))


def test_a_grid_shares_its_source_stages_and_equals_single_runs(sweep, source, target, trained):
    recipes = ["source-only-digits", "shot-digits"]
    results = sweep(recipes, domains=[source, target], seeds=2, vary={WEIGHT: [0, 3]})
    assert (len(results.runs), results.failed) == (12, [])
    assert (trained.count("source"), trained.count("adapt")) == (4, 8)
    assert [(row.recipe, row.label) for row in results.rows] == [
        ("source-only-digits", ""),
        ("shot-digits", f"{WEIGHT}=0"),
        ("shot-digits", f"{WEIGHT}=3"),
        ("shot-digits", "selected by source validation"),
    ]

    swapped = {"source": target, "target": source, "set": BRIEF | {WEIGHT: 3}, "progress": False}
    alone = [shiftkit.run("shot-digits", seed=seed, **swapped) for seed in (0, 1)]
    assert identical(weights(alone[1]), weights(results.runs[-1]))
    scores = [target_scores(run)["accuracy"] for run in alone]
    line = next(
        line
        for line in read("out/table.csv")
        if (line["setting"], line["target"]) == (f"{WEIGHT}=3", "source")
    )
    assert float(line["mean"]) == pytest.approx(statistics.mean(scores))
    assert float(line["std"]) == pytest.approx(statistics.stdev(scores))
    assert not any("oracle" in Path("out", name).read_text("utf-8") for name in tables.FILES)


def test_an_interrupted_sweep_runs_only_what_is_left(sweep, trained, monkeypatch):
    run = StageRun.run

    def interrupted(stage, *rest):
        if stage.recipe.seed == 1 and stage.name == "adapt":
            raise KeyboardInterrupt
        run(stage, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(StageRun, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            sweep(seeds=2)
    assert "(1 of 2)" in Path("out/table.md").read_text("utf-8")
    trained.clear()
    assert not sweep(seeds=2).failed
    assert trained == ["adapt"]


def test_runs_are_repeated_once_their_data_recipe_or_code_changes(
    cli, source, target, own_loss, trained
):
    shutil.copytree(target, "site")
    Path("my.toml").write_text('extends = "shot-digits"')

    def stages(*more):
        trained.clear()
        data = ["--pair", f"{source},site", "--seeds", "1", "--out", "out"]
        code, out, err = cli("sweep", "my.toml", *data, *FLAGS, *own_loss, *more)
        assert code == 0, err
        assert "source → site" in out
        return trained

    assert stages() == ["source", "adapt"]
    assert stages("--resume") == []
    shutil.copy(source / "bar" / "bar0.png", "site/bar/bar0.png")
    assert stages() == ["adapt"]
    Path("my.toml").write_text(f'extends = "shot-digits"\n{WEIGHT} = 2')
    assert stages() == ["adapt"]
    Path("helper.py").touch()
    Path("mine.py").write_text(f"import helper\n{LOSS}")
    assert stages() == ["adapt"]
    Path("helper.py").write_text("SCALE = 2")
    assert stages() == ["adapt"]
    assert len(list(Path("out/runs").glob("*/seed-0/model.safetensors"))) == 5


def test_a_change_during_the_sweep_is_not_kept_under_the_old_name(sweep, monkeypatch):
    recipe = Path("my.toml")
    recipe.write_text('extends = "shot-digits"')
    changed = f'extends = "shot-digits"\n{WEIGHT} = 2'
    spy(monkeypatch, StageRun, "run", lambda *_: recipe.write_text(changed))
    (failed,) = sweep(recipe, seeds=2).failed
    assert failed.seed == 1
    assert "changed during the sweep" in failed.error


def test_a_refused_or_failed_run_loses_no_other(cli, source, target):
    data = ["--source", source, "--target", target, "--seeds", "1", "--out", "out"]
    vary = ["--vary", "stages.adapt.train.neck=-1,1e38,0.01"]
    code, out, _ = cli("sweep", "shot-digits", *data, *FLAGS, *vary)
    refused, diverged, fine = read("out/runs.csv")
    assert code == 1
    assert "greater than 0" in refused["error"]
    assert "Lower the learning rates" in diverged["error"]
    assert (fine["error"], 0 <= float(fine["score"]) <= 1) == ("", True)
    assert "selected by source validation: stages.adapt.train.neck=0.01" in out
    assert "2 of 3 runs failed" in out


def test_a_crash_keeps_its_traceback_and_is_tried_again(sweep, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(StageRun, "run", lambda *_: 1 / 0)
        (failed,) = sweep().failed
    assert failed.error.startswith("ZeroDivisionError")
    assert "Traceback" in failed.folder.with_suffix(".error.txt").read_text()
    assert not sweep().failed
    assert not list(Path("out").rglob("*.error.txt"))


def test_each_selection_goes_by_its_own_score_and_the_oracle_is_marked():
    by_setting = {"x=1": (0.5, 0.9, 0.1), "x=2": (0.6, 0.1, 0.9), "x=3": (0.7, 0.5, 0.5)}
    runs = [(name, AB, seed, *each) for name, each in by_setting.items() for seed in (0, 1)]
    results = made_up(*runs, selections=["source", "label-free", "oracle"])
    assert [row.entries[AB].setting for row in results.rows[3:]] == ["x=1", "x=2", "x=3"]
    for render in (tables.plain, tables.markdown, tables.latex):
        marked = [line for line in render(results).splitlines() if "oracle" in line]
        assert "70.0" in marked[0]
        assert "x=3" in marked[1]
    assert "shot,x=3,oracle," in tables.table_csv(results)


def test_selecting_on_the_reported_images_is_an_oracle_too(source):
    vary = {"stages.source.epochs": [0, 1]}
    results = shiftkit.sweep("source-only-digits", source=source, seeds=1, vary=vary, out="out")
    assert results.rows[-1].selection == "oracle"
    assert results.rows[-1].label.startswith("oracle")


@pytest.mark.parametrize("keep_best", [0, 2])
def test_validating_on_part_of_the_test_set_is_an_oracle(keep_best, source, target):
    shutil.copytree(target, "part", ignore=shutil.ignore_patterns("*1*"))
    changes = {"data.validation": "part", "stages.source": {"epochs": 1, "keep_best": keep_best}}
    options = {"source": source, "test": target, "seeds": 1, "set": changes, "out": "out"}
    vary = {"stages.source.batch_size": [16, 32]}
    results = shiftkit.sweep("source-only-digits", vary=vary, **options)
    marked = [bool(keep_best)] * 2 + [True]
    assert [line["selection"] == "oracle" for line in read("out/table.csv")] == marked
    assert [line["selection"] == "oracle" for line in read("out/runs.csv")] == marked[:2]
    head, _, *rows = Path("out/table.md").read_text("utf-8").splitlines()[:5]
    assert ["oracle" in row for row in rows] == marked
    assert "source → target" in head
    assert ("oracle" in (results.runs[0].folder / "report.html").read_text("utf-8")) == marked[0]


def test_a_label_free_choice_needs_no_labels(sweep, target):
    Path("flat").mkdir()
    for path in target.rglob("*.png"):
        shutil.copy(path, "flat")
    options = {"vary": {WEIGHT: [0, 30]}, "select": "label-free"}
    labelled, flat = sweep(**options), sweep(target="flat", **options)
    assert [run.scores.information for run in labelled.runs] == [
        run.scores.information for run in flat.runs
    ]
    (chosen,), (blind,) = labelled.rows[-1].entries.values(), flat.rows[-1].entries.values()
    assert (blind.setting, blind.mean) == (chosen.setting, None)


def test_information_is_high_only_for_sure_and_varied_answers():
    assert information(torch.eye(4)) == pytest.approx(1)
    assert information(torch.eye(4)[[0, 0, 0]]) == 0
    assert information(torch.full((5, 4), 0.25)) == pytest.approx(0, abs=1e-6)


def test_the_mean_over_pairs_is_taken_for_each_seed():
    scores = [(AB, 0, 0.2), (AB, 1, 0.4), (AB, 2, 1.0), (BA, 0, 0.8), (BA, 1, 0.6)]
    results = made_up(*(("", *each, None, None) for each in scores), seeds=(0, 1, 2))
    row = "| shot | 53.3 ± 41.6 | 70.0 ± 14.1 (2 of 3) | 50.0 ± 0.0 (2 of 3) |"
    assert tables.markdown(results).splitlines()[2] == row


def test_users_text_stays_text():
    name = "=1|2 <b>*a*_b_ [c](d) `e` \\input{f} 5% & $g$ #~^ --h\nwww.i.org"
    results = made_up((name, Pair((), (), name, "@b"), 0, 0.5, 0.5, 0.5), seeds=[0])
    results = replace(results, rows=[replace(results.rows[0], recipe="[1] x")])

    tokens = MarkdownIt().enable("table").parse(tables.markdown(results))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in cells for child in children} == {"text"}
    shown = name.replace("\n", " ")
    assert [each[0].content for each in cells[2:5]] == [f"{shown} → @b", "[1] x", shown]

    assert tables.latex(results).splitlines()[5] == (
        r"{[}1{]} x & =1\textbar{}2 \textless{}b\textgreater{}{*}a{*}\_b\_ {[}c{]}(d) {`}e{`} "
        r"\textbackslash{}input\{f\} 5\% \& \$g\$ \#\textasciitilde{}\textasciicircum{} -{}-h "
        r"www.i.org & 50.0 \\"
    )
    for render in (tables.table_csv, tables.runs_csv):
        (line,) = csv.DictReader(render(results).splitlines(keepends=True))
        assert (line["setting"], line["target"]) == (f"'{name}", "'@b")


def test_values_are_split_at_their_own_commas():
    (axis,) = varied_changes(['k=[1, 2],{ a = 1, b = "]" }, "x,y",it\'s,Bob\'s', "k=[1, 2],z"])
    shown = ["[1, 2]", '{ a = 1, b = "]" }', '"x,y"', "it's", "Bob's", "z"]
    assert [change.shown for change in axis] == shown


@pytest.mark.parametrize(
    "vary",
    [
        {"parts.clusters.use": ["entropy-threshold"]},
        {"parts.clusters": [{"use": "entropy-threshold"}]},
        ["parts.clusters={ use = 'entropy-threshold' }"],
    ],
)
def test_a_varied_part_keeps_the_options_that_were_set(vary, sweep):
    (run,) = sweep(set={"parts.clusters.threshold": 0.123}, vary=vary).runs
    assert "threshold = 0.123" in (run.folder / "recipe.toml").read_text("utf-8")


def test_pythons_values_reach_the_recipe_as_they_are(source):
    values = {
        "description": 'a "b" \\ 🙂',
        "data.image_size": (32, 48),
        "parts.clusters": {"use": "entropy-threshold", "threshold": torch.tensor(0.5)},
        "data.source": source,
        WEIGHT: 1e-5,
    }
    typed = [change.assignment for change in fixed_changes(values)]
    assert shiftkit.check("shot", set=typed).recipe == shiftkit.check("shot", set=values).recipe


def test_domains_are_paired_and_named(source, target, third):
    domains = [source, target, third, source]
    assert len(make_pairs(domains, False, [])) == 6
    assert make_pairs(domains, True, [])[1].title == "source + third → target"
    assert [*short_names(["/d/amazon/images", "/d/dslr/images"]).values()] == ["amazon", "dslr"]
    assert [*short_names(["/a/x", "/b/x", "/b/y"]).values()] == ["a/x", "b/x", "b/y"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("shot", "needs images"),
        ("demo shoot", "Did you mean 'shot'"),
        ("demo --domain .", "two domains"),
        ("demo --pair a,b", "no folder or file a"),
        ("demo --seeds 0", "a seed"),
        ("demo --seeds few", "how many"),
        ("demo --vary seed=1,2", "--seeds"),
        ("demo --vary stages.adapt.epochs", "KEY=A,B"),
        ("demo --vary stages.adapt.epoch=1,2", "Did you mean 'epochs'"),
        ("demo --select oracle", "--vary"),
        ("demo --select best", "Choose from"),
        (
            "ldaucid-demo --vary data.holdout=0,0.1 --select source",
            "holds no images out",
        ),
        ("demo --vary metric=accuracy,balanced_accuracy", "--set metric="),
        ("demo --devices gpu", "not a device"),
        ("demo --job timeout_min=5", "--cluster"),
        ("demo --cluster slrm", "Did you mean 'slurm'"),
        ("demo --cluster local --job partitoin=x", "partitoin"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(cli, arguments, message):
    code, _, err = cli("sweep", *arguments.split(), "--out", "out")
    assert (code, message in err) == (1, True), err
    assert not Path("out/runs").exists()


def test_a_folder_of_other_things_is_left_alone(sweep, target):
    Path("out").mkdir()
    Path("out/table.md").write_text("mine")
    with pytest.raises(ShiftkitError, match="no sweep"):
        sweep()
    assert Path("out/table.md").read_text() == "mine"
    with pytest.raises(ShiftkitError, match="among the images"):
        sweep(out=target / "sweep")


def test_submitit_runs_a_job_and_a_finished_sweep_needs_no_torch(sweep, source, target):
    (run,) = sweep(cluster="local").runs
    assert run.scores, run.error
    again = ["sweep", "shot-digits", "--source", source, "--target", target, "--seeds", "1", *FLAGS]
    command = [sys.executable, "-X", "importtime", "-m", "shiftkit", *again, "--out", "out"]
    err = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "1 have finished already" in err
    assert not re.search(r"\| +torch$", err, re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["--devices cpu,cpu", "--cluster local"])
def test_other_processes_share_a_source_and_outlive_one_that_dies(
    where, cli, source, target, own_loss
):
    data = ["--source", source, "--target", target, "--seeds", "1", "--out", "out", *where.split()]
    vary = ["--vary", "stages.adapt.losses.entropy.die=true,false"]
    code, _, err = cli("sweep", "shot-digits", *data, *FLAGS, *own_loss, *vary)
    died, fine = read("out/runs.csv")
    assert (code, "ended" in died["error"], fine["error"]) == (1, True, ""), err
    assert len(list(Path("out/shared").glob("*.safetensors"))) == 1


@pytest.mark.slow
def test_the_researchers_guide_runs_as_shown(cli):
    guide = (Path(__file__).parents[1] / "docs" / "researchers.md").read_text("utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "toml":
            Path(code.split()[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        elif language == "sh":
            for command in code.replace("\\\n", " ").splitlines():
                status, _, err = cli(*shlex.split(command, comments=True)[1:])
                assert status == 0, err
    assert Path("sweeps/sure/table.tex").exists()
