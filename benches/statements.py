"""Tasks in Spark's SQL."""

import re
from datetime import date
from pathlib import Path

from .tasks import (
    MERGE_KEYS,
    Cluster,
    Compact,
    Convert,
    Delete,
    Job,
    Load,
    LoadCsv,
    Merge,
    Query,
    QueryAfter,
    Recluster,
    Restore,
    ShallowClone,
    Task,
    Update,
    Vacuum,
    ZOrder,
)


def settings(file_bytes: int | None) -> list[str]:
    return [f"SET spark.databricks.delta.optimize.maxFileSize = {file_bytes}"] if file_bytes else []


def preparation(task: Task, job: Job) -> list[str]:
    """What runs before the timed statement."""
    target = path("delta", job.target)
    match task:
        case Query(_, tables):
            return [named(table.name, table) for table in tables]
        case Cluster(_, keys):
            return [f"ALTER TABLE {target} CLUSTER BY ({', '.join(keys)})"]
        case QueryAfter(layout):
            return [timed(layout, job), named(layout.table.name, job.target)]
        case Recluster(layout, source):
            append = f"INSERT INTO {target} SELECT * FROM {path('parquet', source)}"
            return [*preparation(layout, job), timed(layout, job), append]
    return []


def timed(task: Task, job: Job) -> str:
    target = path("delta", job.target)
    match task:
        case Query(sql) | QueryAfter(_, sql):
            return sql
        case Load(source):
            return f"CREATE TABLE {target} AS SELECT * FROM {path('parquet', source)}"
        case LoadCsv(source):
            rows = f"read_files({string(source)}, format => 'csv', header => true)"
            return f"CREATE TABLE {target} AS SELECT * FROM {rows}"
        case Delete(_, predicate):
            return f"DELETE FROM {target} WHERE {predicate}"
        case Update(_, column, value, predicate):
            return f"UPDATE {target} SET {column} = {value} WHERE {predicate}"
        case Merge(_, source):
            return merge(target, path("parquet", source))
        case Vacuum():
            return f"VACUUM {target}"
        case Convert():
            return f"CONVERT TO DELTA {path('parquet', job.target)}"
        case ShallowClone():
            return f"CREATE TABLE {target} SHALLOW CLONE {path('delta', job.original)}"
        case Restore():
            return f"RESTORE TABLE {target} TO VERSION AS OF 0"
        case Compact() | Cluster() | Recluster():
            return f"OPTIMIZE {target}"
        case ZOrder(_, keys):
            return f"OPTIMIZE {target} ZORDER BY ({', '.join(keys)})"
    raise ValueError(f"{task} is more than one statement")


def merge(table: str, source: str) -> str:
    return f"""MERGE INTO {table} t USING {source} s ON {MERGE_KEYS}
        WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""


def create_events(table: str) -> str:
    return f"CREATE TABLE {table} (id BIGINT, amount DOUBLE, label STRING)"


def insert(table: str, id: int) -> str:
    return f"INSERT INTO {table} VALUES ({id}, {id / 4}, 'event {id:012}')"


def named(name: str, location: Path | str) -> str:
    return f"CREATE TABLE {name} LOCATION {string(location)}"


def path(format: str, location: Path | str) -> str:
    return f"{format}.`{str(location).replace('`', '``')}`"


def literal(value: object) -> str:
    if isinstance(value, date):
        return f"DATE '{value}'"
    return string(value) if isinstance(value, str) else str(value)


def string(text: Path | str) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", str(text)) + "'"
