"""Tables and source files, generated once and kept in the cache folder."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alluvium" / "benches"
LINEITEM_FILES = 16
CHANGED = "CAST(l_quantity + 1 AS DECIMAL(15, 2)) AS l_quantity, 'merged' AS l_comment"
NEW_KEY = "l_orderkey + (SELECT max(l_orderkey) FROM lineitem) AS l_orderkey"
# `deltalake` ends files only between batches, so 64 equal files need a power of two.
POINTS = 1 << 22
# Of `u`, which is uniform from 0 to 1. Half of the skewed `x` is below 1,000, as under Zipf's law.
KEYS = {
    "uniform": {"x": "1e6 * {u}", "y": "1e6 * {u}"},
    "skewed": {"x": "1e6 ** {u}", "y": "1e6 * {u} ** 4"},
}


def cached(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder`, filled first if it is missing. An interrupted fill leaves it missing."""
    if not folder.exists():
        print(f"Generating {folder}", file=sys.stderr)
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        fill(partial)
        partial.rename(folder)
    return folder


def tpch_table(scale: float, name: str) -> Path:
    """A Delta table of protocol (1, 2), in key order, whose files have one row group each."""

    def fill(folder: Path) -> None:
        parts = LINEITEM_FILES * math.ceil(scale) if name == "lineitem" else 1
        options = [f"--scale-factor={scale}", f"--tables={name}", f"--parts={parts}"]
        options += ["--field-ids=false", "--quiet"]
        subprocess.run(["tpchgen-cli", "parquet", *options, f"--output-dir={folder}"], check=True)
        for part in range(parts):
            rows = pq.read_table(folder / name / f"{name}.{part + 1}.parquet")
            _write(rows, folder / f"part-{part:03}.parquet")
        shutil.rmtree(folder / name)
        convert_to_deltalake(folder)

    return cached(CACHE / f"scale-{scale:g}" / name, fill)


def plain_files(table: Path) -> Path:
    """A folder with a table's data files and no log."""

    def fill(folder: Path) -> None:
        for file in table.glob("*.parquet"):
            (folder / file.name).hardlink_to(file)

    return cached(table.with_name(f"{table.name}-files"), fill)


def scattered_source(lineitem: Path, one_in: int) -> Path:
    """Updates of one row in `one_in` from all over the table, and as many new rows."""
    chosen = f"FROM lineitem WHERE l_partkey % {one_in} = 7"
    sql = f"SELECT * REPLACE ({CHANGED}) {chosen} UNION ALL SELECT * REPLACE ({NEW_KEY}) {chosen}"
    return _source(lineitem, f"scattered-{one_in}", sql)


def neighbouring_source(lineitem: Path) -> Path:
    """Updates of 1,000 consecutive rows inside one file."""
    sql = f"""SELECT * REPLACE ({CHANGED}) FROM lineitem
        WHERE l_orderkey > (SELECT max(l_orderkey) * 0.52 FROM lineitem)
        ORDER BY l_orderkey, l_linenumber LIMIT 1000"""
    return _source(lineitem, "neighbouring", sql)


def new_orders(lineitem: Path) -> Path:
    """1% more rows, whose parts and dates come from all over the table."""
    sql = f"SELECT * REPLACE ({NEW_KEY}) FROM lineitem WHERE hash(l_orderkey) % 100 = 7"
    return _source(lineitem, "new-orders", sql)


def _source(lineitem: Path, name: str, sql: str) -> Path:
    def fill(folder: Path) -> None:
        with duckdb.connect() as database:
            database.read_parquet(f"{lineitem}/*.parquet").create_view("lineitem")
            pq.write_table(database.sql(sql).to_arrow_table(), folder / "source.parquet")

    return cached(lineitem.with_name(name), fill) / "source.parquet"


def csv_file(table: Path) -> Path:
    def fill(folder: Path) -> None:
        with duckdb.connect() as database:
            database.read_parquet(f"{table}/*.parquet").write_csv(str(folder / "rows.csv"))

    return cached(table.with_name(f"{table.name}-csv"), fill) / "rows.csv"


def small_files(table: Path, files: int) -> Path:
    """A Delta table of the same rows in the same order, in so many files."""

    def fill(folder: Path) -> None:
        rows = pq.read_table(sorted(table.glob("*.parquet")))
        ends = [len(rows) * part // files for part in range(files + 1)]
        for part, (start, end) in enumerate(pairwise(ends)):
            _write(rows[start:end], folder / f"part-{part:05}.parquet")
        convert_to_deltalake(folder)

    return cached(table.with_name(f"{table.name}-in-{files}"), fill)


def points(scale: float, distribution: str) -> Path:
    """A Delta table in the order of `id`, with independent keys `x` and `y` below a million."""
    uniform = "(md5_number_lower('{}' || id) / 2 ** 64)".format
    x, y = (key.format(u=uniform(name)) for name, key in KEYS[distribution].items())
    columns = f"id, floor({x})::BIGINT AS x, floor({y})::BIGINT AS y, md5(id::TEXT)[:16] AS payload"
    rows = math.ceil(POINTS * scale / LINEITEM_FILES)

    def fill(folder: Path) -> None:
        with duckdb.connect() as database:
            for part in range(LINEITEM_FILES):
                sql = f"SELECT {columns} FROM range({part * rows}, {(part + 1) * rows}) AS r(id)"
                _write(database.sql(sql).to_arrow_table(), folder / f"part-{part:03}.parquet")
        convert_to_deltalake(folder)

    return cached(CACHE / f"scale-{scale:g}" / f"points-{distribution}", fill)


def write_table(rows: duckdb.DuckDBPyRelation, folder: Path) -> None:
    """A Delta table with a file for each million rows."""
    folder.mkdir()
    for part, batch in enumerate(rows.to_arrow_reader(1_000_000)):
        _write(pa.Table.from_batches([batch]), folder / f"part-{part:03}.parquet")
    convert_to_deltalake(folder)


def _write(rows: pa.Table, file: Path) -> None:
    pq.write_table(rows, file, compression="snappy", write_page_index=True, store_schema=False)
