"""Reading, merging and refusing recipes."""

import tomllib
from pathlib import Path

import pytest

import shiftkit
from shiftkit import ShiftkitError
from shiftkit.recipe.files import merge, parse_assignment
from shiftkit.recipe.schedule import Clock, Cosine, Delay, Inverse
from support import events, write_domain


@pytest.mark.parametrize("name", sorted(shiftkit.recipes()))
def test_a_resolved_recipe_reads_back_the_same(name):
    recipe = shiftkit.check(name).recipe
    Path("resolved.toml").write_text(recipe.to_toml())
    again = shiftkit.check("resolved.toml").recipe
    assert again == recipe
    assert list(again.specs()) == list(recipe.specs())
    assert recipe.description


@pytest.mark.parametrize(
    ("base", "changes", "expected"),
    [
        ({"a": {"x": 1, "y": 2}}, {"a": {"y": 3}}, {"a": {"x": 1, "y": 3}}),
        ({"a": [1, 2]}, {"a": [3]}, {"a": [3]}),
        ({"a": {"x": 1}, "b": 1}, {"a": False}, {"b": 1}),
        ({"a": True}, {"a": False}, {"a": False}),
        ({"use": "a", "k": 1}, {"use": "a", "j": 2}, {"use": "a", "k": 1, "j": 2}),
        (
            {"use": "a", "k": 1, "on": "s", "weight": 2},
            {"use": "b"},
            {"use": "b", "on": "s", "weight": 2},
        ),
        ({"use": "a", "on": "s"}, {"use": "b", "between": 1}, {"use": "b", "between": 1}),
    ],
)
def test_merging(base, changes, expected):
    assert merge(base, changes) == expected


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("k=5", 5),
        ("k = 1e-3", 0.001),
        ("k=False", False),
        ("k=resnet18.tv_in1k", "resnet18.tv_in1k"),
        ("k=a=b", "a=b"),
        ("k=[a, b]", ["a", "b"]),
        ('k={ use = "x" }', {"use": "x"}),
    ],
)
def test_set_values(text, value):
    assert parse_assignment(text)[1] == value


def test_paths_start_at_the_file_that_gives_them(tmp_path):
    write_domain(tmp_path / "base" / "a", seed=0, each=1)
    write_domain(tmp_path / "mine" / "b", seed=0, each=1)
    (tmp_path / "base/r.toml").write_text('extends = "shot"\ndata.source = "a"')
    (tmp_path / "mine/r.toml").write_bytes(
        b'\xef\xbb\xbfextends = "../base/r.toml"\r\ndata.target = "b"\r\n'
    )
    data = shiftkit.check("mine/r.toml").recipe.data
    assert (data.source, data.target) == ([f"{tmp_path}/base/a"], [f"{tmp_path}/mine/b"])


@pytest.mark.parametrize("name", ["lenet", "resnet18", "timm:resnet18"])
@pytest.mark.parametrize("recipe", ["shot", "shot-digits"])
def test_backbone_flag(recipe, name):
    backbone = shiftkit.check(recipe, backbone=name).recipe.model.backbone
    assert getattr(backbone, "name", backbone.use) == name.removeprefix("timm:")


