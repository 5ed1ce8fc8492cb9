"""A JSON Schema of recipe files, from which editors complete and check keys."""

import re
from typing import Any

from pydantic.json_schema import JsonSchemaValue, models_json_schema

from shiftkit.discovery.catalog import Catalog
from shiftkit.discovery.reference import PLACES, OptionSchemas, describe_all
from shiftkit.recipe.scenario import SCENARIOS
from shiftkit.recipe.schedule import SCHEDULES, Schedule
from shiftkit.recipe.schema import Recipe
from shiftkit.recipe.spec import Spec
from shiftkit.recipe.table import Table

SWITCHED_OFF = {"const": False, "description": "Removes it, or returns it to its default"}


def recipe_schema(catalog: Catalog) -> JsonSchemaValue:
    """No key is required, since a file may extend another. `shiftkit check` knows the rest."""
    parts = {page.name: catalog.part(page.name) for page in describe_all(catalog)}
    named: list[type[Table]] = [*dict.fromkeys(parts.values()), *SCHEDULES.values()]
    slots = {base for spec in parts.values() for base in spec.__mro__ if _is_slot(base)}
    tables: list[type[Table]] = [Recipe, *named, *sorted(slots, key=lambda base: base.__name__)]
    references, whole = models_json_schema(
        [(table, "validation") for table in tables], schema_generator=OptionSchemas
    )
    definitions = {name: _as_changes(each) for name, each in whole["$defs"].items()}
    key_of = {table: ref["$ref"].rpartition("/")[2] for (table, _), ref in references.items()}

    for table in named:
        use = table.model_fields["use"].default
        with_package = {"type": "string", "pattern": f":{re.escape(use).replace(r'\-', '-')}$"}
        summary = definitions[key_of[table]].get("description", "")
        definitions[key_of[table]]["properties"]["use"] = {
            "anyOf": [{"const": use, "description": summary}, with_package]
        }
    for slot in slots:
        fitting = [spec for spec in parts.values() if issubclass(spec, slot)]
        if slot is Spec:  # under [parts], which takes the kinds that have no place of their own
            fitting = [spec for spec in fitting if spec.kind not in PLACES]
        definitions[key_of[slot]] = {"anyOf": [references[s, "validation"] for s in fitting]}
    others = [references[each, "validation"] for each in SCHEDULES.values() if each is not Schedule]
    definitions[key_of[Schedule]] = {"anyOf": [definitions[key_of[Schedule]], *others]}

    recipe = definitions.pop(key_of[Recipe])
    recipe["properties"]["scenario"]["anyOf"][0] = {"enum": list(SCENARIOS)}
    recipe["properties"]["extends"] = {
        "description": "The recipe that this one changes: a name, or a path",
        "anyOf": [{"enum": sorted(catalog.offers("recipes"))}, {"type": "string"}],
    }
    dialect = OptionSchemas.schema_dialect
    return {"$schema": dialect, **recipe, "title": "shiftkit recipe", "$defs": definitions}


def _is_slot(cls: type) -> bool:
    """Whether it is one of the core's base classes, by which a recipe's places are typed."""
    return cls.__module__ == Spec.__module__


def _as_changes(schema: Any) -> Any:
    """The schema of a file that is laid over another: any key may be absent or `false`."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: each for key, each in schema.items() if key != "required"}
    if "properties" in schema:
        schema["properties"] = {key: _or_false(each) for key, each in schema["properties"].items()}
        schema["additionalProperties"] = False
    elif isinstance(schema.get("additionalProperties"), dict):
        schema["additionalProperties"] = _or_false(schema["additionalProperties"])
    return schema


def _or_false(schema: JsonSchemaValue) -> JsonSchemaValue:
    schema = _as_changes(schema)
    shown = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    choices = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    shown = {key: each for key, each in shown.items() if each is not None}  # TOML has no null
    return shown | {"anyOf": [*choices, SWITCHED_OFF]}
