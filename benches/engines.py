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

from .tasks import MERGE_KEYS, Delete, Job, Load, Merge, Query, Update


class EngineError(Exception):
    pass


@dataclass(frozen=True, order=True)
class Measurement:
    seconds: float
    peak_bytes: int


class Engine(Hashable, Protocol):
    @property
    def writes_deletion_vectors(self) -> bool: ...

    def version(self) -> str: ...

    def prepare(self, job: Job) -> list[str]:
        """The command that does `job`, with rows on standard output and `Elapsed` on error."""


@dataclass(frozen=True)
class Alluvium:
    binary: Path
    writes_deletion_vectors: bool = True

    def version(self) -> str:
        return subprocess.check_output([self.binary, "--version"], text=True).strip()

    def prepare(self, job: Job) -> list[str]:
        command = [str(self.binary), "--warehouse", str(job.scratch / "warehouse")]
        if isinstance(job.task, Query):
            # In another process, so that the timed one still has to open the tables.
            names = (f"CREATE TABLE {t.name} LOCATION {_string(t)}" for t in job.task.tables)
            _finish([*command, "-c", ";".join(names)], job)
        if job.memory_limit:
            command += ["--memory-limit", job.memory_limit]
        return [*command, "--format", "arrow", "--timing", "-c", _statement(job)]


@dataclass(frozen=True)
class Peer:
    """An engine with a module in peers/."""

    name: str
    writes_deletion_vectors: bool = False

    def version(self) -> str:
        return f"{self.name} {version(self.name)}"

    def prepare(self, job: Job) -> list[str]:
        job_file = job.scratch / "job.pickle"
        job_file.write_bytes(pickle.dumps(job))
        return [sys.executable, "-m", "benches.peers", self.name, str(job_file)]


PEERS = {peer.name: peer for peer in [Peer("deltalake"), Peer("datafusion")]}


def measure(engine: Engine, job: Job) -> Measurement:
    peak = [sys.executable, "-I", "-S", str(Path(__file__).with_name("peak.py"))]
    report = _finish([*peak, *engine.prepare(job)], job)
    (seconds,) = re.findall(r"^Elapsed (\S+) s$", report, re.MULTILINE)
    (peak_bytes,) = re.findall(r"^Peak (\d+) bytes$", report, re.MULTILINE)
    return Measurement(float(seconds), int(peak_bytes))


def _finish(command: list[str], job: Job) -> str:
    with job.answer.open("wb") as answer:
        process = subprocess.run(command, stdout=answer, stderr=subprocess.PIPE, text=True)
    if process.returncode != 0:
        raise EngineError(process.stderr.strip())
    return process.stderr


def _statement(job: Job) -> str:
    target = _path("delta", job.target)
    match job.task:
        case Query(sql):
            return sql
        case Load(source):
            return f"CREATE TABLE {target} AS SELECT * FROM {_path('parquet', source)}"
        case Delete(_, predicate):
            return f"DELETE FROM {target} WHERE {predicate}"
        case Update(_, column, value, predicate):
            return f"UPDATE {target} SET {column} = {value} WHERE {predicate}"
        case Merge(_, source):
            return f"""MERGE INTO {target} t USING {_path("parquet", source)} s ON {MERGE_KEYS}
                WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""


def _path(format: str, path: Path) -> str:
    return f"{format}.`{str(path).replace('`', '``')}`"


def _string(path: Path) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", str(path)) + "'"
