"""`spark.read` and `DataFrame.write`. An option that is not known here is refused."""

from __future__ import annotations

import os
from functools import reduce
from typing import Any, Self

from sqlframe.base.readerwriter import _BaseDataFrameReader

from alluvium.exceptions import ProgrammingError, _error, _invalid, _unsupported
from alluvium.spark import _sql

_MODES = {"error": "error", "errorifexists": "error", "default": "error"} | {
    mode: mode for mode in ("append", "overwrite", "ignore")
}
#: The options of a write that are settings for its one statement.
_SETTINGS = {
    "partitionoverwritemode": "spark.sql.sources.partitionOverwriteMode",
    "txnappid": "spark.databricks.delta.write.txnAppId",
    "txnversion": "spark.databricks.delta.write.txnVersion",
    "usermetadata": "spark.databricks.delta.commitInfo.userMetadata",
    "optimizewrite": "spark.databricks.delta.optimizeWrite.enabled",
}


def _lowered(options: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in options.items() if value is not None}


def _take_flag(options: dict[str, Any], key: str) -> bool:
    if (value := str(options.pop(key, False)).lower()) not in ("true", "false"):
        raise _invalid(f"the option {key} is true or false")
    return value == "true"


def _check_used_up(options: dict[str, Any]) -> None:
    if options:
        raise _unsupported(f"The option {min(options)}")


def _point(options: dict[str, Any], version: str, time: str) -> str | None:
    """A version as a number, or else a time as a string."""
    if version in options:
        return str(int(options.pop(version)))
    return _sql.string(options.pop(time)) if time in options else None


class DataFrameReader(_BaseDataFrameReader):
    _columns: Any = None

    def schema(self, schema: Any) -> Self:
        self._columns = schema
        return self

    def table(self, tableName: str) -> Any:
        return self._delta(_sql.table(tableName), _lowered(self.state_options))

    def load(
        self, path: Any = None, format: str | None = None, schema: Any = None, **options: Any
    ) -> Any:
        """The format is Delta unless it is given, as on Databricks."""
        if isinstance(path, list):
            frames = (self.load(one, format, schema, **options) for one in path)
            return reduce(lambda left, right: left.unionByName(right), frames)
        given = _lowered(self.state_options | options)
        place, schema = os.fspath(path or given.pop("path")), schema or self._columns
        format = (format or self.state_format_to_read or "delta").lower()
        if format == "delta":
            if schema is not None:
                raise _unsupported("A schema for reading a Delta table")
            return self._delta(f"delta.{_sql.name(place)}", given)
        view, columns = self.session._random_id, f"({_sql.columns(schema)})" if schema else ""
        using = f"USING {_sql.name(format)} OPTIONS ({_sql.options(given | {'path': place})})"
        self.session._run(f"CREATE TEMPORARY VIEW {view} {columns} {using}")
        return self.session._query(f"SELECT * FROM {view}")

    def _delta(self, name: str, options: dict[str, Any]) -> Any:
        if _take_flag(options, "readchangefeed") | _take_flag(options, "readchangedata"):
            first = _point(options, "startingversion", "startingtimestamp")
            last = _point(options, "endingversion", "endingtimestamp")
            ends = "".join(f", {end}" for end in (first or "NULL", last) if end)
            name = f"table_changes({_sql.string(name)}{ends})"
        elif point := _point(options, "versionasof", "timestampasof"):
            name += f" {'TIMESTAMP' if point.startswith(chr(39)) else 'VERSION'} AS OF {point}"
        _check_used_up(options)
        return self.session._query(f"SELECT * FROM {name}")


