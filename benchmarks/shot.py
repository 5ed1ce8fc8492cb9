"""SHOT's accuracy and whole-process time on real images. docs/results.md gives the layout."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean


def digits(source, target):
    return (
        f"shot-digits --source digits/{source}/train --target digits/{target}/train "
        f"--test digits/{target}/test --set data.validation=digits/{source}/test"
    )


def office(source, target):
    return f"shot --source office31/{source} --target office31/{target}"


SMALL = "--backbone resnet18.tv_in1k --image-size 112 --set stages.source.epochs=10"
OFFICE = ("amazon", "dslr", "webcam")
CASES = {
    "mnist-usps": digits("mnist", "usps"),
    "usps-mnist": digits("usps", "mnist"),
    "amazon-webcam-small": f"{office('amazon', 'webcam')} {SMALL}",
    # The paper's own setting, ResNet-50 at 224 pixels, needs a GPU.
    **{f"{a}-{b}": office(a, b) for a in OFFICE for b in OFFICE if a != b},
}


def measure(case, seed, data, extra):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "shiftkit", "run", *CASES[case].split(), *extra]
        started = time.perf_counter()
        subprocess.run(
            [*command, "--seed", str(seed), "--out", out], cwd=data, stdout=sys.stderr, check=True
        )
        seconds = time.perf_counter() - started
        metrics = json.loads(Path(out, "metrics.json").read_text())
    scored = list(metrics["after"])[-1]  # the test set if there is one, or else the target
    return {
        "before": 100 * metrics["before"][scored]["accuracy"],
        "after": 100 * metrics["after"][scored]["accuracy"],
        "process s": seconds,
        "adapt s": metrics["stages"][-1]["seconds"],
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to `shiftkit run`."
    )
    parser.add_argument("data", type=Path, help="the folder that holds digits/ and office31/")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:3])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments, extra = parser.parse_known_args()
    for case in arguments.cases:
        runs = [measure(case, seed, arguments.data, extra) for seed in arguments.seeds]
        columns = {name: [run[name] for run in runs] for name in runs[0]}
        cells = [
            f"{name} {mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})"
            for name, values in columns.items()
        ]
        print(case, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
