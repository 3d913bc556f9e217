"""Suites of statements, which Alluvium and DuckDB both run on the same Parquet files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Statement:
    """Each engine's text. `{out}` stands for a path to write to."""

    name: str
    ours: str
    duckdb: str
    checks: tuple[str, str] | None = None
    """For a statement that writes: each engine's query of what was written."""


@dataclass(frozen=True)
class Suite:
    tables: list[Path]
    statements: list[Statement]
