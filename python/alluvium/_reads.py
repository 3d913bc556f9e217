"""The calls of `DeltaTable` that read rows or files."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from alluvium import _calls, _native
from alluvium._frames import like_arro3
from alluvium._predicates import Filters, predicate
from alluvium.exceptions import _invalid, _unsupported
from alluvium.result import Result

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    import pyarrow.dataset

Engine = Literal["pyarrow", "datafusion"]


def milliseconds(time: str | datetime) -> int:
    """A time without a zone is in UTC."""
    moment = datetime.fromisoformat(time) if isinstance(time, str) else time
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return since // datetime.resolution // 1000


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Reads:
    """Every read applies deletion vectors and column mapping."""

    _table: _native.Table

    def scan(
        self,
        columns: list[str] | None = None,
        predicate: str | None = None,
        session_config: object = None,
    ) -> Any:
        """A reader of record batches, which are computed as they are read."""
        _calls.check_no_session_config(session_config)
        rows = _native.rows(self._table, True).narrow(columns, predicate)
        return like_arro3("RecordBatchReader", rows.stream())

    def to_pyarrow_table(
        self,
        partitions: Filters | None = None,
        columns: list[str] | None = None,
        filesystem: Any = None,
        filters: Any = None,
        engine: Engine = "pyarrow",
    ) -> pyarrow.Table:
        """`filters` are tuples, a predicate, or an expression of pyarrow.

        Alluvium reads under either `engine`, which only decides what a filter makes of null and
        NaN, and whether strings are views.
        """
        if engine not in ("pyarrow", "datafusion"):
            raise ValueError(f"the engine is pyarrow or datafusion, not {engine!r}")
        is_sql = isinstance(filters, str) or (engine == "datafusion" and isinstance(filters, list))
        is_plain = filters is None and not any("." in name for name in columns or ())
        if filesystem is None and (is_plain or is_sql):
            rows = _native.rows(self._table, engine == "datafusion", predicate(partitions, True))
            return Result(rows.narrow(columns, predicate(filters))).to_arrow()
        from pyarrow.parquet import filters_to_expression

        condition = None if filters is None else filters_to_expression(filters)
        dataset = self.to_pyarrow_dataset(partitions, filesystem) if filesystem else None
        dataset = (
            dataset
            or Result(
                _native.rows(self._table, False, predicate(partitions, True))
            ).to_pyarrow_dataset()
        )
        return dataset.to_table(columns=columns, filter=condition)

    def to_pandas(
        self,
        partitions: Filters | None = None,
        columns: list[str] | None = None,
        filesystem: Any = None,
        filters: Any = None,
        types_mapper: Callable[[Any], Any] | None = None,
        engine: Engine = "pyarrow",
    ) -> pandas.DataFrame:
        table = self.to_pyarrow_table(partitions, columns, filesystem, filters, engine)
        return table.to_pandas(types_mapper=types_mapper)

    def to_polars_lazy(self) -> polars.LazyFrame:
        """A lazy frame whose columns and filters are pushed down. It needs pyarrow."""
        return Result(_native.rows(self._table, False)).to_polars_lazy()

    def to_pyarrow_dataset(
        self,
        partitions: Filters | None = None,
        filesystem: Any = None,
        parquet_read_options: Any = None,
        schema: pyarrow.Schema | None = None,
        as_large_types: bool = False,
        file_pruning_predicate: str | Filters | None = None,
    ) -> pyarrow.dataset.Dataset:
        """A dataset whose columns and filters are pushed down, for DuckDB and others.

        With `filesystem`, `parquet_read_options`, `schema` or `as_large_types`, pyarrow reads the
        files itself. That raises for a table with deletion vectors or column mapping.
        """
        from alluvium import _dataset, _fragments

        pruning = predicate(file_pruning_predicate or partitions, True)
        given = (filesystem, parquet_read_options, schema, as_large_types or None)
        files = _fragments.of_table(self._table, pruning, *given)
        if all(one is None for one in given):
            return _dataset.Dataset(_native.rows(self._table, False, pruning), files)
        if files is None:
            raise _unsupported(
                "Reading a table by pyarrow alone, if it has deletion vectors or column mapping, "
                "or lies on a store that no filesystem is given for,"
            )
        return _dataset.Files(*files)

    def __datafusion_table_provider__(self, session: object = None) -> object:
        return _native.rows(self._table, True).provider()

    def load_cdf(
        self,
        starting_version: int = 0,
        ending_version: int | None = None,
        starting_timestamp: str | None = None,
        ending_timestamp: str | None = None,
        columns: list[str] | None = None,
        predicate: str | None = None,
        allow_out_of_range: bool = False,
        session_config: object = None,
    ) -> Any:
        """The change feed, as a reader of record batches. Both ends are included."""
        _calls.check_no_session_config(session_config)
        latest = self._table.latest_version()
        first, last = starting_version, latest if ending_version is None else ending_version
        if starting_timestamp is not None:
            first = max(first, self._version_before(milliseconds(starting_timestamp)) + 1)
        if first > latest and not allow_out_of_range:
            raise _invalid(f"the changes start after the table's latest version, {latest}")
        if ending_version is not None and ending_version < starting_version:
            raise _invalid(f"the changes end at {ending_version}, before {starting_version}")
        if ending_timestamp is not None:
            last = min(last, self._version_before(milliseconds(ending_timestamp) + 1))
        if first <= (last := min(last, latest)):
            changes = _native.changes(self._table, first, last).narrow(columns, predicate)
        else:
            changes = _native.changes(self._table, latest, latest).narrow(columns, predicate, 0)
        return like_arro3("RecordBatchReader", changes.stream())

    def file_uris(
        self,
        partition_filters: Filters | None = None,
        *,
        file_pruning_predicate: str | Filters | None = None,
    ) -> list[str]:
        """The files that may have a row for which the predicate holds."""
        pruning = predicate(file_pruning_predicate or partition_filters, True)
        return [uri for uri, _ in _native.active_files(self._table, pruning)]

    def partitions(
        self,
        partition_filters: Filters | None = None,
        *,
        file_pruning_predicate: str | Filters | None = None,
    ) -> list[dict[str, str | None]]:
        pruning = predicate(file_pruning_predicate or partition_filters, True)
        files = _native.active_files(self._table, pruning)
        return list({tuple(values.items()): values for _, values in files if values}.values())

    def get_add_actions(self, flatten: bool = False) -> Any:
        """A table with a row for each file: its size, its statistics and its partition."""
        return like_arro3("Table", _native.add_actions(self._table, flatten))

    def deletion_vectors(self) -> Any:
        """A reader of `filepath` and `selection_vector`, which is true for each live row."""
        return like_arro3("RecordBatchReader", _native.deletion_vectors(self._table))

    def count(self) -> int:
        """The number of rows."""
        return _native.rows(self._table, True).count()

    def _version_before(self, time: int) -> int:
        version = self._table.version_at(time - 1)
        return -1 if version is None else version
