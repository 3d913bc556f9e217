"""Frames of other libraries, on their way in and out. None is imported until it is used."""

import importlib
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from alluvium import _native
from alluvium.exceptions import DataError, _error, _invalid

_SQL_TYPES = {"b": "BOOLEAN", "i": "BIGINT", "u": "BIGINT", "f": "DOUBLE"}


def frame_in(data: Any, keeps_any_index: bool = False) -> Any:
    """`data` as something with Arrow's C interface. A pandas index with a name becomes columns."""
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _of_pandas(data, keeps_any_index)
    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.DataFrame | polars.LazyFrame):
        return _of_polars(data.lazy().collect(), polars)
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        return data
    if isinstance(data, Sequence) and data and hasattr(data[0], "__arrow_c_array__"):
        return _native.frame_of_batches(list(data))
    kind = type(data).__name__
    raise _invalid(f"a {kind} is no frame; give a pandas frame, or what has __arrow_c_stream__")


def _of_pandas(frame: Any, keeps_any_index: bool) -> Any:
    has_named_index = any(name is not None for name in frame.index.names)
    if not find_spec("pyarrow"):
        frame = frame.reset_index() if has_named_index else frame
        return _native.frame_of_columns([_column(*item) for item in frame.items()])
    import pyarrow

    index = has_named_index or (None if keeps_any_index else False)
    try:
        return pyarrow.Table.from_pandas(frame, preserve_index=index)
    except (pyarrow.ArrowException, ValueError, TypeError, OverflowError) as cause:
        reason = "; ".join(map(str, cause.args))
        raise _error(DataError, "FRAME_VALUE_MISFIT", reason) from cause


def _of_polars(frame: Any, polars: Any) -> Any:
    for name, kind in frame.schema.items():
        if kind == polars.Object:
            raise _error(
                DataError, "FRAME_VALUE_MISFIT", f"the column `{name}` holds Python objects"
            )
    # Polars exports the type Null with a buffer, which only pyarrow accepts.
    return frame.to_arrow() if "Null" in str(frame.dtypes) else frame


def _column(name: object, values: Any) -> tuple[str, str | None, list[Any]]:
    plain = values.astype(object).where(values.notna(), None).tolist()
    return str(name), _SQL_TYPES.get(values.dtype.kind), plain


def like_arro3(kind: str, value: Any) -> Any:
    """`deltalake` returns the classes of arro3. Without that package, pyarrow's are the nearest."""
    if find_spec("arro3") and find_spec("arro3.core"):
        return getattr(importlib.import_module("arro3.core"), kind).from_arrow(value)
    if not find_spec("pyarrow"):
        return value
    import pyarrow

    match kind:
        case "RecordBatchReader":
            return pyarrow.RecordBatchReader.from_stream(value)
        case "DataType":
            return pyarrow.field(value).type
    return getattr(pyarrow, kind.lower())(value)