REFUSALS = {
    "stages.adapt.epocs=5": "stages.adapt.epocs: unknown key. Did you mean 'epochs'",
    "stages.adpt.epochs=5": "stages.adpt: a new stage needs .*Did you mean 'adapt'",
    "stages.adapt.losses.psuedo.weight=1": "losses.psuedo: .*Did you mean 'pseudo'",
    "parts.cluster.rounds=1": "parts.cluster: .*Did you mean 'clusters'",
    "streams.target.domains=others": "streams.target.domains: 'others' needs several",
    "stages.adapt.optimizer.method=adam": "optimizer.nesterov: it needs sgd",
    "device=gpu": "device: 'gpu' is not a device",
    "stages.adapt.epochs=-1": "stages.adapt.epochs: should be greater than or equal to 0",
    "stages.adapt.epochs=true": "stages.adapt.epochs: this is not a switch",
    "stages.adapt.epochs=false": "stages.adapt: say how long",
    "stages.adapt.batch_size=1": "stages.adapt.batch_size: neck normalises batches",
    "stages.adapt.losses.psuedo=false": "stages.adapt.losses.psuedo: there is nothing",
    "stages.adapt.losses.pseudo=false": "--set parts.clusters=false",
    "stages.adapt.losses.pseudo.weight=nan": "pseudo.weight: should be a finite number",
    "stages.adapt.losses.pseudo.on=source": "scenario 'source-free' hides 'source'",
    "stages.adapt.losses.pseudo.on=tagret": "pseudo: there is no stream.*'target'",
    "stages.adapt.schedule.gama=1": "stages.adapt.schedule.gama: unknown key",
    "stages.adapt.train.nek=0.1": "stages.adapt.train.nek: .*Did you mean 'neck'",
    "stages.adapt.keep_best=3": "keep_best: it selects a classifier by source labels",
    "stages.adapt.fit.clusters=false": "'clusters' has no labels yet",
    "stages.adapt.fit.clusters=end": "'clusters' has no labels yet",
    "streams.target.labels=false": "needs labels, and 'target' shows none",
    "streams.target.balanced=true": "balanced: its labels are hidden",
    "streams.target.from=target": "made from itself",
    "streams.target.through=clusters": "no transform or sampler 'clusters'",
    "streams.taget.batch_size=4": "streams.taget: nothing reads it",
    "parts.clusters.use=centriods": "parts.clusters.use: .*Did you mean 'centroids'",
    "parts.clusters.use=lenet": "of kind backbone",
    "parts.clusters.round=3": "parts.clusters.round: unknown key",
    "parts.head.use=crop-flip": "parts.head: this name means something else",
    "model.predictor.use=entropy-reject": "model.predictor: 'entropy-reject' must be fitted",
    "model.backbone=lenet": 'model.backbone: .*use = "NAME"',
    "model.head=false": "model.head: a classifier needs one",
    "scenario=supervised": "stages.adapt.episodes: scenario 'supervised' has no 'target'",
    "scenario=sourcefree": "Did you mean 'source-free'",
    "scenario=domain-incremental": "model.per_source: .*trains one model",
    "data.holdout=0": "it needs data.holdout or data.validation",
    "data.source=nowhere": "data.source: there is no folder or file .*nowhere",
    "data.image_size=0": "data.image_size: should be greater",
    "data.shots=3": 'data.shots: only scenario = "semi-supervised"',
    "data.chunk_size=9": 'data.chunk_size: only scenario = "continual"',
    "stages.adapt.unscheduled=head": "unscheduled: 'head' does not train here",
    "stages.adapt.one_pass=[target, source]": "one_pass: no loss reads 'source'",
    "stages.adapt.renormalise=source": "renormalise: scenario 'source-free' hides 'source'",
    "epochs": "write KEY=VALUE",
}


@pytest.mark.parametrize("change", REFUSALS)
def test_refusals_are_short_and_name_the_place(change):
    with pytest.raises(ShiftkitError, match=REFUSALS[change]) as refusal:
        shiftkit.check("shot", set=[change])
    assert len(str(refusal.value).splitlines()) <= 2


def test_the_remedy_for_an_unread_part_works():
    with pytest.raises(ShiftkitError) as refusal:
        shiftkit.check("shot", set=["stages.adapt=false"])
    remedy = str(refusal.value).splitlines()[1].replace("--set ", "").split()
    assert list(shiftkit.check("shot", set=["stages.adapt=false", *remedy]).recipe.stages) == [
        "source"
    ]


def test_target_labels_cannot_validate(source, target):
    Path("link").symlink_to(target)
    with pytest.raises(ShiftkitError, match="must not select"):
        shiftkit.check("shot", source=source, target=target, set={"data.validation": "link"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'extends = "r.toml"', "r.toml extends r.toml"),
        (b'extends = "shoot"', "r.toml: extends: .*Did you mean 'shot'"),
        (b"seed = ", r"r.toml is not valid TOML"),
        (b'data.source = "C:\\Users\\me"', "single quotes"),
        (b'data.source = "C:\\photos"', "single quotes"),
        ("seed = 1".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_faulty_files(text, message):
    Path("r.toml").write_bytes(text)
    with pytest.raises(ShiftkitError, match=message):
        shiftkit.check("r.toml")


def test_schedules():
    assert Inverse(gamma=1e-4, of="steps").factor(Clock(10001, 50000, 1)) == 2**-0.75
    assert [round(Cosine().factor(Clock(n, 4, 1)), 6) for n in (1, 3)] == [1, 0.5]
    assert [Delay().factor(Clock(1, 9, epoch)) for epoch in (1, 2)] == [0, 1]


def test_the_registry_lists_what_is_bundled():
    registry = tomllib.loads((Path(__file__).parents[1] / "registry.toml").read_text())
    bundled = {each.name: each for each in shiftkit.plugins() if each.distribution == "shiftkit"}
    assert {name: (sorted(p.parts), sorted(p.recipes)) for name, p in bundled.items()} == {
        name: (sorted(entry["parts"]), sorted(entry["recipes"]))
        for name, entry in registry.items()
        if entry["distribution"] == "shiftkit"
    }


def test_the_manuals_mix_of_papers_trains_with_every_loss(train, target, third):
    manual = (Path(__file__).parents[1] / "docs" / "mixing.md").read_text()
    Path("mix.toml").write_text(manual.partition("## Adding a part")[2].split("```")[1][4:])
    run = train("mix.toml", target=[target, third])
    assert {"attract", "replay"} <= events(run, "train")[-1]["losses"].keys()
