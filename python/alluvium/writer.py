"""`write_deltalake` and `convert_to_deltalake`."""

from collections.abc import Mapping
from typing import Any, Literal, Unpack

from alluvium import _calls, _native
from alluvium._calls import Extras, Location, StorageOptions
from alluvium._frames import frame_in
from alluvium._parquet import BloomFilterProperties, ColumnProperties, WriterProperties
from alluvium.exceptions import _invalid, _unsupported
from alluvium.schema import Schema
from alluvium.table import DeltaTable, already_exists, handle

__all__ = [
    "BloomFilterProperties",
    "ColumnProperties",
    "WriterProperties",
    "convert_to_deltalake",
    "write_deltalake",
]

_MODES = {
    "error": "ErrorIfExists",
    "append": "Append",
    "overwrite": "Overwrite",
    "ignore": "Ignore",
}


def write_deltalake(
    table_or_uri: Location | DeltaTable,
    data: Any,
    *,
    partition_by: list[str] | str | None = None,
    mode: Literal["error", "append", "overwrite", "ignore"] = "error",
    name: str | None = None,
    description: str | None = None,
    configuration: Mapping[str, str | None] | None = None,
    format_options: Mapping[str, str] | None = None,
    schema_mode: Literal["merge", "overwrite"] | None = None,
    storage_options: StorageOptions = None,
    predicate: str | None = None,
    target_file_size: int | None = None,
    writer_properties: WriterProperties | None = None,
    **extras: Unpack[Extras],
) -> None:
    """Writes a frame or a stream in one commit, and creates the table if there is none.

    `mode` says what happens to a table that exists. With `predicate`, an overwrite replaces only
    the rows that meet it. `name`, `description` and `configuration` are for a new table.
    """
    mode = mode.lower()  # type: ignore[assignment]
    if mode not in _MODES or schema_mode not in (None, "merge", "overwrite"):
        raise _invalid(f"mode is one of {list(_MODES)}, and schema_mode is merge or overwrite")
    if isinstance(table_or_uri, DeltaTable):
        table, exists = table_or_uri._table, True
    else:
        table = handle(table_or_uri, storage_options)
        exists = table.load()
    if exists and mode == "ignore":
        return
    if exists and mode == "error":
        raise already_exists(table)
    if schema_mode == "overwrite" and mode == "append":
        raise _invalid('schema_mode="overwrite" needs mode="overwrite"')
    properties = _calls.properties(configuration, must_be_known=not exists)
    _native.write(
        table,
        _calls.options(extras, writer_properties, target_file_size),
        frame_in(data, keeps_any_index=True),
        _calls.labels(partition_by, name, description, properties, format_options),
        {
            "mode": _MODES[mode],
            "merges_schema": schema_mode == "merge",
            "overwrites_schema": schema_mode == "overwrite",
            "predicate": predicate,
        },
    )


def convert_to_deltalake(
    uri: Location,
    mode: Literal["error", "ignore"] = "error",
    partition_by: Any = None,
    partition_strategy: Literal["hive", "directory"] | None = None,
    name: str | None = None,
    description: str | None = None,
    configuration: Mapping[str, str | None] | None = None,
    storage_options: StorageOptions = None,
    *,
    collect_stats: bool = True,
    **extras: Unpack[Extras],
) -> None:
    """Makes a folder of Parquet files a table. `partition_by` is the schema of its partitions."""
    if partition_by is not None and partition_strategy is None:
        raise ValueError("partition_by needs a partition_strategy")
    if partition_strategy == "directory":
        raise _unsupported("The partition strategy directory")
    if partition_strategy not in (None, "hive"):
        raise ValueError("partition_strategy is hive or directory")
    table = handle(uri, storage_options)
    if table.load():
        if mode == "ignore":
            return
        raise already_exists(table)
    partitions = None if partition_by is None else Schema.from_arrow(partition_by).to_json()
    labels = _calls.labels(None, name, description, _calls.properties(configuration, False))
    _native.convert(table, _calls.options(extras), partitions, labels, collect_stats)
