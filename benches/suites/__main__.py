"""Times suites of statements beside DuckDB on the same Parquet files, and compares each answer."""

import argparse
import math
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from statistics import geometric_mean

import duckdb
import pyarrow as pa

from .. import answers, data, statements
from . import Statement, Suite
from .everyday import everyday
from .tpc import tpcds, tpch

SUITES = {"everyday": everyday, "tpcds": tpcds, "tpch": tpch}
TARGET_FOR_EACH = 0.7


class Bench:
    def __init__(self, options: argparse.Namespace, suite: Suite, scratch: Path) -> None:
        self._options, self._out = options, scratch / "out"
        self._answer = scratch / "answer.arrow"
        self._command = [str(options.binary.resolve()), "--warehouse", str(scratch / "warehouse")]
        self._duckdb = duckdb.connect()
        self._duckdb.execute("SET TimeZone = 'UTC'; SET parquet_metadata_cache = true")
        self._duckdb.execute("SET temp_directory = ?", [str(scratch / "spill")])
        for table in suite.tables:
            self._duckdb.read_parquet(f"{table}/*.parquet").create_view(table.name)
        self._run([statements.named(table.name, str(table)) for table in suite.tables])

    def time(self, statement: Statement) -> tuple[float, float]:
        """Alluvium's best time and DuckDB's."""
        checks = statement.checks or (None, None)
        ours, found = self._time_ours(statement.ours, checks[0])
        theirs, wanted = self._time_duckdb(statement.duckdb, checks[1])
        for row, other in zip(_rows(found), _rows(wanted), strict=True):
            if not _same(row, other):
                raise answers.WrongAnswerError(f"{row} where DuckDB has {other}")
        return ours, theirs

    def _time_ours(self, sql: str, check: str | None) -> tuple[float, pa.Table]:
        shutil.rmtree(self._out, ignore_errors=True)
        texts = [self._at(run, sql) for run in range(self._options.runs)]
        times = self._run(texts + ([self._at(0, check)] if check else []))
        return min(times[: len(texts)]), answers.last_stream(self._answer)

    def _time_duckdb(self, sql: str, check: str | None) -> tuple[float, pa.Table]:
        shutil.rmtree(self._out, ignore_errors=True)
        self._out.mkdir()
        times, alarm = [], threading.Timer(self._options.timeout, self._duckdb.interrupt)
        alarm.daemon = True
        alarm.start()
        for run in range(self._options.runs):
            started = time.perf_counter()
            rows = self._duckdb.execute(self._at(run, sql)).to_arrow_table()
            times.append(time.perf_counter() - started)
        alarm.cancel()
        if check:
            rows = self._duckdb.execute(self._at(0, check)).to_arrow_table()
        shutil.rmtree(self._out)
        return min(times), rows

    def _at(self, run: int, sql: str) -> str:
        return sql.replace("{out}", str(self._out / str(run)))

    def _run(self, texts: list[str]) -> list[float]:
        with self._answer.open("wb") as answer:
            done = subprocess.run(
                [*self._command, "--format", "arrow", "--timing", "-c", ";\n".join(texts)],
                stdout=answer,
                stderr=subprocess.PIPE,
                text=True,
                timeout=self._options.timeout,
            )
        if done.returncode != 0:
            raise ValueError(done.stderr.strip())
        return [float(seconds) for seconds in re.findall(r"Elapsed (\S+) s", done.stderr)]


def _rows(table: pa.Table) -> list[list[object]]:
    """Sorted, as engines may break the ties of an ORDER BY differently."""
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return sorted((list(map(_plain, row)) for row in rows), key=_order)


def _plain(value: object) -> object:
    """Without the differences between the engines' types."""
    match value:
        case list() | tuple():
            return [_plain(one) for one in value]
        case dict():
            return _plain(list(value.values()))
        case datetime():
            return value.replace(tzinfo=None)
        case date():
            return datetime(value.year, value.month, value.day)
        case int() | Decimal():
            return float(value)
    return value


def _order(row: list[object]) -> tuple[list[str], list[float]]:
    """Numbers come last, since their final digits may differ."""
    numbers = [round(one, 4) for one in row if isinstance(one, float)]
    return ["" if isinstance(one, float) else str(one) for one in row], numbers


def _same(value: object, wanted: object) -> bool:
    if isinstance(value, list) and isinstance(wanted, list):
        return len(value) == len(wanted) and all(map(_same, value, wanted))
    if isinstance(value, float) and isinstance(wanted, float):
        return math.isclose(value, wanted, rel_tol=1e-9, abs_tol=answers.TOLERANCE)
    return bool(value == wanted)


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run-suites", description=__doc__)
    add = parser.add_argument
    add("suite", choices=SUITES)
    add("names", nargs="*", help="only the statements whose names start so")
    add("--binary", type=Path, required=True)
    add("--scale", type=float, default=1, help="the scale factor; for everyday, 1 is 4M events")
    add("--runs", type=int, default=3, help="in one process, and the fastest counts")
    add("--timeout", type=float, default=600, help="seconds for an engine's runs of a statement")
    options = parser.parse_args()
    suite, times, failures = SUITES[options.suite](options.scale), {}, 0
    print("| statement | Alluvium | DuckDB | ratio |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory(dir=data.CACHE, prefix="run-") as scratch:
        bench = Bench(options, suite, Path(scratch))
        for statement in suite.statements:
            if not statement.name.startswith(tuple(options.names or [""])):
                continue
            try:
                ours, theirs = times[statement.name] = bench.time(statement)
            except (ValueError, answers.WrongAnswerError, duckdb.Error) as error:
                failures += 1
                print(f"{statement.name} failed: {error}", file=sys.stderr)
            except subprocess.TimeoutExpired:
                failures += 1
                print(f"{statement.name} ran out of time", file=sys.stderr)
            else:
                cells = f"{ours:.4f} s | {theirs:.4f} s | {theirs / ours:.2f}"
                print(f"| `{statement.name}` | {cells} |", flush=True)
    ratios = [theirs / ours for ours, theirs in times.values()]
    ours, theirs = map(sum, zip(*times.values(), strict=True))
    print(f"| {len(times)} in total | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.2f} |")
    slow = sum(ratio < TARGET_FOR_EACH for ratio in ratios)
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}; {slow} below {TARGET_FOR_EACH}.")
    return 1 if failures else 0


sys.exit(main())
