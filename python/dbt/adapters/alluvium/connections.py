"""Each of dbt's threads has a session of its own, in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from dbt.adapters.contracts.connection import AdapterResponse, ConnectionState, Credentials
from dbt.adapters.exceptions import FailedToConnectError
from dbt.adapters.sql import SQLConnectionManager
from dbt_common.exceptions import DbtDatabaseError

import alluvium


@dataclass
class AlluviumCredentials(Credentials):
    database: str = "main"
    schema: str = "default"
    warehouse: str = field(kw_only=True)
    memory_limit: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    _ALIASES = {"catalog": "database"}  # noqa: RUF012

    @property
    def type(self) -> str:
        return "alluvium"

    @property
    def unique_field(self) -> str:
        return self.warehouse

    def _connection_keys(self) -> tuple[str, ...]:
        """What `dbt debug` shows. The settings may hold secrets."""
        return ("warehouse", "database", "schema", "memory_limit")


class AlluviumConnectionManager(SQLConnectionManager):
    TYPE = "alluvium"

    @classmethod
    def open(cls, connection: Any) -> Any:
        if connection.state != ConnectionState.OPEN:
            given = connection.credentials
            try:
                connection.handle = alluvium.connect(
                    given.warehouse, memory_limit=given.memory_limit, settings=given.settings
                )
            except alluvium.Error as error:
                connection.state = ConnectionState.FAIL
                raise FailedToConnectError(str(error)) from error
            connection.state = ConnectionState.OPEN
        return connection

    @contextmanager
    def exception_handler(self, sql: str) -> Iterator[None]:
        try:
            yield
        except alluvium.Error as error:
            raise DbtDatabaseError(str(error)) from error

    def execute(self, sql: str, *args: Any, **options: Any) -> Any:
        # A query can still fail while its rows are fetched.
        with self.exception_handler(sql):
            return super().execute(sql, *args, **options)

    @classmethod
    def get_response(cls, cursor: alluvium.Cursor) -> AdapterResponse:
        rows = cursor.rowcount if cursor.rowcount >= 0 else None
        return AdapterResponse(_message="OK" if rows is None else f"OK {rows}", rows_affected=rows)

    @classmethod
    def data_type_code_to_name(cls, type_code: object) -> str:
        return str(type_code).lower()

    def cancel(self, connection: Any) -> None:
        connection.handle.interrupt()

    # Each statement commits by itself.
    def add_begin_query(self) -> None:
        pass

    def add_commit_query(self) -> None:
        pass

    @classmethod
    def _rollback_handle(cls, connection: Any) -> None:
        pass
