"""The TPC-H tables and the sources of merges, generated once and kept in the cache folder."""

import json
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "alluvium" / "benches"
LINEITEM_FILES = 16
CHANGED = "CAST(l_quantity + 1 AS DECIMAL(15, 2)) AS l_quantity, 'merged' AS l_comment"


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
            pq.write_table(
                rows,
                folder / f"part-{part:03}.parquet",
                compression="snappy",
                write_page_index=True,
                store_schema=False,
            )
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
    new_key = "l_orderkey + (SELECT max(l_orderkey) FROM lineitem) AS l_orderkey"
    sql = f"SELECT * REPLACE ({CHANGED}) {chosen} UNION ALL SELECT * REPLACE ({new_key}) {chosen}"
    return _source(lineitem, f"scattered-{one_in}", sql)


def neighbouring_source(lineitem: Path) -> Path:
    """Updates of 1,000 consecutive rows inside one file."""
    sql = f"""SELECT * REPLACE ({CHANGED}) FROM lineitem
        WHERE l_orderkey > (SELECT max(l_orderkey) * 0.52 FROM lineitem)
        ORDER BY l_orderkey, l_linenumber LIMIT 1000"""
    return _source(lineitem, "neighbouring", sql)


def _source(lineitem: Path, name: str, sql: str) -> Path:
    def fill(folder: Path) -> None:
        with duckdb.connect() as database:
            database.read_parquet(f"{lineitem}/*.parquet").create_view("lineitem")
            pq.write_table(database.sql(sql).to_arrow_table(), folder / "source.parquet")

    return cached(lineitem.with_name(name), fill) / "source.parquet"


def copy_table(table: Path, target: Path, deletion_vectors: bool) -> None:
    """Links the files of a one-commit table, which no writer alters, into a new one."""
    shutil.copytree(table, target, copy_function=os.link)
    if not deletion_vectors:
        return
    log = target / "_delta_log"
    created = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    metadata = next(action["metaData"] for action in created if "metaData" in action)
    metadata["configuration"] = {"delta.enableDeletionVectors": "true"}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    actions = [{"protocol": protocol}, {"metaData": metadata}]
    (log / f"{1:020}.json").write_text("".join(f"{json.dumps(action)}\n" for action in actions))
