"""Whole-process time and memory of every verb, from the command line and from Python.

Without DATA, it times instead the commands that should answer at once, and the demo.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from fast import listed
from processes import print_row, python, shiftkit

REPEATS = {"--help": 9, "recipes": 9, "check shot": 9, "plugins": 9, "run demo": 3}
SIZES = {"small": 10, "large": 1000}  # digits of each class
SOURCE_EPOCH, ADAPT_EPOCH = "stages.source.epochs=1", "stages.adapt.epochs=1"


def verbs(source, target):
    """Each verb's arguments and options, in an order that lets one use another's output."""
    return [
        ("check", ["shot-digits"], {"source": source, "target": target}),
        ("run", ["source-only-digits"], {"source": source, "set": [SOURCE_EPOCH], "out": "old"}),
        ("adapt", ["old", target], {"set": [ADAPT_EPOCH], "out": "new"}),
        ("predict", ["new", target], {"out": "labels.csv"}),
        ("evaluate", ["new", target], {}),
        ("verify", ["old", "new", target], {"out": "verdict"}),
        ("export", ["new"], {"format": "onnx", "out": "new.onnx"}),
        (
            "sweep",
            ["shot-digits"],
            {"source": source, "target": target, "seeds": 2, "out": "swept"}
            | {"set": [SOURCE_EPOCH, ADAPT_EPOCH]},
        ),
    ]


def from_command_line(verb, arguments, options, folder):
    flags = [
        word
        for name, values in options.items()
        for value in (values if isinstance(values, list) else [values])
        for word in (f"--{name}", value)
    ]
    return shiftkit(verb, *arguments, *flags, folder=folder)


def from_python(verb, arguments, options, folder):
    return python(
        "-c", f"import shiftkit; shiftkit.{verb}(*{arguments}, **{options})", folder=folder
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="as docs/results.md describes it")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    print_row("Verb", "From", "Input", "Seconds", "Peak, MB", header=True)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        for command, repeats in () if options.data else REPEATS.items():
            costs = [shiftkit(*command.split(), folder=work) for _ in range(repeats)]
            seconds = median(each.seconds for each in costs)
            print_row(command, "command line", "", f"{seconds:.2f}", round(costs[-1].megabytes))
        for size in options.sizes if options.data else ():
            digits = options.data.resolve() / "digits"
            source, target = (
                str(listed(digits / name, work, each=SIZES[size]))
                for name in ("usps/train", "mnist/test")
            )
            for way, call in (("command line", from_command_line), ("Python", from_python)):
                folder = tempfile.mkdtemp(dir=work)
                for verb, *given in verbs(source, target):
                    cost = call(verb, *given, folder)
                    print_row(verb, way, size, f"{cost.seconds:.2f}", round(cost.megabytes))


if __name__ == "__main__":
    main()
