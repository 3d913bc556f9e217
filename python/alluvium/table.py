"""`DeltaTable`, with the names and arguments that `deltalake` gives it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple, Self, Unpack
from urllib.parse import unquote

from alluvium import _calls, _native
from alluvium._alter import TableAlterer, TableFeatures
from alluvium._calls import Extras, Location, StorageOptions
from alluvium._frames import frame_in
from alluvium._merge import Clause, TableMerger
from alluvium._optimize import TableOptimizer
from alluvium._parquet import WriterProperties
from alluvium._predicates import Expression
from alluvium._reads import Reads, milliseconds
from alluvium.exceptions import Error, ProgrammingError, _error, _invalid, _unsupported
from alluvium.schema import Schema

__all__ = [
    "DeltaTable",
    "Metadata",
    "ProtocolVersions",
    "TableAlterer",
    "TableFeatures",
    "TableMerger",
    "TableOptimizer",
    "TableProperty",
]


class Metadata(NamedTuple):
    id: str
    name: str | None
    description: str | None
    partition_columns: list[str]
    created_time: int | None
    configuration: dict[str, str]
    format_options: dict[str, str]


class ProtocolVersions(NamedTuple):
    min_reader_version: int
    min_writer_version: int
    writer_features: list[str] | None
    reader_features: list[str] | None


class TableProperty(StrEnum):
    APPEND_ONLY = "delta.appendOnly"
    AUTO_OPTIMIZE_AUTO_COMPACT = "delta.autoOptimize.autoCompact"
    AUTO_OPTIMIZE_OPTIMIZE_WRITE = "delta.autoOptimize.optimizeWrite"
    CHECKPOINT_INTERVAL = "delta.checkpointInterval"
    CHECKPOINT_POLICY = "delta.checkpointPolicy"
    CHECKPOINT_WRITE_STATS_AS_JSON = "delta.checkpoint.writeStatsAsJson"
    CHECKPOINT_WRITE_STATS_AS_STRUCT = "delta.checkpoint.writeStatsAsStruct"
    COLUMN_MAPPING_MODE = "delta.columnMapping.mode"
    DATA_SKIPPING_NUM_INDEXED_COLS = "delta.dataSkippingNumIndexedCols"
    DATA_SKIPPING_STATS_COLUMNS = "delta.dataSkippingStatsColumns"
    DELETED_FILE_RETENTION_DURATION = "delta.deletedFileRetentionDuration"
    ENABLE_CHANGE_DATA_FEED = "delta.enableChangeDataFeed"
    ENABLE_DELETION_VECTORS = "delta.enableDeletionVectors"
    ENABLE_EXPIRED_LOG_CLEANUP = "delta.enableExpiredLogCleanup"
    ISOLATION_LEVEL = "delta.isolationLevel"
    LOG_RETENTION_DURATION = "delta.logRetentionDuration"
    MIN_READER_VERSION = "delta.minReaderVersion"
    MIN_WRITER_VERSION = "delta.minWriterVersion"
    RANDOMIZE_FILE_PREFIXES = "delta.randomizeFilePrefixes"
    RANDOM_PREFIX_LENGTH = "delta.randomPrefixLength"
    SET_TRANSACTION_RETENTION_DURATION = "delta.setTransactionRetentionDuration"
    TARGET_FILE_SIZE = "delta.targetFileSize"
    TUNE_FILE_SIZES_FOR_REWRITES = "delta.tuneFileSizesForRewrites"


def handle(location: Location, storage_options: StorageOptions) -> _native.Table:
    session = _calls.session_for(location, storage_options)
    return _native.Table(session, os.path.expanduser(location))  # noqa: PTH111


def already_exists(table: _native.Table) -> Error:
    message = f"a table already exists at {table.url}"
    return _error(ProgrammingError, "TABLE_OR_VIEW_ALREADY_EXISTS", message)


class DeltaTable(Reads):
    """One version of the table in a folder or at a URL.

    It stays at that version until it commits, or is moved by `update_incremental` or
    `load_as_version`. Predicates and values are in DataFusion's dialect: names keep their case,
    and go in double quotes or backticks.
    """

    def __init__(
        self,
        table_uri: Location,
        version: int | None = None,
        storage_options: StorageOptions = None,
        without_files: bool = False,
        log_buffer_size: int | None = None,
        skip_stats: bool = False,
    ) -> None:
        """The last three arguments have no effect, in `deltalake` as here."""
        self._storage_options = storage_options
        self._table = handle(table_uri, storage_options)
        self._table.load(version)
        self.version()

    @staticmethod
    def is_deltatable(table_uri: Location, storage_options: StorageOptions = None) -> bool:
        return handle(table_uri, storage_options).load()

    @classmethod
    def create(
        cls,
        table_uri: Location,
        schema: Any,
        mode: Literal["error", "append", "overwrite", "ignore"] = "error",
        partition_by: list[str] | str | None = None,
        name: str | None = None,
        description: str | None = None,
        configuration: Mapping[str, str | None] | None = None,
        storage_options: StorageOptions = None,
        *,
        format_options: Mapping[str, str] | None = None,
        raise_if_key_not_exists: bool = True,
        **extras: Unpack[Extras],
    ) -> Self:
        """Creates a table without rows. `schema` is a `Schema`, or one of Arrow."""
        if mode not in ("error", "append", "overwrite", "ignore"):
            raise _invalid(f"{mode!r} is no mode")
        table = handle(table_uri, storage_options)
        if not table.load() or mode == "overwrite":
            columns = schema if isinstance(schema, Schema) else Schema.from_arrow(schema)
            properties = _calls.properties(configuration, raise_if_key_not_exists)
            labels = _calls.labels(partition_by, name, description, properties, format_options)
            _native.create(table, _calls.options(extras), columns.to_json(), labels)
        elif mode != "ignore":
            raise already_exists(table)
        return cls(table_uri, storage_options=storage_options)

    @property
    def table_uri(self) -> str:
        return self._table.url

    def version(self) -> int:
        return self._table.version

    def update_incremental(self) -> None:
        """Moves to the latest version."""
        self._table.load()

    def load_as_version(self, version: int | str | datetime) -> None:
        """Moves to a version, or to the one in force at a time."""
        self._table.load(self._version_of(version))

    def schema(self) -> Schema:
        return Schema.from_json(json.loads(self._table.definition())[1]["schemaString"])

    def metadata(self) -> Metadata:
        own = json.loads(self._table.definition())[1]
        keys = ("id", "name", "description", "partitionColumns", "createdTime", "configuration")
        return Metadata._make([*map(own.get, keys), own["format"].get("options", {})])

    def protocol(self) -> ProtocolVersions:
        own = json.loads(self._table.definition())[0]
        keys = ("minReaderVersion", "minWriterVersion", "writerFeatures", "readerFeatures")
        return ProtocolVersions._make(map(own.get, keys))

    def history(self, limit: int | None = None) -> Iterator[dict[str, Any]]:
        """The `commitInfo` of each version, the newest first."""
        for version, text in self._table.history(limit):
            commit = {
                key: value
                for key, value in json.loads(text).items()
                if not key.startswith("alluvium.")
            }
            if recorded := commit.pop("operationMetrics", None):
                own = {key: _number(value) for key, value in recorded.items()}
                is_ours = commit.get("engineInfo", "").startswith("Alluvium")
                named = _calls.metrics(commit.get("operation", ""), own) if is_ours else {}
                commit["operationMetrics"] = own | named
            yield commit | {"version": version}

    def transaction_version(self, app_id: str) -> int | None:
        return self._table.transaction_version(app_id)

    def delete(
        self,
        predicate: str | None = None,
        writer_properties: WriterProperties | None = None,
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """Deletes the rows for which `predicate` holds, or all. Returns the metrics."""
        options = _calls.options(extras, writer_properties)
        return _calls.metrics("DELETE", _native.delete(self._table, options, predicate)[0])

    def update(
        self,
        updates: dict[str, str] | None = None,
        new_values: dict[str, Any] | None = None,
        predicate: str | None = None,
        writer_properties: WriterProperties | None = None,
        error_on_type_mismatch: bool = True,
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """Sets columns to the expressions of `updates`, or to `new_values`. Returns the metrics."""
        if (updates is None) == (new_values is None):
            raise ValueError("give either updates or new_values")
        if not all(isinstance(value, str) for value in (updates or {}).values()):
            raise TypeError("the values of updates are SQL; other values go in new_values")
        values: list[tuple[str, Expression]] = list((updates or {}).items())
        values += [(column, ("$1", [value])) for column, value in (new_values or {}).items()]
        options = _calls.options(extras, writer_properties)
        done = _native.update(self._table, options, values, predicate, not error_on_type_mismatch)
        return _calls.metrics("UPDATE", done[0])

    def merge(
        self,
        source: Any,
        predicate: str,
        source_alias: str | None = None,
        target_alias: str | None = None,
        merge_schema: bool = False,
        error_on_type_mismatch: bool = True,
        writer_properties: WriterProperties | None = None,
        streamed_exec: bool = True,
        max_spill_size: int | None = None,
        max_temp_directory_size: int | None = None,
        **extras: Unpack[Extras],
    ) -> TableMerger:
        """Starts a merge of `source`, whose rows match the table's where `predicate` holds.

        The source's keys always narrow the files that are read, whatever `streamed_exec` says.
        """
        _calls.check_no_session_config(
            None, max_spill_size=max_spill_size, max_temp_directory_size=max_temp_directory_size
        )
        options, rows = _calls.options(extras, writer_properties), frame_in(source, True)
        merging = {
            "predicate": predicate,
            "source_alias": source_alias,
            "target_alias": target_alias,
            "merges_schema": merge_schema,
            "nulls_misfits": not error_on_type_mismatch,
        }

        def run(clauses: list[Clause]) -> dict[str, Any]:
            recorded, _ = _native.merge(self._table, options, rows, merging | {"clauses": clauses})
            read, files = recorded["numFilesRead"], recorded["numFilesBefore"]
            return _calls.metrics("MERGE", recorded) | {
                "num_target_files_scanned": read,
                "num_target_files_skipped_during_scan": files - read,
            }

        return TableMerger(run)

    @property
    def optimize(self) -> TableOptimizer:
        return TableOptimizer(self._table)

    @property
    def alter(self) -> TableAlterer:
        return TableAlterer(self._table)

    def vacuum(
        self,
        retention_hours: int | None = None,
        dry_run: bool = True,
        enforce_retention_duration: bool = True,
        *,
        full: bool = False,
        keep_versions: list[int] | None = None,
        **extras: Unpack[Extras],
    ) -> list[str]:
        """Lists the files that no retained version needs, and deletes them unless `dry_run`.

        Without `full`, files that the log never named are left.
        """
        if retention_hours is not None and retention_hours < 0:
            raise ValueError("retention_hours cannot be negative")
        if keep_versions:
            raise _unsupported("The argument keep_versions")
        arguments = (_calls.options(extras), retention_hours, enforce_retention_duration, full)
        found = _native.vacuum(self._table, *arguments, True)[1].next_rows() or []
        if found and not dry_run:
            _native.vacuum(self._table, *arguments, False)
        return [unquote(url.removeprefix(self.table_uri)) for (url,) in found]

    def restore(
        self,
        target: int | datetime | str,
        *,
        ignore_missing_files: bool = False,
        protocol_downgrade_allowed: bool = False,
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """Commits the rows and the definition of an earlier version. Returns the metrics.

        It raises if files are missing, even with `ignore_missing_files`.
        """
        version = self._version_of(target)
        if version >= self.version():
            raise _invalid(f"the version to restore, {version}, is not before {self.version()}")
        if protocol_downgrade_allowed and self._copy(version).protocol() != self.protocol():
            raise _unsupported("Restoring an earlier protocol")
        recorded, _ = _native.restore(self._table, _calls.options(extras), version)
        return _calls.metrics("RESTORE", recorded)

    def repair(self, dry_run: bool = False, **extras: Unpack[Extras]) -> dict[str, Any]:
        """Takes the files that are gone out of the log."""
        rows = _native.repair(self._table, _calls.options(extras), dry_run)[1].next_rows() or []
        return {"dry_run": dry_run, "files_removed": [unquote(row[0]) for row in rows]}

    def generate(self) -> None:
        """Writes the manifests that Presto and Athena read."""
        _native.generate(self._table, _calls.options({}))

    def create_checkpoint(self) -> None:
        self._table.checkpoint()

    def compact_logs(self, starting_version: int, ending_version: int) -> None:
        if not 0 <= starting_version < ending_version <= self.version():
            raise _invalid(f"{starting_version} to {ending_version} is no range of the versions")
        self._table.compact_log(starting_version, ending_version)

    def cleanup_metadata(self) -> None:
        """Deletes the files of the log that are past `delta.logRetentionDuration`."""
        self._table.clean_up_log()

    def create_write_transaction(self, *actions: object, **options: object) -> None:
        """Always raises: Alluvium commits only files that it has written or checked."""
        raise _unsupported("create_write_transaction")

    def __repr__(self) -> str:
        return f"DeltaTable({self.table_uri!r}, version={self.version()})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.table_uri, self.version(), self._storage_options)

    def _copy(self, version: int | None = None) -> DeltaTable:
        own = self.version() if version is None else version
        return DeltaTable(self.table_uri, own, self._storage_options)

    def _version_of(self, when: int | str | datetime) -> int:
        if isinstance(when, int):
            return when
        if not isinstance(when, str | datetime):
            raise TypeError("a version is an int, or a time as a str or a datetime")
        return self._table.version_at(milliseconds(when)) or 0


def _number(text: str) -> Any:
    """The log keeps metrics as text."""
    return int(text) if text.isdecimal() else {"true": True, "false": False}.get(text, text)
