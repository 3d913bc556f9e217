"""Times the calls of `deltalake`'s API on that package and on `alluvium`: `benches/run python`.

Each call has a process of its own, and a fresh copy of one table that `deltalake` wrote. Both
packages must leave the same rows.
"""

import importlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

ROOT = Path(__file__).resolve().parent.parent
SMALL_ROWS = 1000
#: The files of the table that `optimize` gets, and the number of small appends.
PIECES = 50
MATCH = "t.l_orderkey = s.l_orderkey AND t.l_linenumber = s.l_linenumber"
SOME = "l_partkey % 100 = 0"


def _merge(api: Any, table: Path, rows: pa.Table) -> None:
    merge = api.DeltaTable(table).merge(rows, MATCH, "s", "t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()


def _append(api: Any, table: Path, rows: pa.Table) -> None:
    for _ in range(PIECES):
        api.write_deltalake(table, rows, mode="append")


def _read(engine: str, **options: Any) -> Callable[[Any, Path, pa.Table], pa.Table]:
    return lambda api, table, _: api.DeltaTable(table).to_pyarrow_table(engine=engine, **options)


FILTERED = {
    "columns": ["l_orderkey", "l_quantity", "l_shipmode"],
    "filters": [("l_shipmode", "=", "AIR"), ("l_linenumber", ">", 5)],
}
#: Each call, with the table and the rows that it gets.
CALLS: dict[str, tuple[Callable[[Any, Path, pa.Table], Any], str, str]] = {
    "write": (lambda api, table, rows: api.write_deltalake(table, rows), "", "all"),
    "read": (_read("pyarrow"), "table", ""),
    "read, by DataFusion": (_read("datafusion"), "table", ""),
    "filtered read": (_read("pyarrow", **FILTERED), "table", ""),
    "filtered read, by DataFusion": (_read("datafusion", **FILTERED), "table", ""),
    "merge": (_merge, "table", "news"),
    "delete": (lambda api, table, _: api.DeltaTable(table).delete(SOME), "table", ""),
    "update": (
        lambda api, table, _: api.DeltaTable(table).update({"l_quantity": "0"}, predicate=SOME),
        "table",
        "",
    ),
    "optimize": (lambda api, table, _: api.DeltaTable(table).optimize.compact(), "pieces", ""),
    f"{PIECES} appends": (_append, "table", "few"),
}


def _prepare(rows: pa.Table, folder: Path) -> None:
    """`news` changes one row in a hundred, and adds as many."""
    import deltalake

    deltalake.write_deltalake(folder / "table", rows)
    for start in range(0, len(rows), size := -(-len(rows) // PIECES)):
        deltalake.write_deltalake(folder / "pieces", rows.slice(start, size), mode="append")
    changed = rows.take(list(range(0, len(rows), 100)))
    added = changed.set_column(0, changed.field(0), pc.negate(changed[0]))
    for name, part in {
        "all": rows,
        "news": pa.concat_tables([changed, added]),
        "few": rows[:10],
    }.items():
        with pa.ipc.new_file(folder / name, part.schema) as file:
            file.write(part)


def _measure(package: str, call: str, folder: Path, runs: int) -> dict[str, Any]:
    warnings.simplefilter("ignore", DeprecationWarning)
    api, (run, table, frame) = importlib.import_module(package), CALLS[call]
    rows = pa.ipc.open_file(pa.OSFile(str(folder / frame))).read_all() if frame else None
    times = []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for turn in range(runs):
            copy, result = Path(scratch, str(turn)), None
            if table:
                shutil.copytree(folder / table, copy, copy_function=os.link)
            os.sync()
            start = time.perf_counter()
            result = run(api, copy, rows)
            times.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        if not isinstance(result, pa.Table):
            result = api.DeltaTable(copy).to_pyarrow_table(columns=["l_orderkey", "l_quantity"])
        answer = [len(result), str(pc.sum(result["l_orderkey"])), str(pc.sum(result["l_quantity"]))]
    return {"seconds": min(times), "peak": peak, "answer": answer}


def _start_up() -> dict[str, float]:
    start = time.perf_counter()
    db = importlib.import_module("alluvium").connect()
    imported = time.perf_counter() - start
    seconds = min(timeit.repeat(lambda: db.sql("SELECT 1").fetchall(), number=100, repeat=5)) / 100
    return {"import": imported * 1000, "select": seconds * 1000}


def run(built: Path, scale: float, runs: int, packages: list[str]) -> bool:
    """Prints a table. `built` holds Cargo's library. Returns whether the rows agree."""
    from . import data

    path = subprocess.check_output([ROOT / ".ci" / "package", built], text=True).strip()

    def child(*arguments: object) -> Any:
        # The small process in between keeps this one's size out of the child's peak.
        command = [
            sys.executable,
            str(ROOT / "benches" / "peak.py"),
            sys.executable,
            __file__,
            *map(str, arguments),
        ]
        done = subprocess.run(
            command,
            env=os.environ | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    start_up, agrees = child(), True
    print("import and connect: {import:.0f} ms; SELECT 1: {select:.2f} ms\n".format_map(start_up))
    print("| call | rows | " + " | ".join(f"{name} ms | MiB" for name in packages) + " | ratio |")
    print("| --- " * (3 + 2 * len(packages)) + "|")
    lineitem = pq.read_table(sorted(data.tpch_table(scale, "lineitem").glob("*.parquet")))
    for rows, turns in ((lineitem[:SMALL_ROWS], 5 * runs), (lineitem, runs)):
        folder = data.cached(data.CACHE / f"python-{len(rows)}", partial(_prepare, rows))
        for call in CALLS:
            found = [child(package, call, folder, turns) for package in packages]
            cells = " | ".join(
                f"{one['seconds'] * 1000:.1f} | {one['peak'] >> 20}" for one in found
            )
            is_same = found[0]["answer"] == found[-1]["answer"]
            ratio = f"{found[-1]['seconds'] / found[0]['seconds']:.1f}" if is_same else "other rows"
            print(f"| {call} | {len(rows):,} | {cells} | {ratio} |", flush=True)
            agrees &= is_same
    return agrees


if __name__ == "__main__":
    match sys.argv[1:]:
        case [package, call, folder, runs]:
            print(json.dumps(_measure(package, call, Path(folder), int(runs))))
        case _:
            print(json.dumps(_start_up()))
