"""Runs a job of many statements in `alluvium` processes that stay open, and reports on it."""

import pickle
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean, median

from . import statements
from .tasks import Append, Job

WINDOW = 100


class Session:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stderr
        self._statements, self._reports = process.stdin, process.stderr

    def run(self, sql: str) -> float:
        """Waits for a statement, and gives its time. Its rows go to standard output."""
        print(f"{sql};", file=self._statements, flush=True)
        report = ""
        for line in self._reports:
            if line.startswith("Elapsed "):
                return float(line.split()[1])
            report += line
        sys.exit(report or "the engine ended without a message")


@contextmanager
def session(
    binary: str, warehouse: str, env: dict[str, str] | None = None, limit: str | None = None
) -> Iterator[Session]:
    command = [binary, "--warehouse", warehouse, "--format", "arrow", "--timing"]
    if limit:
        command += ["--memory-limit", limit]
    with client(command, env) as opened:
        # Start-up is over when this returns.
        opened.run("SELECT 1")
        yield opened


@contextmanager
def client(command: list[str], env: dict[str, str] | None) -> Iterator[Session]:
    """A process that takes statements and reports their times as `alluvium --timing` does."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stderr=pipe, text=True, env=env) as process:
        yield Session(process)
        _, report = process.communicate()
        if process.returncode != 0:
            sys.exit(report)


def append(binary: str, job: Job, task: Append) -> tuple[float, str]:
    table = statements.path("delta", job.target)

    def write(writer: Session, first: int) -> list[float]:
        ids = range(first, task.commits, task.writers)
        return [writer.run(statements.insert(table, id)) for id in ids]

    with ExitStack() as stack, ThreadPoolExecutor(task.writers) as threads:
        warehouse = str(job.scratch / "warehouse")
        writers = [
            stack.enter_context(session(binary, warehouse, limit=job.memory_limit))
            for _ in range(task.writers)
        ]
        writers[0].run(statements.create_events(table))
        started = time.perf_counter()
        times = [t for own in threads.map(write, writers, range(task.writers)) for t in own]
        seconds = time.perf_counter() - started

    figures = [f"{task.commits / seconds:.0f} commits a second", f"slowest {_ms(max(times))}"]
    if task.writers == 1 and task.commits >= 2 * WINDOW:
        for start in (WINDOW // 2, task.commits - WINDOW):
            window = times[start : start + WINDOW]
            averages = f"mean {_ms(mean(window))}, median {_ms(median(window))}"
            figures.append(f"commits {start + 1} to {start + WINDOW}: {averages}")
    return seconds, "; ".join(figures)


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"


def main(binary: str, job_file: str) -> None:
    job: Job = pickle.loads(Path(job_file).read_bytes())
    assert isinstance(job.task, Append)
    seconds, figures = append(binary, job, job.task)
    print(f"Elapsed {seconds:.6f} s\nFigures {figures}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
