"""Plain DataFusion on a table's Parquet files, without its log."""

import pyarrow as pa
from datafusion import SessionConfig, SessionContext

from ..tasks import Job, Query

# As in Spark: `0.06` is a decimal, so both engines do the same arithmetic.
CONTEXT = SessionContext(SessionConfig({"datafusion.sql_parser.parse_float_as_decimal": "true"}))
# Start-up is left out of the time, and part of it waits for the first query.
CONTEXT.sql("SELECT 1").to_arrow_table()


def run(job: Job) -> pa.Table:
    assert isinstance(job.task, Query), "DataFusion cannot write Delta tables"
    for table in job.task.tables:
        CONTEXT.register_parquet(table.name, f"{table}/")
    return CONTEXT.sql(job.task.sql).to_arrow_table()
