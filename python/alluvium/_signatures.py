"""The types of a Python function, in SQL."""

import datetime
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

from alluvium.exceptions import _invalid

_SQL_TYPES: dict[object, str] = {
    bool: "BOOLEAN",
    bytes: "BINARY",
    datetime.date: "DATE",
    datetime.datetime: "TIMESTAMP",
    float: "DOUBLE",
    int: "BIGINT",
    str: "STRING",
}


def sql_types(
    function: Callable[..., Any],
    parameters: Sequence[object] | None,
    return_type: object,
    takes_arrays: bool,
) -> tuple[list[str | None] | None, str]:
    """A parameter without a type takes any. Without the list, any number of them will do."""
    import inspect

    try:
        signature = inspect.signature(function, eval_str=True)
    except (ValueError, NameError):
        signature = None
    gives = _sql(signature and signature.return_annotation) if return_type is None else None
    if not (gives := gives or _stated(return_type)):
        raise _invalid("give the function a return_type, such as 'BIGINT'")
    if parameters is not None:
        return [_stated(kind) for kind in parameters], gives
    if signature is None or takes_arrays:
        return None, gives
    own = signature.parameters.values()
    if any(one.kind == one.VAR_POSITIONAL or one.default is not one.empty for one in own):
        return None, gives
    return [_sql(one.annotation) for one in own], gives


def _stated(kind: object) -> str | None:
    if kind is None or isinstance(kind, str):
        return kind
    if (name := _sql(kind)) is None:
        raise _invalid(f"{kind} is no type of SQL; give its name, such as 'DECIMAL(10, 2)'")
    return name


def _sql(kind: object) -> str | None:
    origin = typing.get_origin(kind)
    inner = [_sql(one) for one in typing.get_args(kind) if one is not types.NoneType]
    if origin is None or None in inner:
        return _SQL_TYPES.get(kind)
    if origin in (list, dict):
        return f"{'ARRAY' if origin is list else 'MAP'}<{', '.join(map(str, inner))}>"
    return inner[0] if origin in (typing.Union, types.UnionType) and len(inner) == 1 else None
