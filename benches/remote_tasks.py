"""The statements of `requests/`, and their table: `lineitem` in many commits of one file each."""

import json
import os
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
from deltalake import DeltaTable

from . import data
from .tasks import Delete, Insert, Merge, Query, Remote, Step

COMMITS = 64
# `deltalake` reads the commits after it one by one, so a long tail would flatter Alluvium.
CHECKPOINT_VERSION = 60
# Each file then has over a megabyte, which is too much to be fetched whole.
SHARE_OF_SCALE = 0.4
MERGED_ROWS = 20


def task(scale: float, statement: str, is_warm: bool, by_name: bool) -> Remote:
    table = _table(scale)
    turns = (0, 1) if is_warm else (1,)
    return Remote(table, tuple(STATEMENTS[statement](table, turn) for turn in turns), by_name)


def _table(scale: float) -> Path:
    whole = data.small_files(data.tpch_table(scale * SHARE_OF_SCALE, "lineitem"), COMMITS)

    def fill(folder: Path) -> None:
        shutil.copytree(whole, folder, copy_function=os.link, dirs_exist_ok=True)
        first = folder / "_delta_log" / f"{0:020}.json"
        lines = first.read_text().splitlines()
        first.unlink()
        adds = [line for line in lines if "add" in json.loads(line)]
        definition = [line for line in lines if line not in adds]
        for version, add in enumerate(adds):
            commit = [add] if version else [*definition, add]
            first.with_stem(f"{version:020}").write_text("".join(f"{line}\n" for line in commit))
        DeltaTable(folder, version=CHECKPOINT_VERSION).create_checkpoint()

    return data.cached(whole.with_name(f"commits-{COMMITS}") / "lineitem", fill)


def _scan(table: Path, _turn: int) -> Step:
    return Query("SELECT sum(l_quantity) FROM lineitem", (table,))


def _select(table: Path, turn: int) -> Step:
    return Query(f"SELECT * FROM lineitem WHERE {_one_row(turn)}", (table,))


def _delete(table: Path, turn: int) -> Step:
    return Delete(table, _one_row(turn))


def _one_row(turn: int) -> str:
    return f"l_orderkey = {turn + 1} AND l_linenumber = 1"


def _insert(table: Path, turn: int) -> Step:
    rows = "SELECT * REPLACE (-l_orderkey AS l_orderkey) FROM lineitem ORDER BY ALL LIMIT 1"
    return Insert(table, _source(table, "new", rows, turn))


def _merge(name: str, order: str, table: Path, turn: int) -> Step:
    changed = "SELECT * REPLACE ('merged' AS l_comment) FROM lineitem"
    rows = f"{changed} ORDER BY {order} LIMIT {MERGED_ROWS}"
    return Merge(table, _source(table, name, rows, turn))


def _source(table: Path, name: str, rows: str, turn: int) -> Path:
    """`rows` of the table, with another line number in each turn."""

    def fill(folder: Path) -> None:
        with duckdb.connect() as database:
            for each in (0, 1):
                lines = database.read_parquet(f"{table}/*.parquet")
                lines.filter(f"l_linenumber = {each + 1}").create_view("lineitem")
                database.sql(rows).write_parquet(str(folder / f"{each}.parquet"))

    return data.cached(table.with_name(name), fill) / f"{turn}.parquet"


STATEMENTS: dict[str, Callable[[Path, int], Step]] = {
    "scan": _scan,
    "select": _select,
    "delete": _delete,
    "merge": partial(_merge, "neighbouring", "l_orderkey"),
    "scattered": partial(_merge, "scattered", "hash(l_orderkey)"),
    "insert": _insert,
}
"""Each gives the untimed statement for turn 0, and the timed one for turn 1."""
