"""The ways to read a model that is not a run: as a module, a checkpoint or a published model."""

import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from shiftkit.data.classes import class_key
from shiftkit.data.preprocessing import Preprocessing
from shiftkit.discovery.catalog import Catalog
from shiftkit.errors import ShiftkitError, did_you_mean, refuse, some_of
from shiftkit.importing import checkpoints
from shiftkit.importing.cutting import Halves, cut_in_two
from shiftkit.importing.description import Description, Preparation, arch_options, read_classes
from shiftkit.parts.network import Blueprint, with_versions
from shiftkit.recipe.network import NetworkSpec


@dataclass(frozen=True)
class Reading:
    """A whole classifier with its weights, and how to use it."""

    title: str
    spec: NetworkSpec
    network: nn.Module
    halves: Halves
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    # What its checkpoint had before each key, and beside them.
    prefix: str = ""
    others: Mapping[str, Tensor] = field(default_factory=dict)
    # Whether the checkpoint names the very modules that this network has.
    same_modules: bool = False

    def __post_init__(self) -> None:
        _require_a_name_each(self.halves.cut.outputs, self.classes)


class _Misfit(ShiftkitError):
    """The weights are not this architecture's."""


def read_module(module: nn.Module, described: Description, catalog: Catalog) -> Reading:
    """`module` must also be lent."""
    spec = catalog.part("shiftkit:module")(use="module")
    assert isinstance(spec, NetworkSpec)
    network, usual = spec.load_class().lent(), None
    for library in _libraries(catalog):
        if library.library == type(module).__module__.partition(".")[0]:
            usual = _implementation(library).preprocessing_of(module)
    preparation = Preparation.of(described)
    first = next((each for each in network.modules() if isinstance(each, nn.Conv2d)), None)
    channels = first.in_channels if first and first.in_channels in (1, 3) else None
    if first is None and usual is None and preparation.mean:
        channels = min(len(preparation.mean), 3)
    preprocessing = preparation.over(usual, channels)
    halves = cut_in_two(network, preprocessing)
    return Reading(type(module).__name__, spec, network, halves, preprocessing, _classes(described))


def read_published(place: str, described: Description, catalog: Catalog) -> Reading:
    """A folder or a hub repository, by whichever library recognises its config.json."""
    config = _read_config(place)
    libraries = _libraries(catalog)
    library = next((each for each in libraries if each.recognises(config)), None)
    if library is None:
        raise ShiftkitError(
            f"the config.json of {place} is not that of a library that a plugin reads. Give its "
            "file of weights with --arch and --classes, or the module itself in Python."
        )
    blueprint = _implementation(library).published(place, config)
    preprocessing = Preparation.of(described).over(blueprint.preprocessing)
    classes = _classes(described, blueprint.classes)
    network = _create(blueprint, blueprint.outputs, preprocessing)
    try:
        _load(network, blueprint.state)
    except _Misfit as error:
        raise ShiftkitError(f"{place} does not fit its config.json or options: {error}.") from None
    halves = cut_in_two(network, preprocessing)
    return Reading(library.library, blueprint.spec, network, halves, preprocessing, classes)


def read_checkpoint(path: Path, described: Description, catalog: Catalog) -> list[Reading]:
    """One for each library that has the architecture, and whose network the weights fit."""
    if not (arch := described.get("arch")):
        has_config = path.with_name("config.json").exists()
        beside = f", or give its folder {path.parent}" if has_config else ""
        raise ShiftkitError(
            f"{path} is a file, which does not say what network it is for. Add --arch NAME and "
            f"--classes FILE, as in --arch resnet50 --classes classes.txt{beside}."
        )
    classes, libraries = _classes(described), _libraries_with(arch, catalog)
    content = checkpoints.read_checkpoint(path)
    if not any(checkpoints.dictionaries(content)):
        raise ShiftkitError(
            f"{path} holds no state dict. If it is a whole pickled model, which cannot be read "
            "without running its code, save torch.save(model.state_dict(), FILE) instead."
        )
    readings, faults, name = [], [], arch.rpartition(":")[2]
    for library in libraries:
        try:
            blueprint = _implementation(library).named(name, arch_options(described))
            readings.append(_fit(content, blueprint, name, classes, described))
        except ShiftkitError as error:
            faults.append((f"{library.library}:{name}", error))
    if readings:
        return [each for each in readings if each.same_modules] or readings
    if others := [error for _, error in faults if not isinstance(error, _Misfit)]:
        raise others[0]
    raise ShiftkitError(
        "".join(f"{path} is not {title}: {error}.\n" for title, error in faults)
        + "Check --arch, --image-size and --arch-option. If the network was changed after the "
        "library built it, give the module itself to shiftkit.adapt in Python."
    )


