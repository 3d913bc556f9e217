"""Checks each run against what DuckDB computes from the original Parquet files."""

import math
import os
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from .tasks import (
    MERGE_KEYS,
    Append,
    Cluster,
    Compact,
    Convert,
    Delete,
    Job,
    Layout,
    Load,
    LoadCsv,
    Merge,
    Query,
    QueryAfter,
    Recluster,
    Remote,
    Restore,
    ShallowClone,
    Update,
    Vacuum,
    Write,
    ZOrder,
)

Rows = list[tuple[Any, ...]]

# Covers every value of every row, in any order.
CHECKSUM = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM written"
# Engines keep different numbers of digits in a quotient, the fewest being six.
TOLERANCE = 1e-6


class WrongAnswerError(Exception):
    pass


def check(job: Job, has_log: bool = True) -> None:
    match job.task:
        case Remote() as remote:
            check(replace(job, task=_in_one_step(remote)))
        case QueryAfter(layout, sql):
            check(replace(job, task=Query(sql, (layout.table,))))
        case Query() as query:
            _compare(_rows(last_stream(job.answer)), _expected(query))
        case ShallowClone(table):
            _check_same_files(job.target, table, job.original)
        case Restore(table):
            _check_same_files(job.target, table, job.target)
        case task:
            _compare(_checksum(task, job.target, has_log), _expected(task))
            _check_files(task, job.target)


def live_files(table: Path, version: int | None = None) -> pa.Table:
    """With `path`, `size_bytes`, `num_records`, and `min.` and `max.` before each column."""
    return pa.table(DeltaTable(table, version=version).get_add_actions(flatten=True))


def _in_one_step(task: Remote) -> Query | Delete | Merge:
    """What has the same outcome as all the steps."""
    match last := task.steps[-1]:
        case Query():
            return last
        case Delete():
            deletes = (step for step in task.steps if isinstance(step, Delete))
            return Delete(task.table, " OR ".join(f"({step.predicate})" for step in deletes))
        case _:
            return Merge(task.table, last.source.parent if task.steps[1:] else last.source)


def last_stream(file: Path) -> pa.Table:
    """Statements that come before the timed one have results too."""
    streams = pa.BufferReader(file.read_bytes())
    rows = pa.ipc.open_stream(streams).read_all()
    while streams.tell() < streams.size():
        rows = pa.ipc.open_stream(streams).read_all()
    return rows


def _checksum(task: Write | Layout, table: Path, has_log: bool) -> Rows:
    with duckdb.connect() as database:
        if has_log:
            scan = QueryBuilder().register("t", DeltaTable(table)).execute("SELECT * FROM t")
            rows = database.from_arrow(pa.RecordBatchReader.from_stream(scan))
        else:
            rows = database.read_parquet(f"{table}/*.parquet")
        if isinstance(task, LoadCsv):
            original = database.read_parquet(f"{task.rows}/*.parquet")
            rows = _with_types_of(original, rows)
        rows.create_view("written")
        return database.sql(CHECKSUM).fetchall()


def _with_types_of(
    original: duckdb.DuckDBPyRelation, rows: duckdb.DuckDBPyRelation
) -> duckdb.DuckDBPyRelation:
    """Engines may infer different types of numbers, but must tell numbers and dates from text."""
    texts = [[kind == "VARCHAR" for kind in map(str, r.types)] for r in (rows, original)]
    _require(texts[0] == texts[1], f"the types are {rows.types}")
    columns = zip(original.columns, original.types, strict=True)
    return rows.select(", ".join(f"{name}::{kind} AS {name}" for name, kind in columns))


def _check_files(task: Write | Layout, table: Path) -> None:
    """That the work was done, where the rows alone do not tell."""
    match task:
        case Append(commits):
            operations = [commit.get("operation") for commit in DeltaTable(table).history()]
            _require(operations.count("WRITE") == commits, "not one commit for each row")
        case Vacuum(_, live):
            _require(_names(table) == _names(live), "files are left that no version needs")
        case Convert(source):
            _require(_names(table) == _names(source), "the data files have changed")
            _check_bounds(table, "l_orderkey")
        case Compact(before) | ZOrder(before) | Cluster(before):
            paths = live_files(table)["path"].to_pylist()
            _require(_names(before).isdisjoint(paths), "some files were not rewritten")
            for key in () if isinstance(task, Compact) else task.keys:
                _check_bounds(table, key)
        case Recluster():
            (last,) = DeltaTable(table).history(1)
            _require(last["operation"] == "OPTIMIZE", "nothing was done")


