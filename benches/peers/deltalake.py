"""delta-rs. It writes no deletion vectors, so each of its changes is copy-on-write."""

import pyarrow as pa
import pyarrow.dataset as ds
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from ..tasks import MERGE_KEYS, Delete, Job, Load, Merge, Query, Update

# Start-up is left out of the time, and part of it waits for the first query.
pa.table(QueryBuilder().execute("SELECT 1").read_all())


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
            # From a source in memory it takes the keys' range to skip files; from a stream not.
            merge = DeltaTable(job.target).merge(
                ds.dataset(source).to_table(),
                MERGE_KEYS,
                source_alias="s",
                target_alias="t",
                streamed_exec=False,
            )
            merge.when_matched_update_all().when_not_matched_insert_all().execute()
    return None