class DataFrameWriter:
    """The format is Delta unless it is given, as on Databricks."""

    def __init__(self, frame: Any) -> None:
        self._frame, self._session = frame, frame.session
        self._mode, self._format, self._layout = "error", "delta", ""
        self._partitions: list[str] = []
        self._options: dict[str, Any] = {}

    def mode(self, saveMode: str | None) -> Self:
        if saveMode is not None:
            if saveMode.lower() not in _MODES:
                raise _invalid(f"the mode is one of {list(_MODES)}")
            self._mode = _MODES[saveMode.lower()]
        return self

    def format(self, source: str | None) -> Self:
        self._format = (source or self._format).lower()
        return self

    def option(self, key: str, value: object) -> Self:
        return self.options(**{key: value})

    def options(self, **options: object) -> Self:
        self._options |= _lowered(options)
        return self

    def partitionBy(self, *cols: str | list[str]) -> Self:
        self._partitions = [
            name for one in cols for name in ([one] if isinstance(one, str) else one)
        ]
        self._layout = f"PARTITIONED BY ({', '.join(map(_sql.name, self._partitions))})"
        return self

    def clusterBy(self, *cols: str) -> Self:
        self._layout = f"CLUSTER BY ({', '.join(map(_sql.table, cols))})"
        return self

    def saveAsTable(
        self,
        name: str,
        format: str | None = None,
        mode: str | None = None,
        partitionBy: Any = None,
        **options: Any,
    ) -> None:
        self._configure(format, mode, partitionBy, options)
        if self._format != "delta":
            raise _unsupported(f"saveAsTable in the format {self._format}")
        self._write_delta(_sql.table(name))

    def save(
        self,
        path: Any = None,
        format: str | None = None,
        mode: str | None = None,
        partitionBy: Any = None,
        **options: Any,
    ) -> None:
        self._configure(format, mode, partitionBy, options)
        place = os.fspath(path or self._options.pop("path"))
        if self._format == "delta":
            self._write_delta(f"delta.{_sql.name(place)}")
        else:
            self._write_files(place)

    def insertInto(self, tableName: str, overwrite: bool | None = None) -> None:
        """Matches columns by their position."""
        options = dict(self._options)
        verb = (
            "OVERWRITE"
            if (self._mode == "overwrite" if overwrite is None else overwrite)
            else "INTO"
        )
        self._run(f"INSERT {verb} {_sql.table(tableName)}", options)

    def csv(self, path: Any, mode: str | None = None, **options: Any) -> None:
        self.save(path, "csv", mode, **options)

    def json(self, path: Any, mode: str | None = None, **options: Any) -> None:
        self.save(path, "json", mode, **options)

    def parquet(self, path: Any, mode: str | None = None, **options: Any) -> None:
        self.save(path, "parquet", mode, **options)

    def _configure(
        self, format: str | None, mode: str | None, partitions: Any, options: Any
    ) -> None:
        self.format(format).mode(mode).options(**options)
        if partitions:
            self.partitionBy(partitions)

    def _write_delta(self, name: str) -> None:
        options = dict(self._options)
        evolution = "WITH SCHEMA EVOLUTION" if _take_flag(options, "mergeschema") else ""
        replaces = _take_flag(options, "overwriteschema") and self._mode == "overwrite"
        condition = options.pop("replacewhere", None) if self._mode == "overwrite" else None
        location = f"LOCATION {_sql.string(options.pop('path'))}" if "path" in options else ""
        properties = {key: options.pop(key) for key in list(options) if key.startswith("delta.")}
        if not self._session.catalog.tableExists(name) or (replaces and condition is None):
            clause = f"TBLPROPERTIES ({_sql.options(properties)})" if properties else ""
            verb = "CREATE OR REPLACE" if replaces else "CREATE"
            self._run(f"{verb} TABLE {name} {self._layout} {location} {clause} AS", options)
            return
        if self._mode == "ignore":
            return
        if self._mode == "error":
            raise _error(ProgrammingError, "TABLE_OR_VIEW_ALREADY_EXISTS", f"{name} exists already")
        own = [one.name for one in self._session.catalog.listColumns(name) if one.isPartition]
        if self._partitions and {*map(str.lower, own)} != {*map(str.lower, self._partitions)}:
            raise _invalid(f"{name} is partitioned by {own}; to change that, use overwriteSchema")
        verb = "OVERWRITE" if self._mode == "overwrite" and condition is None else "INTO"
        where = "" if condition is None else f"REPLACE WHERE ({condition}\n)"
        self._run(f"INSERT {evolution} {verb} {name} BY NAME {where}", options)

    def _write_files(self, place: str) -> None:
        given, target = _sql.options(self._options), _sql.string(place)
        if self._mode == "overwrite" and not self._partitions:
            using = f"USING {_sql.name(self._format)} {given and f'OPTIONS ({given})'}"
            self._run(f"INSERT OVERWRITE DIRECTORY {target} {using}", {})
        elif self._mode == "error":
            # COPY would write a header, which Spark does not.
            own = ({"header": False} if self._format == "csv" else {}) | self._options
            pairs = "".join(
                f", {_sql.name(key)} {_sql.string(value)}" for key, value in own.items()
            )
            how = f"{self._layout} (FORMAT {_sql.name(self._format)}{pairs})"
            self._session._run(
                f"COPY ({self._frame._text()}) TO {_sql.string(place.rstrip('/') + '/')} {how}"
            )
        else:
            raise _unsupported(f"The mode {self._mode} for such files")

    def _run(self, head: str, options: dict[str, Any]) -> None:
        settings = {name: options.pop(key) for key, name in _SETTINGS.items() if key in options}
        _check_used_up(options)
        self._session._run(f"{head} {self._frame._text()}", settings)
