"""Checks each run against what DuckDB computes from the original Parquet files."""

import math
from decimal import Decimal
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from .tasks import MERGE_KEYS, Delete, Job, Load, Merge, Query, Task, Update, Write

Rows = list[tuple[Any, ...]]

# Covers every value of every row, in any order.
CHECKSUM = "SELECT count(*), sum(hash(*COLUMNS(*))) FROM written"
# Engines keep different numbers of digits in a quotient, the fewest being six.
TOLERANCE = 1e-6


class WrongAnswerError(Exception):
    pass


def check(job: Job) -> None:
    expected = _expected(job.task)
    if isinstance(job.task, Query):
        actual = _rows(pa.ipc.open_stream(job.answer.read_bytes()).read_all())
    else:
        scan = QueryBuilder().register("t", DeltaTable(job.target)).execute("SELECT * FROM t")
        with duckdb.connect() as database:
            database.register("written", pa.RecordBatchReader.from_stream(scan))
            actual = database.sql(CHECKSUM).fetchall()
    if len(actual) != len(expected):
        raise WrongAnswerError(f"{len(actual)} rows instead of {len(expected)}")
    for row, wanted in zip(actual, expected, strict=True):
        if len(row) != len(wanted) or not all(map(_same, row, wanted)):
            raise WrongAnswerError(f"{row} instead of {wanted}")


@cache
def _expected(task: Task) -> Rows:
    with duckdb.connect() as database:
        if isinstance(task, Query):
            for table in task.tables:
                database.read_parquet(f"{table}/*.parquet").create_view(table.name)
            return _rows(database.sql(task.sql).to_arrow_table())
        before = task.source if isinstance(task, Load) else task.table
        database.read_parquet(f"{before}/*.parquet").create_view("t")
        if isinstance(task, Merge):
            database.read_parquet(str(task.source)).create_view("s")
        return database.sql(f"WITH written AS ({_rows_after(task)}) {CHECKSUM}").fetchall()


def _rows_after(task: Write) -> str:
    match task:
        case Load():
            return "FROM t"
        case Delete(_, predicate):
            return f"FROM t WHERE ({predicate}) IS NOT TRUE"
        case Update(_, column, value, predicate):
            new = f"cast_to_type(if({predicate}, {value}, {column}), {column})"
            return f"SELECT * REPLACE ({new} AS {column}) FROM t"
        case Merge():
            return f"FROM t ANTI JOIN s ON {MERGE_KEYS} UNION ALL FROM s"


def _rows(table: pa.Table) -> Rows:
    """Sorted, as engines may break the ties of an ORDER BY differently."""
    return sorted(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _same(value: object, wanted: object) -> bool:
    if isinstance(value, float | Decimal) and isinstance(wanted, float | Decimal):
        return math.isclose(value, wanted, rel_tol=1e-14, abs_tol=TOLERANCE)
    return value == wanted
