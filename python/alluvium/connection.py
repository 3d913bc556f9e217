"""A session of Spark's SQL."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from alluvium import _native, exceptions
from alluvium._frames import frame_in
from alluvium._signatures import sql_types
from alluvium.cursor import Cursor
from alluvium.exceptions import InterfaceError, NotSupportedError, _error, _invalid
from alluvium.result import Result

Parameters = Sequence[Any] | Mapping[str, Any]


def connect(
    warehouse: str | os.PathLike[str] | None = None,
    *,
    memory_limit: str | int | None = None,
    threads: int | None = None,
    read_only: bool = False,
    settings: Mapping[str, object] | None = None,
) -> Connection:
    """Opens a session.

    `warehouse` is the folder or URL of the catalog and its tables; without one, tables go by path
    only. `memory_limit` is bytes, or a size such as `"2G"`; by default, three quarters of the
    memory that the process may use. `settings` are those of `SET`.
    """
    if threads is not None and threads < 1:
        raise _invalid(f"threads is {threads}, and must be at least 1")
    texts = [(key, _setting(value)) for key, value in (settings or {}).items()]
    limit = None if memory_limit is None else str(memory_limit)
    path = None if warehouse is None else os.path.expanduser(warehouse)  # noqa: PTH111
    return Connection(_native.Session(path, limit, threads or 0, read_only, texts))


def _setting(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _values(parameters: Parameters | None) -> list[Any] | dict[str, Any]:
    if isinstance(parameters, Mapping):
        return dict(parameters)
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Iterable | None):
        raise _invalid("parameters go in a list, for ?, or in a dict, for :name")
    return [] if parameters is None else list(parameters)


def warn_of(session: _native.Session) -> None:
    for warning in session.take_warnings():
        warnings.warn(warning, exceptions.Warning, stacklevel=3)


class Connection:
    """What `connect` returns. Threads may share it, and then share its transaction too.

    Each statement commits by itself, unless `begin` has opened a transaction.
    """

    def __init__(self, session: _native.Session) -> None:
        self._open_session: _native.Session | None = session

    @property
    def closed(self) -> bool:
        return self._open_session is None

    @property
    def _session(self) -> _native.Session:
        if (session := self._open_session) is None:
            raise _error(InterfaceError, "ALLUVIUM_CLOSED", "the connection is closed")
        return session

    def sql(self, query: str, params: Parameters | None = None) -> Result:
        """Runs one or more statements, and gives the result of the last.

        `params` is a dict for `:name`, or a list for `?`. A value is never read as SQL.
        """
        session = self._session
        result = session.sql(query, _values(params))
        warn_of(session)
        return Result(result, session)

    def table(self, name: str) -> Result:
        """All rows of a table or a view, whose name is spelled as in SQL."""
        return self.sql("SELECT * FROM IDENTIFIER(:name)", {"name": name})

    def register(self, name: str, frame: Any) -> Self:
        """Makes a frame a temporary view, without a copy. A stream can be read only once."""
        is_own = isinstance(frame, Result) and frame._session is self._session
        rows = frame._query if is_own else frame_in(frame)
        self._session.register(name, rows)
        return self

    def unregister(self, name: str) -> Self:
        self._session.unregister(name)
        return self

    def create_function(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Sequence[object] | None = None,
        return_type: object = None,
        *,
        type: Literal["native", "arrow"] = "native",
        null_handling: Literal["default", "special"] = "default",
        side_effects: bool = False,
    ) -> Self:
        """Lets SQL call `function`.

        Types are SQL's names or Python's types, and default to the function's annotations. With
        `type="arrow"` it takes and returns pyarrow arrays. Otherwise it is called for each row, but
        not for one with a null, unless `null_handling` is `"special"`.
        """
        if type not in ("native", "arrow") or null_handling not in ("default", "special"):
            raise _invalid("type is native or arrow, and null_handling is default or special")
        takes, gives = sql_types(function, parameters, return_type, type == "arrow")
        self._session.create_function(
            {
                "name": name,
                "function": function,
                "parameters": takes,
                "return_type": gives,
                "takes_batches": type == "arrow",
                "skips_nulls": null_handling == "default",
                "has_side_effects": side_effects,
            }
        )
        return self

    def remove_function(self, name: str) -> Self:
        if not self._session.remove_function(name):
            raise _invalid(f"no Python function is called {name}")
        return self

    def interrupt(self) -> None:
        """Stops the statements that other threads are waiting for."""
        self._session.interrupt()

    def cursor(self) -> Cursor:
        cursor = Cursor(self)
        cursor._check_open()
        return cursor

    def execute(self, query: str, parameters: Parameters | None = None) -> Cursor:
        """`Cursor.execute` on a new cursor."""
        return self.cursor().execute(query, parameters)

    def executemany(self, query: str, parameters: Iterable[Parameters]) -> Cursor:
        """`Cursor.executemany` on a new cursor."""
        return self.cursor().executemany(query, parameters)

    @property
    def in_transaction(self) -> bool:
        return self._session.in_transaction()

    def begin(self) -> Self:
        """Opens a transaction, as `BEGIN TRANSACTION` does."""
        self.sql("BEGIN TRANSACTION")
        self._session.take_writes()
        return self

    def commit(self) -> None:
        """Commits the open transaction. Without one, each statement has committed already."""
        if self.in_transaction:
            self.sql("COMMIT")
        self._session.take_writes()

    def rollback(self) -> None:
        """Undoes the open transaction.

        Without one, it fails if a statement has written since the last `begin` or `commit`, as
        that cannot be undone.
        """
        has_written = self._session.take_writes()
        if self.in_transaction:
            self.sql("ROLLBACK")
        elif has_written:
            message = (
                "each statement has committed by itself, as begin() was not called; "
                "RESTORE undoes a change to a table"
            )
            raise _error(NotSupportedError, "UNSUPPORTED_FEATURE", message)

    def close(self) -> None:
        """Rolls back a transaction that is still open."""
        session, self._open_session = self._open_session, None
        # A forked process cannot use its parent's session, whose transaction is not its to end.
        with contextlib.suppress(exceptions.Error):
            if session is not None and session.in_transaction():
                session.sql("ROLLBACK", [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _run_many(self, query: str, rows: Iterable[Parameters]) -> int:
        session = self._session
        count = session.sql_many(query, [_values(row) for row in rows])
        warn_of(session)
        return count
