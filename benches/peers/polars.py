"""Polars. Its writes other than a load are those of `deltalake`."""

import deltalake  # noqa: F401 (Polars would import it while it is timed)
import polars as pl
import pyarrow as pa

from ..tasks import Job, Load, Query

# Start-up is left out of the time, and part of it waits for the first query.
pl.sql("SELECT 1").collect().to_arrow()


def run(job: Job) -> pa.Table | None:
    match job.task:
        case Query(sql, tables):
            context = pl.SQLContext({table.name: pl.scan_delta(table) for table in tables})
            return context.execute(sql).collect(engine="streaming").to_arrow()
        case Load(source):
            pl.scan_parquet(source).sink_delta(job.target)
            return None
    raise NotImplementedError(job.task)
