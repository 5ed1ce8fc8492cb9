"""`log.jsonl`, written as the run goes, and passed on to observing plugins."""

import json
import time

import torch

from shiftkit.discovery.catalog import Catalog
from shiftkit.evaluation.set_sample import SetSample
from shiftkit.progress import Progress
from shiftkit.runs.folder import RunFolder
from shiftkit.runs.tensors import Snapshot


class Journal:
    def __init__(self, folder: RunFolder, catalog: Catalog) -> None:
        self.folder = folder
        self.observers = {each.name: each.observe for each in catalog.plugins if each.observe}
        self.started = time.perf_counter()
        # For observers only, since they hold the user's images.
        self.samples: dict[str, SetSample] = {}

    def save(self, snapshot: Snapshot) -> None:
        elapsed = time.perf_counter() - self.started
        snapshot.facts["log"] = {"bytes": self.folder.log.stat().st_size, "elapsed": elapsed}

    def resume(self, snapshot: Snapshot | None) -> None:
        """Drops the lines after the snapshot, since their steps will be taken again."""
        saved = snapshot.facts["log"] if snapshot else {"bytes": 0, "elapsed": 0}
        self.started -= saved["elapsed"]
        with self.folder.log.open("ab") as file:
            file.truncate(min(saved["bytes"], file.tell()))

    def finish(self, folder: RunFolder) -> None:
        """Writes the last event, where the run now lies, unless it has been written."""
        self.folder = folder
        if b'{"event": "finish"' not in folder.log.read_bytes():
            self.write("finish")

    def events(self, kind: str) -> list[dict[str, object]]:
        """Those written so far, without their name and time."""
        events = map(json.loads, self.folder.log.read_bytes().splitlines())
        return [
            {key: value for key, value in each.items() if key not in ("event", "elapsed")}
            for each in events
            if each["event"] == kind
        ]

    def write(self, event: str, **fields: object) -> None:
        elapsed = round(time.perf_counter() - self.started, 2)
        line = json.dumps({"event": event, "elapsed": elapsed, **fields})
        with self.folder.log.open("a", encoding="utf-8") as file:
            print(line, file=file)
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        for name, observe in list(self.observers.items()):
            try:
                with torch.random.fork_rng(gpus):  # what it draws must not change the run
                    observe(folder=self.folder.path, event=json.loads(line), samples=self.samples)
            except Exception as error:  # an observer must not cost the user a run
                del self.observers[name]
                Progress().say(f"The plugin '{name}' failed, and is left out: {error!r}")
