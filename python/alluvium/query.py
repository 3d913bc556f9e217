"""SQL over `DeltaTable`s, as `deltalake.query` has it."""

from typing import Any, Self

from alluvium import _calls, _native
from alluvium._frames import like_arro3
from alluvium.table import DeltaTable


class QueryBuilder:
    """Runs queries in DataFusion's dialect. For Spark's, use `connect`."""

    def __init__(self, session_config: object = None) -> None:
        _calls.check_no_session_config(session_config)
        self._session = _calls.session_for("", None)
        self._tables: dict[str, _native.Table] = {}

    def register(self, table_name: str, delta_table: DeltaTable) -> Self:
        """Names the version that the table is at now."""
        self._tables[table_name] = delta_table._copy()._table
        if delta_table._storage_options:
            self._session = _calls.session_for(delta_table.table_uri, delta_table._storage_options)
        return self

    def execute(self, sql: str) -> Any:
        """A reader of record batches."""
        query = _native.query_tables(self._session, sql, list(self._tables.items()))
        return like_arro3("RecordBatchReader", query.stream())
