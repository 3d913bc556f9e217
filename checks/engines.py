"""The engines under comparison, each giving its results as Arrow tables."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder
from pyspark.sql import SparkSession

TIMEOUT_SECONDS = 300


class Engine(Protocol):
    def run(self, *statements: str) -> None: ...

    def query(self, sql: str) -> pa.Table: ...


@dataclass
class Alluvium:
    """The command line, in a new process for each call."""

    binary: Path
    warehouse: Path | str
    environment: dict[str, str] | None = None
    options: tuple[str, ...] = ()

    def command(self, *statements: str) -> list[str]:
        scripts = [word for statement in statements for word in ("-c", statement)]
        options = ["--warehouse", str(self.warehouse), "--format", "arrow", *self.options]
        return [str(self.binary), *options, *scripts]

    def run(self, *statements: str) -> None:
        self._succeed(*statements)

    def query(self, sql: str) -> pa.Table:
        return pa.ipc.open_stream(self._succeed(sql)).read_all()

    def error(self, *statements: str) -> str:
        """The message of a script that must fail."""
        process = self._finish(*statements)
        message = process.stderr.decode()
        assert process.returncode == 1 and message.startswith("Error: "), (
            process.returncode,
            message,
        )
        return message

    def _finish(self, *statements: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            self.command(*statements),
            env=self.environment,
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )

    def _succeed(self, *statements: str) -> bytes:
        process = self._finish(*statements)
        assert process.returncode == 0, process.stderr.decode()
        return process.stdout


@dataclass
class Spark:
    session: SparkSession

    def run(self, *statements: str) -> None:
        for statement in statements:
            self.session.sql(statement)

    def query(self, sql: str) -> pa.Table:
        return self.session.sql(sql).toArrow()


@dataclass
class Table:
    """A Delta table's folder. Formats as its name in SQL."""

    path: Path

    def __str__(self) -> str:
        return f"delta.`{self.path}`"

    @property
    def log(self) -> Path:
        return self.path / "_delta_log"

    def version(self) -> int:
        return max(int(commit.stem) for commit in self.log.glob("[0-9]" * 20 + ".json"))

    def actions(self, kind: str, version: int | None = None) -> list[dict[str, Any]]:
        """The actions of one kind in a commit, by default the last."""
        commit = self.log / f"{self.version() if version is None else version:020}.json"
        actions = map(json.loads, commit.read_text().splitlines())
        return [action[kind] for action in actions if kind in action]

    def age_log(self, days: int) -> None:
        for file in self.log.rglob("*"):
            then = file.stat().st_mtime - days * 86_400
            os.utime(file, (then, then))

    def deltalake_query(self, sql: str = "SELECT * FROM t", version: int | None = None) -> pa.Table:
        """Asks deltalake, which knows the table as `t` and applies deletion vectors this way."""
        builder = QueryBuilder().register("t", DeltaTable(self.path, version=version))
        return pa.table(builder.execute(sql).read_all())


def rows(table: pa.Table) -> list[tuple[Any, ...]]:
    """The rows in a fixed order, whichever engine gave them."""
    return ordered(list(zip(*(column.to_pylist() for column in table.columns), strict=True)))


def ordered(unordered: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return sorted(unordered, key=lambda row: [(value is None, str(value)) for value in row])
