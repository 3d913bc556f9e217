"""The list of workloads. A workload's data is generated only when it is chosen."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import duckdb
import duckdb_extension_tpch

from . import data, logs
from .tasks import Delete, Load, Merge, Query, Task, Update

ONE_PERCENT = "l_partkey % 100 = 7"
ONE_MORE = ("l_quantity", "l_quantity + 1")
TPCH_TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]


@dataclass(frozen=True)
class Workload:
    name: str
    task: Callable[[], Task]
    peers: tuple[str, ...] = ("deltalake",)
    deletion_vectors: bool = False
    memory_limit: str | None = None
    by_default: bool = True


def workloads(scale: float) -> list[Workload]:
    lineitem = partial(data.tpch_table, scale, "lineitem")
    tenfold = partial(data.tpch_table, scale * 10, "lineitem")
    changes: dict[str, Callable[[], Task]] = {
        "delete": lambda: Delete(lineitem(), ONE_PERCENT),
        "update": lambda: Update(lineitem(), *ONE_MORE, ONE_PERCENT),
        "merge-large": lambda: Merge(lineitem(), data.scattered_source(lineitem(), one_in=100)),
        "merge-small": lambda: Merge(lineitem(), data.neighbouring_source(lineitem())),
    }
    large_changes: dict[str, Callable[[], Task]] = {
        "merge": lambda: Merge(tenfold(), data.scattered_source(tenfold(), one_in=20)),
        "update": lambda: Update(tenfold(), *ONE_MORE, "true"),
    }
    modes = {"vectors": True, "copy-on-write": False}
    one_order = "SELECT * FROM lineitem WHERE l_orderkey = 30017"
    return [
        Workload("lineitem/load", lambda: Load(data.plain_files(lineitem()))),
        Workload("lineitem/q1", partial(tpch_query, scale, 1)),
        Workload("lineitem/q6", partial(tpch_query, scale, 6)),
        Workload("lineitem/one-order", lambda: Query(one_order, (lineitem(),))),
        *(
            Workload(f"{mode}/{name}", task, deletion_vectors=vectors)
            for mode, vectors in modes.items()
            for name, task in changes.items()
        ),
        Workload("log/100k-files", partial(logs.checkpointed, 100_000)),
        Workload("log/1m-files", partial(logs.checkpointed, 1_000_000)),
        Workload("log/2000-commits", partial(logs.uncheckpointed, 2000)),
        *(
            Workload(f"tpch/q{number:02}", partial(tpch_query, scale, number), ("datafusion",))
            for number in range(1, 23)
        ),
        *(
            Workload(f"memory/{mode}-{name}", task, (), vectors, "1G", by_default=False)
            for mode, vectors in modes.items()
            for name, task in large_changes.items()
        ),
    ]


def tpch_query(scale: float, number: int) -> Query:
    sql = _tpch_texts()[number].strip().removesuffix(";")
    names = (name for name in TPCH_TABLES if re.search(rf"\b{name}\b", sql))
    return Query(sql, tuple(data.tpch_table(scale, name) for name in names))


@cache
def _tpch_texts() -> dict[int, str]:
    extension = next(Path(duckdb_extension_tpch.__file__).parent.rglob("*.duckdb_extension"))
    with duckdb.connect() as database:
        database.load_extension(str(extension))
        return dict(database.sql("FROM tpch_queries()").fetchall())
