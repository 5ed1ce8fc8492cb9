"""Where jobs run: in this process, in one process after another on each device, or on a cluster.

Each launcher yields the jobs as they end.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from shiftkit import ShiftkitError, did_you_mean
from shiftkit_sweep.jobs import Job

WORKER = "import pickle, sys; job, device = pickle.load(sys.stdin.buffer); job(device)"
# submitit's own limit is five minutes, with no GPU.
CLUSTERS: dict[str, dict[str, Any]] = {
    "slurm": {"timeout_min": 720, "gpus_per_node": 1, "cpus_per_task": 4},
    "local": {"timeout_min": 720},
}


def in_this_process(
    jobs: Sequence[Job], device: str | None, say: Callable[[str], None], progress: bool
) -> Iterator[Job]:
    for job in jobs:
        say(f"Starting {job.title}")
        job(device, progress)
        yield job


def on_devices(jobs: Sequence[Job], devices: Sequence[str]) -> Iterator[Job]:
    """A run has a process to itself, so one that is killed takes no other with it."""
    free: SimpleQueue[str] = SimpleQueue()
    for device in devices:
        free.put(device)
    threads = max((os.process_cpu_count() or 1) // len(devices), 1)
    environment = {"OMP_NUM_THREADS": str(threads), **os.environ}
    workers: set[subprocess.Popen[bytes]] = set()

    def work(job: Job) -> Job:
        device = free.get()
        with subprocess.Popen(
            [sys.executable, "-P", "-c", WORKER],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        ) as worker:
            workers.add(worker)
            _, complaints = worker.communicate(pickle.dumps((job, device)))
        free.put(device)
        if worker.returncode:
            reason = f"its process on {device} ended with the code {worker.returncode}."
            job.fail(reason, complaints.decode(errors="replace"))
        return job

    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            yield from (each.result() for each in as_completed(pool.submit(work, j) for j in jobs))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in list(workers):
                worker.terminate()


def on_cluster(
    jobs: Sequence[Job], cluster: str, options: Mapping[str, Any], folder: Path
) -> Iterator[Job]:
    if cluster not in CLUSTERS:
        raise ShiftkitError(f"there is no cluster '{cluster}'. {did_you_mean(cluster, CLUSTERS)}")
    try:
        import submitit
    except ModuleNotFoundError:
        raise ShiftkitError("--cluster needs submitit: pip install 'shiftkit[slurm]'") from None
    try:
        executor = submitit.AutoExecutor(folder, cluster)
        executor.update_parameters(**{"name": "shiftkit", **CLUSTERS[cluster], **options})
        with executor.batch():
            submitted = {executor.submit(job): job for job in jobs}
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise ShiftkitError(f"--cluster {cluster}: {error}") from None
    try:
        for each in submitit.helpers.as_completed(list(submitted), poll_frequency=1):
            job = submitted[each]
            if not job.metrics() and not job.error():
                job.fail(f"job {each.job_id} ended as {each.state}. See {each.paths.stderr}.")
            yield job
    except KeyboardInterrupt:
        for each in submitted:
            each.cancel(check=False)
        raise
