"""Running a command as a whole process, and what it cost."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # with its workers'
    megabytes: float  # the peak of its largest process
    output: str


def python(*arguments, folder=None):
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, *map(str, arguments)]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        kilobytes = usage.ru_maxrss / (1024 if sys.platform == "darwin" else 1)
        return Cost(seconds, usage.ru_utime + usage.ru_stime, kilobytes / 1024, output.read())


def shiftkit(*arguments, folder=None):
    return python("-m", "shiftkit", *arguments, folder=folder)


def settings(table):
    return [word for key, value in table.items() for word in ("--set", f"{key}={value}")]


def print_row(*cells, header=False):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
    if header:
        print("|" + "---|" * len(cells))
