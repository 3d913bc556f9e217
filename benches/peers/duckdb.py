"""DuckDB, which turns a CSV file into a Parquet file, without a log."""

import duckdb

from ..tasks import Job, LoadCsv

DATABASE = duckdb.connect()
# A table's rows have no order, and keeping one would cost DuckDB time and memory.
DATABASE.execute("SET preserve_insertion_order = false")


def run(job: Job) -> None:
    assert isinstance(job.task, LoadCsv), "DuckDB is a peer only for loading CSV"
    job.target.mkdir()
    rows = DATABASE.read_csv(str(job.task.source), header=True)
    rows.write_parquet(str(job.target / "rows.parquet"), compression="snappy")
