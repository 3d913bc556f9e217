"""delta-rs as a client of the imitation of S3. Runs the steps whose numbers it reads."""

import os
import pickle
import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from .. import s3
from ..tasks import Delete, Insert, Job, Merge, Query, Remote, Step
from .deltalake import merge

OPTIONS = ("AWS_ENDPOINT", "AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def run(table: DeltaTable, step: Step) -> pa.Table | None:
    match step:
        case Query(sql, tables):
            return pa.table(QueryBuilder().register(tables[0].name, table).execute(sql).read_all())
        case Insert(_, source):
            write_deltalake(table, pq.read_table(source), mode="append")
        case Delete(_, predicate):
            table.delete(predicate)
        case Merge(_, source):
            merge(table, source)
    return None


def main(job_file: str) -> None:
    job: Job = pickle.loads(Path(job_file).read_bytes())
    assert isinstance(job.task, Remote)
    options = {name: os.environ[name] for name in OPTIONS}
    options |= {"AWS_ENDPOINT_URL": options["AWS_ENDPOINT"], "AWS_ALLOW_HTTP": "true"}
    table = None
    for line in sys.stdin:
        step, started = job.task.steps[int(line.rstrip(";\n"))], time.perf_counter()
        if table is None:
            table = DeltaTable(f"{s3.URL}/{job.target.name}", storage_options=options)
        elif not isinstance(step, Insert):
            # To see the newest commit. `write_deltalake` does this by itself.
            table.update_incremental()
        rows = run(table, step)
        print(f"Elapsed {time.perf_counter() - started:.6f} s", file=sys.stderr, flush=True)
        if rows is not None:
            with pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
                stream.write_table(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
