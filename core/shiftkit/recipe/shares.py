"""`--shares`: the classes' shares of a target, for whichever parts of a recipe take them."""

import json
from collections.abc import Mapping, Sequence

from shiftkit.data.classes import class_key, class_numbers
from shiftkit.errors import did_you_mean, refuse
from shiftkit.recipe.plan import Assignments, Plan


def read_shares(shares: Mapping[str, float] | str, classes: Sequence[str]) -> dict[str, float]:
    """From a mapping, or from "ok=0.95,dent=5%". The names become the classes' own."""
    if isinstance(shares, str):
        pairs = [each.rpartition("=")[::2] for each in shares.split(",") if each.strip()]
    else:
        pairs = [(str(name), str(float(share))) for name, share in shares.items()]
    numbers, found = class_numbers(classes), {}
    for name, share in ((name.strip(), share.strip()) for name, share in pairs):
        try:
            value = float(share[:-1]) / 100 if share.endswith("%") else float(share)
        except ValueError:
            name = ""
        if not name:
            refuse("--shares", f"write CLASS=SHARE with commas between, as in {classes[0]}=0.9.")
        if class_key(name) not in numbers:
            refuse("--shares", f"the model has no class '{name}'. {did_you_mean(name, classes)}")
        found[classes[numbers[class_key(name)]]] = value
    return found


def with_shares(assignments: Assignments, shares: Mapping[str, float], plan: Plan) -> Assignments:
    """`assignments`, after one for each part of the plan that has the option `shares`."""
    parts = plan.recipe.parts.items()
    keys = [f"parts.{name}.shares" for name, spec in parts if "shares" in type(spec).model_fields]
    if not keys:
        refuse("--shares", f"no part of the recipe '{plan.name}' takes them. Remove it.")
    if isinstance(assignments, Mapping):
        return {**{key: dict(shares) for key in keys}, **assignments}
    table = ", ".join(f"{json.dumps(k, ensure_ascii=False)} = {v}" for k, v in shares.items())
    others = [assignments] if isinstance(assignments, str) else assignments
    return [*(f"{key}={{ {table} }}" for key in keys), *others]
