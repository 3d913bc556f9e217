"""What a table's new layout is worth, from its log."""

from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

import duckdb
from deltalake import DeltaTable

from .answers import live_files
from .tasks import Cluster, Compact, Job, Recluster, ZOrder

QUANTILES = 1000
RANGE_QUANTILES = 10


def of_layout(job: Job) -> str:
    match job.task:
        case Compact():
            return _size(live_files(job.target).to_pylist())
        case ZOrder(table, keys) | Cluster(table, keys):
            files = live_files(job.target).to_pylist()
            return "; ".join([_size(files), *(_shares_read(files, table, key) for key in keys)])
        case Recluster():
            return _share_rewritten(job.target)
    return ""


def _size(files: list[dict[str, Any]]) -> str:
    return f"{len(files)} files of {sum(file['size_bytes'] for file in files) / 1e6:.0f} MB in all"


def _shares_read(files: list[dict[str, Any]], table: Path, key: str) -> str:
    """The mean share of bytes in the files that their minimum and maximum cannot rule out."""
    bounds = [(file[f"min.{key}"], file[f"max.{key}"], file["size_bytes"]) for file in files]
    total, values = sum(size for _, _, size in bounds), _quantiles(table, key)

    def share(width: int) -> float:
        return mean(
            sum(size for least, most, size in bounds if least <= high and low <= most) / total
            for low, high in zip(values, values[width:], strict=False)
        )

    return f"{key}: point {share(0):.1%}, range {share(RANGE_QUANTILES):.1%}"


@cache
def _quantiles(table: Path, key: str) -> list[Any]:
    """Evenly spaced by rank, so that a value is asked for as often as it occurs."""
    ranks = [(step + 0.5) / QUANTILES for step in range(QUANTILES)]
    with duckdb.connect() as database:
        rows = database.read_parquet(f"{table}/*.parquet")
        return list(rows.aggregate(f"quantile_disc({key}, {ranks})").fetchall()[0][0])


def _share_rewritten(table: Path) -> str:
    history = DeltaTable(table).history()
    appended = max(commit["version"] for commit in history if commit["operation"] == "WRITE")
    before, after = live_files(table, appended).to_pylist(), live_files(table).to_pylist()
    kept = {file["path"] for file in after}
    rewritten = sum(file["size_bytes"] for file in before if file["path"] not in kept)
    share = rewritten / sum(file["size_bytes"] for file in before)
    return f"{share:.1%} rewritten, of {_size(before)}"
