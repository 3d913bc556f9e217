"""A result as PySpark's rows: a struct is a `Row`, and a timestamp is local time without a zone."""

from collections.abc import Callable
from typing import Any

import pyarrow
from sqlframe.base.types import Row

from alluvium.result import Result


def rows(result: Result) -> list[Row]:
    convert = _converter(pyarrow.struct(pyarrow.schema(result)))
    return [convert(row) for row in result.fetchall()]


def _converter(kind: Any) -> Callable[[Any], Any]:
    convert: Callable[[Any], Any]
    if pyarrow.types.is_struct(kind):
        names, parts = [field.name for field in kind], [_converter(field.type) for field in kind]

        def convert(value: Any) -> Any:
            own = value.values() if isinstance(value, dict) else value
            row = Row(*[part(one) for part, one in zip(parts, own, strict=True)])
            row.__fields__ = names
            return row
    elif pyarrow.types.is_map(kind):
        item = _converter(kind.item_type)

        def convert(value: Any) -> Any:
            return {key: item(one) for key, one in dict(value).items()}
    elif pyarrow.types.is_list(kind):
        item = _converter(kind.value_type)

        def convert(value: Any) -> Any:
            return [item(one) for one in value]
    elif pyarrow.types.is_timestamp(kind) and kind.tz:

        def convert(value: Any) -> Any:
            return value.astimezone().replace(tzinfo=None)
    else:
        return lambda value: value
    # A variant is a struct in Arrow, and text in Python.
    return lambda value: value if value is None or isinstance(value, str) else convert(value)
