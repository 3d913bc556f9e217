"""Times one worker against two, each pinned to a core of its own."""

import argparse
import math
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from workers import worker

from . import answers, data, sizes
from .engines import Alluvium, Measurement, measure
from .staging import stage
from .tasks import Compact, Job, Merge, Task
from .workloads import tpch_query

HEADER = """\
| workload | one worker | two | ratio | coordinator's memory | a worker's memory |
| --- | ---: | ---: | ---: | ---: | ---: |"""


def tasks(scale: float) -> dict[str, Task]:
    lineitem = data.tpch_table(scale, "lineitem")
    return {
        "Q1": tpch_query(scale, 1),
        "MERGE": Merge(lineitem, data.scattered_source(lineitem, one_in=100)),
        "OPTIMIZE": Compact(data.small_files(lineitem, max(math.ceil(1000 * scale), 10))),
    }


def run(binary: Path, task: Task, cores: list[int], checks: bool) -> tuple[Measurement, int]:
    """Gives the coordinator's figures, and the peak memory of the largest of the new workers."""
    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=data.CACHE, prefix="run-"))
        pinned = (
            worker(binary, "--allow-path", data.CACHE, launcher=["taskset", "-c", str(core)])
            for core in cores
        )
        workers = [stack.enter_context(one) for one in pinned]
        addresses = ",".join(one.address for one in workers)
        engine = Alluvium(binary, options=("--workers", addresses, "--worker-min-size", "1K"))
        job = Job(task, Path(scratch), None, sizes.file_bytes(engine.name, task))
        stage(job, deletion_vectors=isinstance(task, Merge))
        os.sync()
        found = measure(engine, job), max(one.status("VmHWM") for one in workers)
        if checks:
            answers.check(job)
        return found


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run-cluster", description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=10, help="TPC-H scale factor")
    parser.add_argument(
        "--runs", type=int, default=3, help="the fastest counts; the first is checked"
    )
    options = parser.parse_args()
    binary, cores = options.binary.resolve(), sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or options.runs < 1:
        parser.error("this needs two cores, and at least one run")
    print(HEADER)
    for name, task in tasks(options.scale).items():
        (one, _), (two, worker_bytes) = (
            min(run(binary, task, cores[:count], checks=n == 0) for n in range(options.runs))
            for count in (1, 2)
        )
        times = f"{one.seconds:.2f} s | {two.seconds:.2f} s | {one.seconds / two.seconds:.2f}"
        memory = f"{two.peak_bytes / 1e6:.0f} MB | {worker_bytes / 1e6:.0f} MB"
        print(f"| {name} | {times} | {memory} |", flush=True)


if __name__ == "__main__":
    main()