def _fit(
    content: object,
    blueprint: Blueprint,
    name: str,
    classes: tuple[str, ...],
    described: Description,
) -> Reading:
    preparation = Preparation.of(described)
    preprocessing = preparation.over(blueprint.preprocessing)
    network = _create(blueprint, len(classes), preprocessing)
    wanted = network.state_dict()
    weights = checkpoints.find_weights(content, wanted.keys(), described.get("key"))

    # The weights themselves say whether the images are grey, and how many outputs there are.
    shapes = [
        (wanted[key].shape, weights.state[key].shape) for key in wanted if key in weights.state
    ]
    grey = any(own[1:2] == (3,) and its == (own[0], 1, *own[2:]) for own, its in shapes)
    rows = [(own[0], its[0]) for own, its in shapes if own and its and own[1:] == its[1:]]
    outputs = next((its for own, its in reversed(rows) if own == len(classes)), len(classes))
    if grey or outputs != len(classes):
        preprocessing = preparation.over(blueprint.preprocessing, 1 if grey else None)
        network = _create(blueprint, outputs, preprocessing)
    _load(network, weights.state)

    others = {k: v for k, v in weights.others.items() if checkpoints.OF_TRAINING.search(k)}
    if (unused := weights.others.keys() - others.keys()) and described.get("key") is None:
        raise ShiftkitError(
            f"beside the network, the checkpoint has {some_of(sorted(unused), 3)}. If they play no "
            f"part in a prediction, add --key {weights.place}. If they do, give the whole module "
            "to shiftkit.adapt in Python."
        )
    return Reading(
        f"{blueprint.spec.library}:{name}",
        blueprint.spec,
        network,
        cut_in_two(network, preprocessing),
        preprocessing,
        classes,
        weights.prefix,
        others,
        same_modules=all(name in weights.modules for name, _ in network.named_modules() if name),
    )


def _create(blueprint: Blueprint, outputs: int, preprocessing: Preprocessing) -> nn.Module:
    try:
        return blueprint.spec.load_class().create(blueprint.spec, outputs, preprocessing)
    except (AssertionError, TypeError, ValueError) as error:
        raise _Misfit(f"it cannot be built like that ({error})") from error


def _load(network: nn.Module, state: Mapping[str, Tensor]) -> None:
    own = network.state_dict()
    if reason := checkpoints.misfit(state, own):
        raise _Misfit(reason)
    network.load_state_dict(with_versions(own | dict(state), network))


def _libraries(catalog: Catalog) -> list[type[NetworkSpec]]:
    return [spec for spec in catalog.parts().values() if issubclass(spec, NetworkSpec)]


def _implementation(library: type[NetworkSpec]) -> Any:
    return library.model_construct(use=library.registered_name()).load_class()


def _libraries_with(arch: str, catalog: Catalog) -> list[type[NetworkSpec]]:
    owner, _, name = arch.rpartition(":")
    libraries = {each.library: each for each in _libraries(catalog) if each.has_architectures}
    if owner and owner not in libraries:
        refuse("--arch", f"there is no library '{owner}'. {did_you_mean(owner, libraries)}")
    known = {
        spec: _implementation(spec).architectures()
        for library, spec in libraries.items()
        if owner in ("", library)
    }
    name = name.partition(".")[0]
    if found := [spec for spec, names in known.items() if name in names]:
        return found
    remedy = did_you_mean(name, {each for names in known.values() for each in names})
    searched = " or ".join(each.library for each in known)
    raise ShiftkitError(f"--arch: '{name}' is not in {searched}. {remedy}")


def _classes(described: Description, own: Sequence[str] | None = None) -> tuple[str, ...]:
    if (named := described.get("classes")) is not None:
        return read_classes(named)
    if not own:
        raise ShiftkitError(
            "the model does not name its classes. Add --classes FILE (classes=[...] in Python), "
            "with a name on each line, in the order of its outputs."
        )
    counts = Counter(map(class_key, own))  # ImageNet has two kinds of crane
    return tuple(f"{n} ({i})" if counts[class_key(n)] > 1 else n for i, n in enumerate(own))


def _require_a_name_each(outputs: int, classes: Sequence[str]) -> None:
    if len(classes) != max(outputs, 2):
        refuse(
            "--classes",
            f"the model has {outputs} outputs, and {len(classes)} classes are named "
            f"({some_of(classes)}). Name {max(outputs, 2)}, in the order of its outputs.",
        )


def _read_config(place: str) -> dict[str, Any]:
    file = os.path.join(place, "config.json")
    if not os.path.isdir(place):
        from huggingface_hub import hf_hub_download

        try:
            file = hf_hub_download(place, "config.json")
        except Exception as error:  # the hub client and its transport share no base
            raise ShiftkitError(
                f"there is no run folder or file {place}, and the Hugging Face hub did not give a "
                f"model of that name ({type(error).__name__}). Check the path, or the network."
            ) from error
    try:
        return dict(json.loads(Path(file).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ShiftkitError(f"{file} cannot be read ({error}). Copy it again.") from None


def require_one_function(readings: Sequence[Reading]) -> None:
    """Two libraries' networks can take the same weights and still compute different things."""
    first, *rest = readings
    for other in rest:
        scores = cut_in_two(other.network, first.preprocessing).scores
        if (scores - first.halves.scores).abs().max() > 1e-4 * scores.abs().max():
            raise ShiftkitError(
                f"the weights fit both {first.title} and {other.title}, which give different "
                f"answers. Write --arch {first.title} or --arch {other.title}."
            )
