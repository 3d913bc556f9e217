"""Runs the chosen workloads, and prints a Markdown table of times, ratios and peak memory."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from deltalake.exceptions import DeltaError

from . import answers, data, python_api, sizes
from .engines import PEERS, Alluvium, Engine, EngineError, Measurement, measure
from .figures import of_layout
from .report import HEADER, Result, figures, total
from .staging import stage
from .tasks import Job, Task
from .workloads import Workload, workloads

ROOT = Path(__file__).resolve().parent.parent


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Time Alluvium beside its peers. The ratio is a peer's time over Alluvium's.",
        epilog=f"workloads: {' '.join(workload.name for workload in workloads(1))}. "
        "python, given alone, times the Python package beside deltalake",
    )
    add = parser.add_argument
    add("prefixes", nargs="*", help="the starts of workloads' names; default: all but memory/")
    add("--scale", type=float, default=1, help="TPC-H scale factor, and share of other sizes")
    add("--runs", type=int, default=3, help="the fastest counts; default: 3, and 1 if slow")
    add("--memory-limit", metavar="SIZE", help="Alluvium's and DuckDB's, in every workload")
    add("--binary", type=Path, help="default: build the release binary")
    add("--peers", default=",".join(PEERS), help="with commas; default: %(default)s")
    add("--no-peers", dest="peers", action="store_const", const="", help="run Alluvium alone")
    return parser


def release_binary() -> Path:
    subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "alluvium"


@cache
def fastest(engine: Engine, task: Task, vectors: bool, limit: str | None, runs: int) -> Measurement:
    """Cached, as a peer without deletion vectors runs the workloads of both modes alike."""
    measurements = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory(dir=data.CACHE, prefix="run-") as scratch:
            job = Job(task, Path(scratch), limit, sizes.file_bytes(engine.name, task))
            stage(job, vectors)
            # The previous run's unsynced files must not be flushed at this one's cost.
            os.sync()
            found = measure(engine, job)
            answers.check(job, has_log=engine.name != "duckdb")
            measurements.append(replace(found, figures=found.figures or of_layout(job)))
    return min(measurements)


def attempt(engine: Engine, workload: Workload, runs: int) -> Measurement | None:
    vectors = workload.deletion_vectors and engine.writes_deletion_vectors
    runs = 1 if workload.is_slow or engine.is_slow else runs
    try:
        return fastest(engine, workload.task(), vectors, workload.memory_limit, runs)
    except (EngineError, DeltaError, answers.WrongAnswerError) as error:
        print(f"{workload.name} failed on {engine.version()}: {error}", file=sys.stderr)
        return None


def run(workload: Workload, alluvium: Alluvium, wanted: set[str], runs: int) -> Result:
    peers = [peer for peer in workload.peers if peer in wanted]
    ours = attempt(alluvium, workload, runs)
    name = f"{workload.name} in {workload.memory_limit}" if workload.memory_limit else workload.name
    return Result(name, ours, {p: attempt(PEERS[p], workload, runs) for p in peers})


def main() -> int:
    parser = arguments()
    options = parser.parse_args()
    if options.prefixes == ["python"]:
        built = (options.binary or release_binary()).resolve().parent
        packages = ["alluvium", *({"deltalake"} & set(options.peers.split(",")))]
        return 0 if python_api.run(built, options.scale, options.runs, packages) else 1
    known = workloads(options.scale)
    for prefix in options.prefixes:
        if not any(workload.name.startswith(prefix) for workload in known):
            parser.error(f"no workload starts with {prefix}")
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be positive")
    peers = set(options.peers.split(",")) - {""}
    if unknown := peers - PEERS.keys():
        parser.error(f"no such peer: {' '.join(unknown)}")
    prefixes = tuple(options.prefixes)
    chosen = [w for w in known if (w.name.startswith(prefixes) if prefixes else w.by_default)]
    if options.memory_limit:
        chosen = [replace(workload, memory_limit=options.memory_limit) for workload in chosen]
    alluvium = Alluvium((options.binary or release_binary()).resolve())
    for workload in chosen:
        workload.task()

    engines: list[Engine] = [alluvium, *PEERS.values()]
    versions = ", ".join(engine.version() for engine in engines)
    print(f"{versions}; {os.cpu_count()} cores, scale {options.scale:g}, best of {options.runs}\n")
    print(HEADER)
    results = []
    for workload in chosen:
        results.append(run(workload, alluvium, peers, options.runs))
        print(results[-1], flush=True)
    for suite in ["tpch/", "memory/tpch/"]:
        if queries := [result for result in results if result.name.startswith(suite)]:
            print(total(f"{suite} in total", queries))
    if lines := figures(results):
        print("", *lines, sep="\n")
    return 0 if all(result.succeeded for result in results) else 1


sys.exit(main())
