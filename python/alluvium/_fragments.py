"""A table's Parquet files, for pyarrow to read by itself."""

import functools
import json
import operator
from typing import Any
from urllib.parse import unquote

import pyarrow
import pyarrow.dataset
import pyarrow.fs

from alluvium import _native
from alluvium._predicates import Expression
from alluvium.schema import Schema


def of_table(
    table: _native.Table,
    pruning: Expression | None,
    filesystem: Any,
    read_options: Any,
    schema: pyarrow.Schema | None,
    is_large: bool | None,
) -> tuple[Any, ...] | None:
    """The arguments of a `FileSystemDataset`. None where pyarrow would not get the table's rows."""
    _, metadata = json.loads(table.definition())
    is_mapped = metadata["configuration"].get("delta.columnMapping.mode", "none") != "none"
    if is_mapped or (filesystem is None and not table.url.startswith("file:")):
        return None
    files = pyarrow.table(_native.add_actions(table, False, pruning, False))
    paths = [unquote(path) for path in files["path"].to_pylist()]
    if "deletion_vector" in files.schema.names or any(":/" in path for path in paths):
        return None
    if schema is None:
        schema = pyarrow.schema(Schema.from_json(metadata["schemaString"]).to_arrow(bool(is_large)))
    if filesystem is None:
        filesystem, root = pyarrow.fs.FileSystem.from_uri(table.url)
        paths = [f"{root}/{path}" for path in paths]
    parquet = pyarrow.dataset.ParquetFileFormat(read_options=read_options)
    for name in parquet.read_options.dictionary_columns & set(schema.names):
        coded = pyarrow.dictionary(pyarrow.int32(), schema.field(name).type)
        schema = schema.set(schema.get_field_index(name), schema.field(name).with_type(coded))
    partitions = files["partition"] if "partition" in files.schema.names else [{}] * len(paths)
    fragments = [
        parquet.make_fragment(path, filesystem, partition_expression=_holds(partition))
        for path, partition in zip(paths, partitions, strict=True)
    ]
    return fragments, schema, parquet, filesystem


def _holds(partition: Any) -> Any:
    field = pyarrow.dataset.field
    parts = [
        field(name) == value if value.is_valid else field(name).is_null()
        for name, value in partition.items()
    ]
    return functools.reduce(operator.and_, parts) if parts else None
