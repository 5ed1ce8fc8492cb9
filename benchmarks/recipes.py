"""Each paper's recipe on photos, as a whole process: time, memory, and the backbone's share of it.

The backbone's time is its forward passes, and each backward pass from when it first reaches one.
"""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from unittest.mock import patch

from fast import listed
from processes import print_row, python

import shiftkit

RESNET = {"backbone": "resnet18.tv_in1k", "image_size": 112}
VIT = {"backbone": "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "image_size": 128}
CLIP = {"backbone": "ViT-B-32.openai"}
# Each one's backbone, sources, target and changes.
RECIPES = {
    "shot": (RESNET, ["amazon"], "webcam", {"stages.source.keep_best": 0}),
    "safe": (RESNET, ["amazon"], "webcam", {"stages.source.keep_best": 0}),
    "ape": (RESNET, ["amazon"], "webcam", {"data.shots": 1}),
    "conda": (RESNET, ["amazon"], "webcam", {"stages.source.keep_best": 0}),
    "ldaucid": (RESNET, ["amazon"], "webcam", {}),
    "ebtsa": (RESNET, ["amazon", "dslr"], "webcam", {}),
    "dualprompt": (VIT, ["amazon"], None, {"data.tasks": 2}),
    "s-iprompts": (VIT, ["amazon", "webcam"], None, {}),
    "dapl": (CLIP, ["amazon"], "webcam", {}),
}
# Images of each class, and the most epochs or steps of a stage.
SIZES = {"small": (4, 1, 3), "large": (30, 3, 40)}


class Stopwatch:
    def __init__(self, clock):
        self.clock, self.seconds, self.depth, self.started = clock, 0.0, 0, None

    def timing(self, function):
        @wraps(function)
        def timed(*arguments, **options):
            self.depth += 1
            started = self.clock()
            try:
                return function(*arguments, **options)
            finally:
                self.depth -= 1
                self.seconds += 0 if self.depth else self.clock() - started

        return timed

    def forward(self, function):
        def start(slope):
            self.started = self.started or self.clock()

        def hooked(*arguments, **options):
            output = self.timing(function)(*arguments, **options)
            if output.requires_grad:
                output.register_hook(start)
            return output

        return hooked

    def backward(self, function):
        def stopped(*arguments, **options):
            result = function(*arguments, **options)
            self.seconds += self.clock() - self.started if self.started else 0
            self.started = None
            return result

        return stopped


@contextmanager
def watched(clock):
    """Yields the stopwatches of the backbone, and of all the stages and their scoring."""
    import torch

    from shiftkit.engine.cut import Cut
    from shiftkit.engine.model import Model
    from shiftkit.engine.training import Training
    from shiftkit.parts import Backbone
    from shiftkit_clip.backbone import Clip

    def synchronised():
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return clock()

    inside, whole = Stopwatch(synchronised), Stopwatch(synchronised)
    passes = [(Model, "encode"), (Model, "encode_hidden"), (Cut, "early")]
    passes += [(Backbone, "forward"), (Clip, "encode_text")]
    changes = [(*each, inside.forward) for each in passes] + [(Training, "run", whole.timing)]
    changes += [(torch.autograd, name, inside.backward) for name in ("backward", "grad")]
    for owner, name, wrap in changes:
        patch.object(owner, name, wrap(getattr(owner, name))).start()
    try:
        yield inside, whole
    finally:
        patch.stopall()


def measure(data, name, size, device="cpu", clock=time.perf_counter):
    """Seconds in the stages and their scoring, and the share of that outside the backbone."""
    backbone, sources, target, changes = RECIPES[name]
    each, epochs, steps = SIZES[size]
    for key, stage in shiftkit.check(name).recipe.stages.items():
        limits = {"epochs": (stage.epochs, epochs), "steps": (stage.steps, steps)}
        changes = changes | {f"stages.{key}.{k}": min(v) for k, v in limits.items() if v[0]}
    with tempfile.TemporaryDirectory() as work, watched(clock) as (inside, whole):
        images = {
            domain: listed(data / "office31" / domain, Path(work), each=each)
            for domain in filter(None, [*sources, target])
        }
        shiftkit.run(
            name,
            source=[images[domain] for domain in sources],
            target=images.get(target),
            set=changes | {"cuda_graphs": False},  # a replayed step cannot be timed from within
            out=Path(work, "run"),
            device=device,
            progress=False,
            **backbone,
        )
    return whole.seconds, 1 - inside.seconds / whole.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/results.md describes")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    data, clock = (
        options.data.resolve(),
        time.process_time if options.cpu_time else time.perf_counter,
    )
    if options.child:
        print(json.dumps(measure(data, *options.recipes, *options.sizes, options.device, clock)))
        return
    columns = ("Process, s", "Peak, MB", "Stages and scoring, s", "Of that, outside the backbone")
    print_row("Recipe", "Size", *columns, header=True)
    flags = ["--child", "--device", options.device, *["--cpu-time"] * options.cpu_time]
    for size in options.sizes:
        for name in options.recipes:
            cost = python(__file__, data, "--recipes", name, "--sizes", size, *flags)
            seconds, outside = json.loads(cost.output.splitlines()[-1])
            process = cost.cpu_seconds if options.cpu_time else cost.seconds
            cells = (f"{process:.1f}", round(cost.megabytes), f"{seconds:.1f}", f"{outside:.0%}")
            print_row(name, size, *cells)


if __name__ == "__main__":
    main()
