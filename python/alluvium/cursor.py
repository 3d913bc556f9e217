"""The cursor of DB-API 2.0 (PEP 249), with its types."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self

from alluvium.exceptions import InterfaceError, _error
from alluvium.result import Description, Result, Row

if TYPE_CHECKING:
    from alluvium.connection import Connection, Parameters


class Cursor:
    """Runs statements in the session of its connection. A query's rows stream."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self.description: list[Description] | None = None
        self.rowcount = -1
        self._result: Result | None = None
        self._ahead: list[Row] = []
        self._is_closed = False

    def execute(self, operation: str, parameters: Parameters | None = None) -> Self:
        self._reset()
        result = self.connection.sql(operation, parameters)
        # A query starts here, so that this call fails if it does.
        self._ahead = result.fetchmany(1)
        self._result, self.rowcount = result, result.rowcount
        self.description = result.description or None
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Self:
        """An `INSERT` of one row of `?` makes a single commit. Anything else makes one each."""
        self._reset()
        self.rowcount = self.connection._run_many(operation, seq_of_parameters)
        return self

    def fetchone(self) -> Row | None:
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        result, size = self._last(), self.arraysize if size is None else size
        first, self._ahead = self._ahead[:size], self._ahead[size:]
        return first + result.fetchmany(size - len(first))

    def fetchall(self) -> list[Row]:
        result, first, self._ahead = self._last(), self._ahead, []
        return first + result.fetchall()

    def to_arrow(self) -> Any:
        """The whole result, as `Result.to_arrow` gives it."""
        return self._last().to_arrow()

    def to_pandas(self) -> Any:
        return self._last().to_pandas()

    def to_polars(self) -> Any:
        return self._last().to_polars()

    arrow = to_arrow
    df = fetchdf = to_pandas
    pl = to_polars

    def setinputsizes(self, sizes: object) -> None:
        """Does nothing, as DB-API allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Does nothing, as DB-API allows."""

    def close(self) -> None:
        self._result, self._ahead, self._is_closed = None, [], True

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._is_closed or self.connection.closed:
            raise _error(InterfaceError, "ALLUVIUM_CLOSED", "the cursor is closed")

    def _reset(self) -> None:
        self._check_open()
        self._result, self._ahead, self.description, self.rowcount = None, [], None, -1

    def _last(self) -> Result:
        self._check_open()
        if self._result is None:
            raise _error(InterfaceError, "INVALID_PYTHON_VALUE", "no statement has given rows")
        return self._result


class _TypeGroup:
    """Equals the types in a `description` that belong to it."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __eq__(self, other: object) -> bool:
        return self is other or str(other).upper().replace("(", " ").split(" ")[0] in self._names

    def __hash__(self) -> int:
        return hash(self._names)


STRING = _TypeGroup("STRING")
BINARY = _TypeGroup("BINARY")
NUMBER = _TypeGroup("TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL")
DATETIME = _TypeGroup("DATE", "TIME", "TIMESTAMP", "TIMESTAMP_NTZ")
ROWID = _TypeGroup()

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
DateFromTicks = datetime.date.fromtimestamp
TimestampFromTicks = datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()
