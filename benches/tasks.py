"""What an engine is asked to do, in terms that every engine can follow."""

from dataclasses import dataclass
from pathlib import Path

MERGE_KEYS = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"


@dataclass(frozen=True)
class Query:
    """Each table is a Delta table's folder in which every Parquet file is live."""

    sql: str
    tables: tuple[Path, ...]


@dataclass(frozen=True)
class Load:
    """Creates a table from a folder of Parquet files."""

    source: Path


@dataclass(frozen=True)
class Delete:
    table: Path
    predicate: str


@dataclass(frozen=True)
class Update:
    table: Path
    column: str
    value: str
    predicate: str


@dataclass(frozen=True)
class Merge:
    """Upserts the rows of a Parquet file on MERGE_KEYS."""

    table: Path
    source: Path


Write = Load | Delete | Update | Merge
Task = Query | Write


@dataclass(frozen=True)
class Job:
    """One run of a task. A write goes to `target`, a copy of the task's table."""

    task: Task
    scratch: Path
    memory_limit: str | None

    @property
    def target(self) -> Path:
        return self.scratch / "table"

    @property
    def answer(self) -> Path:
        """Where a query's rows go, as an Arrow IPC stream."""
        return self.scratch / "answer.arrows"
