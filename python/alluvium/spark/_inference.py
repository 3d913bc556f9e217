"""The rows that `createDataFrame` is given, as typed columns. Types are inferred from all rows."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from alluvium.exceptions import _invalid
from alluvium.spark import _sql

#: A class comes before those that it extends.
_TYPES: dict[type, str] = {
    bool: "BOOLEAN",
    int: "BIGINT",
    float: "DOUBLE",
    str: "STRING",
    bytes: "BINARY",
    bytearray: "BINARY",
    Decimal: "DECIMAL(38, 18)",
    datetime.datetime: "TIMESTAMP",
    datetime.date: "DATE",
    datetime.timedelta: "INTERVAL DAY TO SECOND",
    tuple: "STRUCT",
    list: "ARRAY",
    dict: "MAP",
}


def columns(rows: Sequence[Any], names: Sequence[str] | None) -> dict[str, list[Any]]:
    """A dict gives its values by name, and any other row by position."""
    if rows and all(isinstance(row, dict) for row in rows):
        own = sorted({key for row in rows for key in row})
        keys = names if names and {*names} & {*own} else own
        values = [[row.get(key) for row in rows] for key in keys]
        return dict(zip([*(names or ()), *keys[len(names or ()) :]], values, strict=False))
    rows = [row if isinstance(row, tuple | list) else (row,) for row in rows]
    width = len(rows[0]) if rows else len(names or ())
    own = getattr(rows[0], "__fields__", []) if rows else []
    names = names or own or [f"_{at + 1}" for at in range(width)]
    if len({*names}) != width or any(len(row) != width for row in rows):
        raise _invalid(f"each row needs a value for each of the columns {names}")
    return {name: [row[at] for row in rows] for at, name in enumerate(names)}


def sql_type(name: str, values: Sequence[Any]) -> str:
    present = [value for value in values if value is not None]
    kinds = {
        next((sql for own, sql in _TYPES.items() if isinstance(one, own)), "") for one in present
    }
    if len(kinds) != 1 or "" in kinds:
        raise _invalid(f"the values of `{name}` do not have one type; give a schema")
    match kinds.pop():
        case "STRUCT":
            parts = columns(present, None).items()
            fields = (f"{_sql.name(key)} {sql_type(key, own)}" for key, own in parts)
            return f"STRUCT<{', '.join(fields)}>"
        case "ARRAY":
            return f"ARRAY<{sql_type(name, [item for one in present for item in one])}>"
        case "MAP":
            keys = sql_type(name, [key for one in present for key in one])
            return (
                f"MAP<{keys}, {sql_type(name, [own for one in present for own in one.values()])}>"
            )
        case simple:
            return simple


def plain(value: Any, is_local: bool) -> Any:
    """With `is_local`, a time without a zone is in that of this machine, as in PySpark."""
    if isinstance(value, datetime.datetime) and is_local:
        return value.astimezone()
    if isinstance(value, dict):
        return {key: plain(one, is_local) for key, one in value.items()}
    if isinstance(value, tuple | list):
        return [plain(one, is_local) for one in value]
    return value