def _check_bounds(table: Path, column: str) -> None:
    """The log must give each file's true minimum and maximum."""
    files = live_files(table).select(["path", f"min.{column}", f"max.{column}"])
    stated = {str(table / path): (low, high) for path, low, high in _rows(files)}
    with duckdb.connect() as database:
        rows = database.read_parquet(list(stated), filename=True)
        found = rows.aggregate(f"filename, min({column}), max({column})").fetchall()
    actual = {path: (low, high) for path, low, high in found}
    _require(stated == actual, f"the statistics of {column} are wrong")


def _check_same_files(table: Path, original: Path, home: Path) -> None:
    """`table` must list the files of version 0 of `original`, in the folder `home`."""
    actual, expected = (t.sort_by("path") for t in (live_files(table), live_files(original, 0)))
    paths = [unquote(path).removeprefix("file:") for path in actual["path"].to_pylist()]
    for path, wanted in zip_longest(paths, expected["path"].to_pylist(), fillvalue=""):
        _require(
            os.path.normpath(table / path) == f"{home}/{wanted}", f"{path} instead of {wanted}"
        )
    others = ["path", "modification_time"]
    columns = [name for name in expected.column_names if name not in others]
    _require(actual.select(columns) == expected.select(columns), "sizes or statistics differ")


def _names(folder: Path) -> set[str]:
    return {file.name for file in folder.glob("*.parquet")}


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise WrongAnswerError(otherwise)


def _compare(actual: Rows, expected: Rows) -> None:
    if len(actual) != len(expected):
        raise WrongAnswerError(f"{len(actual)} rows instead of {len(expected)}")
    for row, wanted in zip(actual, expected, strict=True):
        if len(row) != len(wanted) or not all(map(_same, row, wanted)):
            raise WrongAnswerError(f"{row} instead of {wanted}")


@cache
def _expected(task: Query | Write | Layout) -> Rows:
    with duckdb.connect() as database:
        if isinstance(task, Query):
            for table in task.tables:
                rows = database.read_parquet(f"{table}/*.parquet").filter(f"NOT ({task.deleted})")
                rows.create_view(table.name)
            return _rows(database.sql(task.sql).to_arrow_table())
        return database.sql(f"WITH written AS ({_rows_after(task)}) {CHECKSUM}").fetchall()


def _rows_after(task: Write | Layout) -> str:
    match task:
        case Load(rows) | LoadCsv(_, rows) | Convert(rows) | Vacuum(_, rows):
            return f"FROM {_files(rows)}"
        case Compact(table) | ZOrder(table) | Cluster(table):
            return f"FROM {_files(table)}"
        case Recluster(layout, source):
            return f"FROM {_files(layout.table)} UNION ALL FROM {_files(source)}"
        case Append(commits):
            return f"SELECT id, id / 4, printf('event %012d', id) FROM range({commits}) AS r(id)"
        case Delete(table, predicate):
            return f"FROM {_files(table)} WHERE ({predicate}) IS NOT TRUE"
        case Update(table, column, value, predicate):
            new = f"cast_to_type(if({predicate}, {value}, {column}), {column})"
            return f"SELECT * REPLACE ({new} AS {column}) FROM {_files(table)}"
        case Merge(table, source):
            unmatched = f"FROM {_files(table)} t ANTI JOIN {_files(source)} s ON {MERGE_KEYS}"
            return f"{unmatched} UNION ALL FROM {_files(source)}"


def _files(place: Path) -> str:
    pattern = str(place / "*.parquet" if place.is_dir() else place)
    return "read_parquet('" + pattern.replace("'", "''") + "')"


def _rows(table: pa.Table) -> Rows:
    """Sorted, as engines may break the ties of an ORDER BY differently."""
    return sorted(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _same(value: object, wanted: object) -> bool:
    if isinstance(value, float | Decimal) and isinstance(wanted, float | Decimal):
        return math.isclose(value, wanted, rel_tol=1e-14, abs_tol=TOLERANCE)
    return value == wanted
