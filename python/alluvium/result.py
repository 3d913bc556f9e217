"""The rows of a statement."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING, Any

from alluvium import _display, _native

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    import pyarrow.dataset

Row = tuple[Any, ...]
Description = tuple[str, str, None, None, int | None, int | None, bool]

_SHOWN_ROWS = 20


class Result:
    """What `Connection.sql` returns.

    A query runs each time that it is read, on the versions that its tables had when it was given.
    Any other statement has run, and this is its report.
    """

    def __init__(self, query: _native.Query, session: _native.Session | None = None) -> None:
        self._query, self._session = query, session
        self._unread: Iterator[Row] | None = None

    @property
    def description(self) -> list[Description]:
        """The columns, as DB-API describes them. The second item is the type in SQL."""
        columns = self._query.columns()
        return [(name, kind, None, None, size, scale, True) for name, kind, size, scale in columns]

    @property
    def columns(self) -> list[str]:
        return [column[0] for column in self._query.columns()]

    @property
    def types(self) -> list[str]:
        return [column[1] for column in self._query.columns()]

    @property
    def rowcount(self) -> int:
        """The rows that the statement has changed, or -1."""
        return self._query.affected_rows

    def __iter__(self) -> Iterator[Row]:
        """Runs the query, and holds only a few batches of it at a time."""
        return _Rows(self._query.stream().next_rows)

    def fetchone(self) -> Row | None:
        """The next row, or None after the last."""
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int = 1) -> list[Row]:
        if self._unread is None:
            self._unread = iter(self)
        return list(islice(self._unread, size))

    def fetchall(self) -> list[Row]:
        """All rows, or those that `fetchone` and `fetchmany` have left."""
        if self._unread is not None:
            return list(self._unread)
        return self._query.collect().next_rows() or []

    def to_arrow(self) -> pyarrow.Table:
        import pyarrow

        return pyarrow.table(self._query.collect())

    def to_arrow_reader(self) -> pyarrow.RecordBatchReader:
        """Batches that are computed as they are read."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self)

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """`options` go to pyarrow's `to_pandas`. Integers with nulls keep their exact values."""
        import pandas

        if not find_spec("pyarrow"):
            return pandas.DataFrame(self._query.collect().next_rows(), columns=self.columns)
        import pyarrow

        table = self.to_arrow()
        frame = table.to_pandas(**options)
        for index, values in enumerate(() if options else table.columns):
            if values.null_count and pyarrow.types.is_integer(values.type):
                exact = pandas.api.types.pandas_dtype(f"Int{values.type.bit_width}")
                frame.isetitem(index, exact.__from_arrow__(values))
        return frame

    def to_polars(self) -> polars.DataFrame:
        import polars

        return polars.DataFrame(self._query.collect())

    def to_polars_lazy(self) -> polars.LazyFrame:
        """A lazy frame whose columns and filters are pushed down. It needs pyarrow."""
        import polars
        from polars.io.plugins import register_io_source

        dataset = self.to_pyarrow_dataset()
        schema = polars.scan_pyarrow_dataset(dataset).collect_schema()

        def read(columns: Any, predicate: Any, limit: int | None, _: object) -> Iterator[Any]:
            # Polars orders NaN above every number, and pyarrow's filter would drop it.
            used = [] if predicate is None else predicate.meta.root_names()
            is_exact = not any("Float" in str(schema[name]) for name in used)
            rows = polars.scan_pyarrow_dataset(dataset, allow_pyarrow_filter=is_exact)
            rows = rows if limit is None else rows.head(limit)
            rows = rows if predicate is None else rows.filter(predicate)
            yield from (rows if columns is None else rows.select(columns)).collect_batches()

        return register_io_source(read, schema=schema)

    def to_pyarrow_dataset(self) -> pyarrow.dataset.Dataset:
        """A dataset whose columns and filters are pushed down, for DuckDB and others."""
        from alluvium._dataset import Dataset

        return Dataset(self._query)

    arrow = to_arrow
    df = to_pandas
    pl = to_polars

    def __arrow_c_schema__(self) -> object:
        return self._query.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._query.stream().__arrow_c_stream__(requested_schema)

    def __datafusion_table_provider__(self, session: object = None) -> object:
        return self._query.provider()

    def show(self, rows: int = _SHOWN_ROWS) -> None:
        """Prints the first rows."""
        print(self._table(_display.text_table, rows))

    def __repr__(self) -> str:
        return self._table(_display.text_table, _SHOWN_ROWS)

    def _repr_html_(self) -> str:
        return self._table(_display.html_table, _SHOWN_ROWS)

    def _table(self, draw: Callable[[list[str], list[Row], bool], str], limit: int) -> str:
        if not self.columns:
            return ""
        rows = Result(self._query.narrow(limit=limit + 1)).fetchall()
        return draw(self.columns, rows[:limit], len(rows) > limit)


class _Rows:
    """Unlike a generator, this does not end after an exception, as if the rows were complete."""

    def __init__(self, next_rows: Callable[[], list[Row] | None]) -> None:
        self._next_rows = next_rows
        self._rows: Iterator[Row] = iter(())

    def __iter__(self) -> _Rows:
        return self

    def __next__(self) -> Row:
        while (row := next(self._rows, None)) is None:
            if (rows := self._next_rows()) is None:
                raise StopIteration
            self._rows = iter(rows)
        return row
