"""Whether `safe` ever harms, what it gains beside SHOT, and how well its confidence is calibrated.

Each result is appended to WORK/results.jsonl, and one that is there is not run again.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

import torch
from safe_cases import Case, Material, write_list

import shiftkit

IMBALANCED = ("long-tail", "95-2-2-1", "half-absent", "defects")
EVERY_MIX = ("plain", "long-tail", "95-2-2-1", "half-absent", "64-images")
BINS = 10


def cases_of(source, target, *mixes):
    return [Case(source, target, mix) for mix in mixes or EVERY_MIX]


# The method and its settings were chosen on these.
TUNING = [
    *cases_of("mnist", "usps"),
    *cases_of("printed", "handwritten"),
    *cases_of("usps", "turned-usps"),
    *cases_of("usps", "usps-test", "plain", "95-2-2-1"),
    *cases_of("defects", "usps", "defects"),
    *cases_of("art", "cartoon", "plain"),
    *cases_of("photo", "cartoon", "plain", "long-tail"),
    *cases_of("amazon", "dslr", "plain"),
]
# Seeds 0 to 2 of these then set the guard's limits, so later seeds are reported.
SEEN = [
    *cases_of("usps", "mnist"),
    *cases_of("bare", "turned-mnist"),
    *cases_of("printed", "mnist"),
    *cases_of("mnist", "printed"),
    *cases_of("mnist", "mnist", "plain", "95-2-2-1", "64-images"),
    *cases_of("defects", "turned-mnist", "defects"),
    *cases_of("defects", "mnist", "defects"),
    *cases_of("amazon", "webcam", "plain", "half-absent"),
    *cases_of("art", "photo", "95-2-2-1"),
    *cases_of("art", "sketch", "long-tail"),
    *cases_of("photo", "photo", "64-images"),
]
UNSEEN = [
    *cases_of("usps", "printed", *EVERY_MIX[:4]),
    *cases_of("usps", "turned-mnist", *EVERY_MIX[:4]),
    *cases_of("art", "photo", "plain", "long-tail"),
]
REPORTED = SEEN + UNSEEN
# Too slow for a processor.
MORE = [
    case
    for pair in ("art photo", "art sketch", "art art", "photo art", "amazon webcam")
    for case in cases_of(*pair.split())
    if case not in REPORTED and (case.source, case.mix) != ("amazon", "95-2-2-1")
]
GROUPS = {"reported": REPORTED, "unseen": UNSEEN, "tuning": TUNING, "more": MORE}


def arguments_for(row, case, shares, classes):
    if row == "shot":  # as many epochs as `shot` has, which is more than `safe` has
        recipe = "shot-digits" if case.family == "digits" else "shot"
        return {"recipe": recipe, "set": {"stages.adapt.epochs": 15}}
    known = {"parts.votes.shares": {name: shares.get(name, 0) for name in classes}}
    return {"recipe": "safe", "set": known if row == "shares" else {}}


def scores(run, held_out, shares):
    """In percent. Each class's held-out images count as much as its share of the target."""
    paths = [path for name in held_out for path in held_out[name]]
    predictions = run.predict(paths, progress=False)
    confidence, predicted = predictions.probabilities.max(1)
    names = [Path(path).parent.name for path, _, _ in predictions]
    right = (predicted == torch.tensor([run.classes.index(name) for name in names])).float()
    evenly = torch.tensor([1 / len(held_out[name]) for name in names])
    weight = evenly * torch.tensor([shares[name] for name in names])
    bins = (confidence * BINS).long().clamp_max(BINS - 1)
    gaps = torch.zeros(BINS).index_add(0, bins, weight * (confidence - right))
    return {
        "accuracy": 100 * float(weight @ right),
        "balanced": 100 * float(evenly @ right) / len(held_out),
        "calibration": 100 * float(gaps.abs().sum()),
    }


def measure(material, case, seed, row):
    started, model = time.process_time(), material.source_run(case.source)
    target, held_out, shares = material.draw(case, seed)
    run = material.load(case.source)
    with tempfile.TemporaryDirectory() as folder:
        if row != "before":
            run = shiftkit.run(
                **arguments_for(row, case, shares, run.classes),
                from_run=model,
                target=write_list(Path(folder, "target.csv"), target),
                seed=seed,
                device=material.device,
                out=Path(folder, "run"),
                progress=False,
            )
        return scores(run, held_out, shares) | {
            "images": sum(map(len, target.values())),
            "decisions": run.metrics.get("decisions", []),
            "seconds": round(time.process_time() - started, 1),
        }


def compare(results, case, row):
    """The means before, and their changes, over the seeds that have been run."""
    seeds = [each for each in results[str(case)].values() if {"before", row} <= each.keys()]
    if not seeds:
        return None
    keys = ("accuracy", "balanced", "calibration")
    change = {key: [each[row][key] - each["before"][key] for each in seeds] for key in keys}
    return {key: mean(change[key]) for key in keys} | {
        "before": {key: mean(each["before"][key] for each in seeds) for key in keys},
        "worst": [min(change[key]) for key in keys[:2]],
        "kept": sum(any(d["outcome"] == "kept" for d in each[row]["decisions"]) for each in seeds),
        "seeds": len(seeds),
    }


def report(results, cases, rows):
    for row in rows:
        found = {case: each for case in cases if (each := compare(results, case, row))}
        print(f"\n{row}: accuracy, balanced accuracy and calibration error, before and change")
        for case, each in found.items():
            cells = (f"{value:.1f} {each[key]:+.1f}" for key, value in each["before"].items())
            worst = "worst seed {:+.1f} / {:+.1f}".format(*each["worst"])
            print(case, *cells, worst, f"kept {each['kept']} of {each['seeds']}", sep=" | ")
        harmed = [c for c, each in found.items() if each["accuracy"] < -1 or each["balanced"] < -2]
        print(f"harmed: {len(harmed)} of {len(found)}", *harmed)
        worse = [case for case, each in found.items() if round(each["calibration"], 1) > 0]
        print(f"worse calibrated: {len(worse)} of {len(found)}", *worse)
        for title, mixes in (("plain", ("plain",)), ("imbalanced", IMBALANCED)):
            gains = [each["accuracy"] for c, each in found.items() if c.shifted and c.mix in mixes]
            if gains:
                print(f"mean gain on {len(gains)} {title} shifts: {mean(gains):+.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("work", type=Path, help="keeps the source models and the results")
    named = f"{', '.join(GROUPS)}, or SOURCE:TARGET:MIX"
    parser.add_argument("--cases", nargs="+", default=["reported"], help=named)
    rows = ["safe", "shot", "shares"]
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows[:2])
    parser.add_argument("--seeds", nargs="*", type=int, default=[3, 4, 5])
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    cases = [c for name in arguments.cases for c in GROUPS.get(name) or [Case(*name.split(":"))]]
    material = Material(arguments.data.resolve(), arguments.work.resolve(), arguments.device)

    file, results = material.work / "results.jsonl", defaultdict(lambda: defaultdict(dict))
    file.touch()
    for line in map(json.loads, file.read_text().splitlines()):
        results[line["case"]][line["seed"]][line["row"]] = line
    for seed in arguments.seeds:
        for case in cases:
            done = results[str(case)][seed]
            for row in (row for row in ("before", *arguments.rows) if row not in done):
                place = {"case": str(case), "seed": seed, "row": row}
                done[row] = place | measure(material, case, seed, row)
                with file.open("a") as lines:
                    print(json.dumps(done[row]), file=lines)
    report(results, cases, arguments.rows)


if __name__ == "__main__":
    main()
