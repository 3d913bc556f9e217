"""Runs a job in a fresh process, and measures its time without start-up, and its memory."""

import pickle
import re
import subprocess
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Protocol

from . import statements
from .tasks import Append, Job, Remote


class EngineError(Exception):
    pass


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    peak_bytes: int
    figures: str = ""
    """What else the workload measures."""


class Engine(Hashable, Protocol):
    @property
    def name(self) -> str: ...

    @property
    def is_slow(self) -> bool: ...

    @property
    def writes_deletion_vectors(self) -> bool: ...

    def version(self) -> str: ...

    def prepare(self, job: Job) -> list[str]:
        """The command that does `job`, with rows on standard output and `Elapsed` on error."""


@dataclass(frozen=True)
class Alluvium:
    binary: Path
    name: str = "alluvium"
    is_slow: bool = False
    writes_deletion_vectors: bool = True
    options: tuple[str, ...] = ()
    """For the timed process."""

    def version(self) -> str:
        return subprocess.check_output([self.binary, "--version"], text=True).strip()

    def prepare(self, job: Job) -> list[str]:
        if isinstance(job.task, Remote):
            return [sys.executable, "-m", "benches.remote", _saved(job), str(self.binary)]
        if isinstance(job.task, Append):
            return [sys.executable, "-m", "benches.sessions", str(self.binary), _saved(job)]
        command = [str(self.binary), "--warehouse", str(job.scratch / "warehouse")]
        for setting in statements.settings(job.file_bytes):
            command += ["-c", setting]
        if preparation := statements.preparation(job.task, job):
            # In another process, so that the timed one still has to open the tables.
            _finish([*command, "-c", ";".join(preparation)], job)
        if job.memory_limit:
            command += ["--memory-limit", job.memory_limit]
        command += self.options
        return [*command, "--format", "arrow", "--timing", "-c", statements.timed(job.task, job)]


@dataclass(frozen=True)
class Peer:
    """An engine with a module in peers/."""

    name: str
    is_slow: bool = False
    """Runs each workload only once."""
    writes_deletion_vectors: bool = False

    def version(self) -> str:
        return f"{self.name} {version(self.name)}"

    def prepare(self, job: Job) -> list[str]:
        if isinstance(job.task, Remote):
            return [sys.executable, "-m", "benches.remote", _saved(job)]
        return [sys.executable, "-m", "benches.peers", self.name, _saved(job)]


PEERS = {
    peer.name: peer
    for peer in [
        Peer("deltalake"),
        Peer("datafusion"),
        Peer("duckdb"),
        Peer("polars"),
        Peer("pysail", writes_deletion_vectors=True),
        Peer("pyspark", is_slow=True, writes_deletion_vectors=True),
    ]
}


def measure(engine: Engine, job: Job) -> Measurement:
    peak = [sys.executable, "-I", "-S", str(Path(__file__).with_name("peak.py"))]
    report = _finish([*peak, *engine.prepare(job)], job)
    *_, seconds = re.findall(r"^Elapsed (\S+) s$", report, re.MULTILINE)
    (peak_bytes,) = re.findall(r"^Peak (\d+) bytes$", report, re.MULTILINE)
    figures = "".join(re.findall(r"^Figures (.*)$", report, re.MULTILINE))
    return Measurement(float(seconds), int(peak_bytes), figures)


def _saved(job: Job) -> str:
    job_file = job.scratch / "job.pickle"
    job_file.write_bytes(pickle.dumps(job))
    return str(job_file)


def _finish(command: list[str], job: Job) -> str:
    with job.answer.open("wb") as answer:
        process = subprocess.run(command, stdout=answer, stderr=subprocess.PIPE, text=True)
    if process.returncode != 0:
        raise EngineError(f"exit status {process.returncode}: {process.stderr.strip()}")
    return process.stderr
