"""What the specs say of each part. `shiftkit parts` and docs/parts.md are both made from it."""

import json
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import to_jsonable_python

from shiftkit.discovery.catalog import Catalog
from shiftkit.errors import ShiftkitError
from shiftkit.recipe.spec import AlignmentSpec, BackboneSpec, ObjectiveSpec, SamplerSpec, Spec
from shiftkit.recipe.table import as_list

BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPES = {"boolean": "true or false", "string": "text", "object": "table"}
PLACES = {
    "dataset": "data.source",
    "loss": "stages.STAGE.losses.NAME",
    "alignment": "stages.STAGE.losses.NAME",
    "prompt": "model.prompts.NAME",
} | {kind: f"model.{kind}" for kind in ("backbone", "neck", "head", "router", "predictor")}


class OptionSchemas(GenerateJsonSchema):
    """The values that options take, as JSON Schema."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        one_or_more = schema["function"]["function"] is as_list
        return {"anyOf": [inner["items"], inner]} if one_or_more else inner


@dataclass(frozen=True)
class Option:
    name: str
    takes: str
    # As TOML. It is "required" if there is none, and empty if the part works it out.
    default: str
    meaning: str


@dataclass(frozen=True)
class PartPage:
    name: str
    kind: str
    plugin: str
    summary: str
    place: str
    # With the default options.
    needs: list[str]
    gives: list[str]
    options: list[Option]


def describe(name: str, catalog: Catalog) -> PartPage:
    spec, plugin = catalog.part(name), catalog.owner("parts", name).name
    try:
        return _page(name, spec, plugin)
    except Exception as error:  # pydantic first reads a spec's annotations here
        raise ShiftkitError(f"the plugin '{plugin}' has a fault in '{name}': {error}") from error


def describe_all(catalog: Catalog) -> Iterator[PartPage]:
    """A spec with a fault is reported, and left out."""
    for name in catalog.parts():
        try:
            yield describe(name, catalog)
        except ShiftkitError as error:
            print(f"Left out, since {error}", file=sys.stderr)


def _page(name: str, spec: type[Spec], plugin: str) -> PartPage:
    fields = {field.alias or key: field for key, field in spec.model_fields.items()}
    schema = spec.model_json_schema(schema_generator=OptionSchemas)
    options = [
        Option(
            key,
            _takes(values),
            "required"
            if fields[key].is_required()
            else _toml(fields[key].get_default(call_default_factory=True)),
            fields[key].description or "",
        )
        for key, values in schema["properties"].items()
        if key != "use"
    ]
    required = {key: key.upper() for key, field in spec.model_fields.items() if field.is_required()}
    example = spec.model_construct(None, **required)
    return PartPage(
        name,
        spec.kind,
        plugin,
        spec.summary(),
        PLACES.get(spec.kind, "parts.NAME"),
        list(_needs(example)),
        list(_gives(example)),
        options,
    )


def _needs(spec: Spec) -> Iterator[str]:
    needs = sorted(spec.needs())
    if needs and PLACES.get(spec.kind, "").startswith("model."):
        yield f"a backbone that takes {' and '.join(needs)}"
    elif needs:
        yield f"a stream with {' and '.join(needs)}"
    if isinstance(spec, AlignmentSpec) and spec.paired:
        yield "the same rows in both streams"
    if spec.fitted:
        rows = " and ".join(sorted(spec.fit_needs() & {"images", "labels"}))
        yield "a stage to `fit` it" + (f" on rows with {rows}" if rows else "")
    for name, wanted in spec.reads().items():
        named = not wanted.model_fields["use"].is_required()
        what = f"`{wanted.registered_name()}`" if named else f"a {getattr(wanted, 'kind', 'part')}"
        yield f"the part `{name}`, which is {what}"
    if spec.learns:
        yield "a learning rate in a stage's `train`"
    if spec.per_domain():
        yield "a router, unless there is one target"
    if spec.least_classes > 1:
        yield f"{spec.least_classes} or more classes in each task"
    if spec.normalises_batches:
        yield "batches of 2 or more"
    if spec.install:
        yield f"`pip install '{spec.install}'`"


def _gives(spec: Spec) -> Iterator[str]:
    if gives := " and ".join(sorted(spec.gives())):
        yield f"support for {gives}" if isinstance(spec, BackboneSpec) else gives
    if isinstance(spec, SamplerSpec) and spec.draws:
        yield "a stream can `draw` from it"
    if isinstance(spec, SamplerSpec) and spec.moves:
        yield "a stream can go `through` it"


def _takes(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        choices = (_takes(each) for each in schema["anyOf"] if each.get("type") != "null")
        return " or ".join(dict.fromkeys(choices))
    if "enum" in schema or "const" in schema:
        return " or ".join(map(_toml, schema.get("enum") or [schema["const"]]))
    if "prefixItems" in schema:
        return f"[{', '.join(map(_takes, schema['prefixItems']))}]"
    if schema.get("type") == "array":
        return f"[{_takes(schema.get('items', {}))}, ...]"
    kind = schema.get("type", "table" if "$ref" in schema else "anything")
    bounds = ", ".join(f"{sign} {schema[key]:g}" for key, sign in BOUNDS.items() if key in schema)
    return f"{TYPES.get(kind, kind)} {bounds}".strip()


def _toml(value: object) -> str:
    value = to_jsonable_python(value, fallback=str)
    if isinstance(value, dict):
        pairs = (f"{key} = {_toml(each)}" for key, each in value.items() if each is not None)
        return f"{{ {', '.join(pairs)} }}" if value else "{}"
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def markdown(catalog: Catalog) -> str:
    """The reference page."""
    pages = sorted(describe_all(catalog), key=lambda page: (page.kind, page.name))
    kinds = {kind: list(group) for kind, group in groupby(pages, key=lambda page: page.kind)}
    shared = ObjectiveSpec.model_fields.keys() - {"use"}
    lines = [
        "# Parts",
        "",
        "`make docs` writes this page from the parts' specs, which `shiftkit parts NAME` also",
        "shows. What a part needs and gives is stated for its default options.",
        "",
        "| Kind | Goes under | Parts |",
        "|---|---|---|",
    ]
    for kind, group in kinds.items():
        links = ", ".join(f"[{page.name}](#{page.name})" for page in group)
        lines.append(f"| {kind} | `{group[0].place}` | {links} |")
    lines += ["", "Every loss and alignment also has these options:"]
    lines += _table([each for each in kinds["loss"][0].options if each.name in shared])
    for kind, group in kinds.items():
        lines += ["", f"## Kind: {kind}"]
        for page in group:
            lines += ["", f"### {page.name}", "", page.summary, "", f"- Plugin: {page.plugin}"]
            lines += [f"- Needs: {'; '.join(page.needs)}"] if page.needs else []
            lines += [f"- Gives: {'; '.join(page.gives)}"] if page.gives else []
            is_loss = issubclass(catalog.part(page.name), ObjectiveSpec)
            lines += _table([o for o in page.options if not (is_loss and o.name in shared)])
    return "\n".join(lines) + "\n"


def _table(options: list[Option]) -> list[str]:
    lines = ["", "| Option | Takes | Default | Meaning |", "|---|---|---|---|"]
    for each in options:
        default = each.default if each.default in ("", "required") else f"`{each.default}`"
        cells = (f"`{each.name}`", each.takes, default, each.meaning)
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return lines if options else []
