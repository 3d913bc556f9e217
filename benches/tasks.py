"""What an engine is asked to do, in terms that every engine can follow."""

from dataclasses import dataclass
from pathlib import Path

MERGE_KEYS = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"


@dataclass(frozen=True)
class Query:
    """Each table is a Delta table's folder in which every Parquet file is live."""

    sql: str
    tables: tuple[Path, ...]
    deleted: str = "false"
    """Which rows of those files the tables' deletion vectors hide."""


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


@dataclass(frozen=True)
class LoadCsv:
    """Creates a table from a CSV file, which has a header and the rows of the table `rows`."""

    source: Path
    rows: Path


@dataclass(frozen=True)
class Append:
    """Commits one event at a time to a new table, with the commits shared among processes."""

    commits: int
    writers: int = 1


@dataclass(frozen=True)
class Vacuum:
    """Of the table's data files, only those that are also in the folder `live` are needed."""

    table: Path
    live: Path


@dataclass(frozen=True)
class Convert:
    source: Path


@dataclass(frozen=True)
class ShallowClone:
    table: Path


@dataclass(frozen=True)
class Restore:
    """Goes back to version 0."""

    table: Path


@dataclass(frozen=True)
class Compact:
    table: Path


@dataclass(frozen=True)
class ZOrder:
    """Into so many files, or else into files of the engine's default size."""

    table: Path
    keys: tuple[str, ...]
    files: int | None = None


@dataclass(frozen=True)
class Cluster:
    """As `ZOrder`, but by liquid clustering."""

    table: Path
    keys: tuple[str, ...]
    files: int | None = None


@dataclass(frozen=True)
class Recluster:
    """Optimizes again, after `layout` and an append of a Parquet file."""

    layout: Cluster
    source: Path


@dataclass(frozen=True)
class QueryAfter:
    layout: ZOrder
    sql: str


@dataclass(frozen=True)
class Insert:
    """Appends the one row of a Parquet file, which the statement spells out."""

    table: Path
    source: Path


Step = Query | Insert | Delete | Merge


@dataclass(frozen=True)
class Remote:
    """Runs statements of one kind on `table` in S3, in one session. Only the last one counts.

    The sources of several steps have different keys, and are all the files of one folder.
    """

    table: Path
    steps: tuple[Step, ...]
    by_name: bool


Write = Load | LoadCsv | Delete | Update | Merge | Append | Vacuum | Convert
Layout = Compact | ZOrder | Cluster | Recluster
Task = Query | QueryAfter | Write | Layout | ShallowClone | Restore | Remote


@dataclass(frozen=True)
class Job:
    """One run of a task. A write goes to `target`, a copy of the task's table."""

    task: Task
    scratch: Path
    memory_limit: str | None
    file_bytes: int | None
    """The target size of optimized files."""

    @property
    def target(self) -> Path:
        return self.scratch / "table"

    @property
    def original(self) -> Path:
        """The table of which `target` becomes a clone."""
        return self.scratch / "original"

    @property
    def answer(self) -> Path:
        """Where a query's rows go, as an Arrow IPC stream."""
        return self.scratch / "answer.arrows"
