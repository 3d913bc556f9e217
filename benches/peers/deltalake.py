"""delta-rs. It writes no deletion vectors, so each of its changes is copy-on-write."""

from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import (
    DeltaTable,
    QueryBuilder,
    WriterProperties,
    convert_to_deltalake,
    write_deltalake,
)

from ..tasks import (
    MERGE_KEYS,
    Append,
    Compact,
    Convert,
    Delete,
    Job,
    Load,
    Merge,
    Query,
    Update,
    Vacuum,
    ZOrder,
)

# As the others write. For optimized files its default is zstd, which takes longer.
SNAPPY = WriterProperties(compression="SNAPPY")

# Start-up is left out of the time, and part of it waits for the first query.
pa.table(QueryBuilder().execute("SELECT 1").read_all())


def prepare(job: Job) -> None:
    if isinstance(job.task, Append):
        columns = {"id": pa.int64(), "amount": pa.float64(), "label": pa.string()}
        DeltaTable.create(job.target, pa.schema(columns))


def run(job: Job) -> pa.Table | None:
    match job.task:
        case Query(sql, tables):
            builder = QueryBuilder()
            for table in tables:
                builder.register(table.name, DeltaTable(table))
            return pa.table(builder.execute(sql).read_all())
        case Load(source):
            write_deltalake(job.target, ds.dataset(source).scanner().to_reader())
        case Delete(_, predicate):
            DeltaTable(job.target).delete(predicate)
        case Update(_, column, value, predicate):
            DeltaTable(job.target).update({column: value}, predicate=predicate)
        case Merge(_, source):
            merge(DeltaTable(job.target), source)
        case Append(commits):
            events = DeltaTable(job.target)
            for id in range(commits):
                row = pa.table({"id": [id], "amount": [id / 4], "label": [f"event {id:012}"]})
                write_deltalake(events, row, mode="append")
        case Vacuum():
            DeltaTable(job.target).vacuum(dry_run=False, full=True)
        case Convert():
            convert_to_deltalake(job.target)
        case Compact():
            optimizer = DeltaTable(job.target).optimize
            optimizer.compact(target_size=job.file_bytes, writer_properties=SNAPPY)
        case ZOrder(_, keys):
            z_order(job.target, keys, job.file_bytes)
        case task:
            raise NotImplementedError(task)
    return None


def merge(table: DeltaTable, source: Path) -> None:
    # From a source in memory it takes the keys' range to skip files; from a stream not.
    rows = ds.dataset(source).to_table()
    merger = table.merge(rows, MERGE_KEYS, source_alias="s", target_alias="t", streamed_exec=False)
    merger.when_matched_update_all().when_not_matched_insert_all().execute()


def z_order(table: Path, keys: tuple[str, ...], file_bytes: int | None) -> int:
    """Returns the number of new files."""
    optimizer = DeltaTable(table).optimize
    metrics = optimizer.z_order(keys, target_size=file_bytes, writer_properties=SNAPPY)
    return int(metrics["numFilesAdded"])
