"""DuckDB: queries through its Delta extension, and a CSV file into Parquet without a log."""

from pathlib import Path

import duckdb
import duckdb_extension_delta
import pyarrow as pa

from ..tasks import Job, LoadCsv, Query

DATABASE = duckdb.connect()
EXTENSIONS = Path(duckdb_extension_delta.__file__).parent
DATABASE.load_extension(str(next(EXTENSIONS.rglob("*.duckdb_extension"))))
# A table's rows have no order, and keeping one would cost DuckDB time and memory.
DATABASE.execute("SET preserve_insertion_order = false")
# Start-up is left out of the time, and part of it waits for the first query.
DATABASE.sql("SELECT 1").to_arrow_table()


def run(job: Job) -> pa.Table | None:
    if job.memory_limit:
        # Alluvium's units are powers of 1024.
        DATABASE.execute(f"SET memory_limit = '{job.memory_limit}iB'")
        DATABASE.execute("SET temp_directory = ?", [str(job.scratch / "spill")])
    match job.task:
        case Query(sql, tables):
            for table in tables:
                # A view would open its table twice.
                location = str(table).replace("'", "''")
                DATABASE.execute(f"ATTACH '{location}' AS {table.name} (TYPE delta, PIN_SNAPSHOT)")
            return DATABASE.execute(sql).to_arrow_table()
        case LoadCsv(source):
            job.target.mkdir()
            rows = DATABASE.read_csv(str(source), header=True)
            rows.write_parquet(str(job.target / "rows.parquet"), compression="snappy")
            return None
    raise NotImplementedError(job.task)
