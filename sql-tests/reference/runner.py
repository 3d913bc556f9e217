"""Runs files on Spark and compares or rewrites their expectations."""

import argparse
import difflib
import logging
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from . import render, slt
from .spark import DELETION_VECTORS, empty_session

SQL_TESTS = Path(__file__).parent.parent
SCRATCH = "${SCRATCH}"
REQUIRED_AGREEMENTS = 500
# These must pass in both modes, so Spark runs them in the one that it is faster in.
BOTH_MODES = {"dml", "faults"}


@dataclass
class Tally:
    """Counts of records. `agreed` leaves out `statement ok`, which compares nothing."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    agreed: int = 0


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sql-tests/reference/run", description="Run .slt files on Spark with Delta Lake."
    )
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; default: all")
    parser.add_argument("--rewrite", action="store_true", help="write Spark's results into them")
    return parser


def run(spark: SparkSession, paths: list[Path], rewrite: bool) -> bool:
    """Runs the files under `paths`, or all of them, and says whether all went well."""
    # PySpark logs every error that has a query context, expected or not.
    logging.disable(logging.ERROR)
    tally = Tally()
    for path in paths or [SQL_TESTS]:
        for file in sorted(path.rglob("*.slt")) if path.is_dir() else [path]:
            started = time.monotonic()
            try:
                run_file(spark, file, rewrite, tally)
            except (slt.FormatError, OSError) as error:
                print(f"{file}: {error}")
                tally.failed += 1
            print(f"{file}: {time.monotonic() - started:.1f} s", flush=True)
    print(f"Spark agrees with {tally.agreed} results and errors that Alluvium is tested for")
    print(f"{tally.passed} passed, {tally.failed} failed, {tally.skipped} skipped")
    if not paths and tally.agreed < REQUIRED_AGREEMENTS:
        print(f"A full run must have at least {REQUIRED_AGREEMENTS}")
        return False
    return tally.failed == 0


def run_file(spark: SparkSession, file: Path, rewrite: bool, tally: Tally) -> None:
    text = file.read_text(encoding="utf-8")
    lines = text.split("\n")
    if slt.SKIP_FILE.search(text):
        tally.skipped += sum(line.startswith(("statement ", "query ")) for line in lines)
        return
    corrected = []
    with empty_session(spark) as session, tempfile.TemporaryDirectory() as scratch:
        session.conf.set(DELETION_VECTORS, file.resolve().parent.name not in BOTH_MODES)
        for record in slt.parse(lines):
            if record.condition == "skipif spark":
                tally.skipped += 1
                continue
            outcome = execute(session, record, scratch)
            actual = record.expecting(outcome)
            if actual == record:
                tally.passed += 1
                tally.agreed += outcome is not None and record.condition is None
                continue
            corrected.append(actual)
            tally.failed += not rewrite
            # A first result is no news, but a changed one deserves a look even when rewriting.
            if not rewrite or record.results or not actual.expects_rows or record.expects_error:
                report(file, record, actual, outcome)
    if rewrite and corrected:
        if file.read_text(encoding="utf-8") != text:
            raise slt.FormatError("edited during the run, so not rewritten")
        file.write_text("\n".join(slt.rewritten(lines, corrected)), encoding="utf-8")


def execute(spark: SparkSession, record: slt.Record, scratch: str) -> slt.Rows | slt.Failure | None:
    try:
        frame = spark.sql(record.sql.replace(SCRATCH, scratch))
        if not frame.columns:
            return None
        result = render.collect(frame)
    except (PySparkException, Py4JJavaError) as error:
        return slt.Failure(message(error).replace(scratch, SCRATCH))
    if record.header[0] == "statement":
        return None
    rows = [row.replace(scratch, SCRATCH) for row in result.rows]
    return slt.Rows(result.letters, result.schema, rows)


def message(error: Exception) -> str:
    """The messages of an error and of its causes, without stack traces."""
    java = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
    messages = []
    while java is not None:
        messages.append(java.getMessage() or java.toString())
        java = java.getCause()
    return "\n".join(messages) or str(error)


def report(
    file: Path, record: slt.Record, actual: slt.Record, outcome: slt.Rows | slt.Failure | None
) -> None:
    print(f"\n{file}:{record.start + 1}: (- the file, + Spark)")
    difference = difflib.unified_diff(record.lines(), actual.lines(), n=100, lineterm="")
    print("\n".join(list(difference)[3:]))
    if isinstance(outcome, slt.Failure):
        print(outcome.message.strip()[:600])
