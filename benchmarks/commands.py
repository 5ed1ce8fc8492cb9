"""Whole-process times of the commands that should answer at once, and of the demo."""

import subprocess
import sys
import tempfile
import time
from statistics import median

REPEATS = {"--help": 9, "recipes": 9, "check shot": 9, "plugins": 9, "run demo": 3}


def seconds(command, folder):
    started = time.perf_counter()
    arguments = [sys.executable, "-m", "shiftkit", *command.split()]
    subprocess.run(arguments, cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for command, repeats in REPEATS.items():
            times = [seconds(command, folder) for _ in range(repeats)]
            print(f"shiftkit {command}: median {median(times):.2f} s, slowest {max(times):.2f} s")
