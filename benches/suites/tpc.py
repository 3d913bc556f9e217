"""TPC-DS and TPC-H. DuckDB's extensions have the queries, and make the data of TPC-DS."""

from pathlib import Path

import duckdb
import duckdb_extension_tpcds
import sqlglot

from .. import data, workloads
from . import Statement, Suite


def tpcds(scale: float) -> Suite:
    def fill(folder: Path) -> None:
        with _with_extension(str(folder / "generated.db")) as database:
            database.execute(f"CALL dsdgen(sf = {scale})")
            for (name,) in database.sql("SHOW TABLES").fetchall():
                data.write_table(database.table(name), folder / name)
        (folder / "generated.db").unlink()

    folder = data.cached(data.CACHE / f"scale-{scale:g}" / "tpcds", fill)
    with _with_extension(":memory:") as database:
        queries = database.sql("FROM tpcds_queries()").fetchall()
    statements = [
        Statement(f"q{number:02}", sqlglot.transpile(text, read="duckdb", write="spark")[0], text)
        for number, text in queries
    ]
    return Suite(sorted(folder.iterdir()), statements)


def tpch(scale: float) -> Suite:
    texts = {f"q{number:02}": workloads.tpch_query(scale, number).sql for number in range(1, 23)}
    return Suite(
        [data.tpch_table(scale, name) for name in workloads.TPCH_TABLES],
        [Statement(name, text, text) for name, text in texts.items()],
    )


def _with_extension(file: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(file)
    extensions = Path(duckdb_extension_tpcds.__file__).parent.rglob("*.duckdb_extension")
    database.load_extension(str(next(extensions)))
    return database
