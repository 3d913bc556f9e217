"""Names, values and types of PySpark's calls, as SQL."""

from collections.abc import Mapping
from typing import Any

from sqlframe.base.util import get_column_mapping_from_schema_input, spark_to_sqlglot
from sqlglot import exp

from alluvium._native import escape_variables
from alluvium.connection import Connection
from alluvium.result import Result


def run(db: Connection, sql: str) -> Result:
    """Runs text that was put together here, in which `${name}` is no variable."""
    return db.sql(escape_variables(sql))


def name(text: object) -> str:
    return "`" + str(text).replace("`", "``") + "`"


def string(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return exp.Literal.string(text).sql("spark")


def table(text: str) -> str:
    """Parses the name, so that it cannot add a clause."""
    parts = exp.to_table(text, dialect="spark").parts
    return ".".join(name(part.name) for part in parts)


def options(given: Mapping[str, object]) -> str:
    return ", ".join(f"{string(key)} = {string(value)}" for key, value in given.items())


def data_type(kind: Any) -> str:
    return kind if isinstance(kind, str) else str(spark_to_sqlglot(kind).sql("spark"))


def columns(schema: Any) -> str:
    if isinstance(schema, str):
        return schema
    types = get_column_mapping_from_schema_input(schema, dialect="spark")
    return ", ".join(
        f"{name(column)} {kind.sql('spark')}" for column, kind in types.items() if kind
    )
