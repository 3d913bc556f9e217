"""The list of workloads. A workload's data is generated only when it is chosen."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import duckdb
import duckdb_extension_tpch

from . import data, logs, remote_tasks, spilling, staging
from .tasks import (
    Append,
    Cluster,
    Compact,
    Convert,
    Delete,
    Load,
    LoadCsv,
    Merge,
    Query,
    QueryAfter,
    Recluster,
    Restore,
    ShallowClone,
    Task,
    Update,
    ZOrder,
)

ONE_PERCENT = "l_partkey % 100 = 7"
ONE_MORE = ("l_quantity", "l_quantity + 1")
ONE_ORDER = "SELECT * FROM lineitem WHERE l_orderkey = 30017"
FEW_PARTS = "SELECT * FROM lineitem WHERE l_partkey BETWEEN 1000 AND 1009"
LINEITEM_KEYS = ("l_partkey", "l_shipdate")
# The scale factor at which lineitem is just over 1 GB of CSV.
CSV_SCALE = 1.4
TPCH_TABLES = ["customer", "lineitem", "nation", "orders", "part", "partsupp", "region", "supplier"]
WRITERS = ("deltalake", "pysail", "pyspark")
READERS = ("deltalake", "duckdb", "polars", "pysail", "pyspark")
# Polars' SQL lacks what several of the queries need.
TPCH_PEERS = ("datafusion", "deltalake", "duckdb", "pysail", "pyspark")


@dataclass(frozen=True)
class Workload:
    name: str
    task: Callable[[], Task]
    peers: tuple[str, ...] = ("deltalake",)
    deletion_vectors: bool = False
    memory_limit: str | None = None
    by_default: bool = True
    is_slow: bool = False
    """Runs only once."""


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
    large = partial(Workload, peers=(), memory_limit="1G", by_default=False, is_slow=True)
    query = partial(Workload, peers=READERS)
    modes = {"vectors": True, "copy-on-write": False}
    return [
        Workload("lineitem/load", lambda: Load(data.plain_files(lineitem())), (*WRITERS, "polars")),
        query("lineitem/q1", partial(tpch_query, scale, 1)),
        query("lineitem/q6", partial(tpch_query, scale, 6)),
        query("lineitem/q6-vectors", partial(after_deletes, scale, 6)),
        query("lineitem/one-order", lambda: Query(ONE_ORDER, (lineitem(),))),
        *(
            Workload(f"{mode}/{name}", task, WRITERS, deletion_vectors=vectors)
            for mode, vectors in modes.items()
            for name, task in changes.items()
        ),
        query("log/100k-files", partial(logs.checkpointed, 100_000)),
        query("log/1m-files", partial(logs.checkpointed, 1_000_000)),
        query("log/2000-commits", partial(logs.uncheckpointed, 2000)),
        *(
            Workload(f"tpch/q{number:02}", partial(tpch_query, scale, number), TPCH_PEERS)
            for number in range(1, 23)
        ),
        Workload("csv/load", partial(csv_load, scale), ("duckdb",)),
        *transactions(scale),
        *requests(scale),
        *maintenance(scale),
        *layouts(scale),
        *(
            large(f"memory/{mode}-{name}", task, deletion_vectors=vectors)
            for mode, vectors in modes.items()
            for name, task in large_changes.items()
        ),
        large("memory/cluster", lambda: Cluster(tenfold(), LINEITEM_KEYS)),
        *(
            large(f"memory/{name}", partial(on_tpch_tables, scale * 10, sql), peers=("duckdb",))
            for name, sql in spilling.QUERIES.items()
        ),
        *(
            large(f"memory/tpch/q{n:02}", partial(tpch_query, scale * 10, n), peers=("duckdb",))
            for n in range(1, 23)
        ),
    ]


def requests(scale: float) -> list[Workload]:
    return [
        Workload(
            f"requests/{statement}/{state}{suffix}",
            partial(remote_tasks.task, scale, statement, state == "warm", by_name=bool(suffix)),
            # The peer would rewrite files by multipart uploads, which the imitation lacks.
            () if statement == "scattered" else peers,
            deletion_vectors=True,
        )
        for statement in remote_tasks.STATEMENTS
        for state in ("cold", "warm")
        for suffix, peers in {"": ("deltalake",), "-by-name": ()}.items()
    ]


def transactions(scale: float) -> list[Workload]:
    def appends(commits: int, writers: int = 1) -> Task:
        return Append(writers * math.ceil(commits * scale / writers), writers)

    alone = partial(Workload, peers=(), deletion_vectors=True)
    return [
        Workload("commits/500", partial(appends, 500), WRITERS),
        alone("commits/10000", partial(appends, 10_000), is_slow=True),
        *(alone(f"appenders/{n:02}", partial(appends, 640, n), is_slow=True) for n in (1, 8, 64)),
    ]


def maintenance(scale: float) -> list[Workload]:
    def convert() -> Task:
        table = data.small_files(data.tpch_table(scale, "lineitem"), math.ceil(10_000 * scale))
        return Convert(data.plain_files(table))

    million = math.ceil(1_000_000 * scale)
    large: dict[str, Callable[[], Task]] = {
        "shallow-clone": lambda: ShallowClone(logs.present(million)),
        "restore-few": lambda: Restore(logs.after_delete(million, one_in=100)),
        "restore-all": lambda: Restore(logs.after_delete(million, one_in=1)),
    }
    vacuum = partial(logs.littered, math.ceil(100_000 * scale))
    return [
        Workload("maintenance/vacuum", vacuum, is_slow=True),
        Workload("maintenance/convert", convert),
        *(Workload(f"maintenance/{name}", task, (), is_slow=True) for name, task in large.items()),
    ]


def layouts(scale: float) -> list[Workload]:
    lineitem = partial(data.tpch_table, scale, "lineitem")

    def compact() -> Task:
        return Compact(data.small_files(lineitem(), max(math.ceil(1000 * scale), 10)))

    def z_order() -> ZOrder:
        return ZOrder(lineitem(), LINEITEM_KEYS, data.LINEITEM_FILES)

    def recluster(files: int | None) -> Task:
        return Recluster(Cluster(lineitem(), LINEITEM_KEYS, files), data.new_orders(lineitem()))

    def arrange(method: str, distribution: str) -> Task:
        kind = ZOrder if method == "zorder" else Cluster
        return kind(data.points(scale, distribution), ("x", "y"), files=64)

    both = ("deltalake", "pyspark")
    methods = {"zorder": both, "cluster": ("pyspark",)}
    return [
        Workload("layout/compact", compact, both),
        Workload("layout/zorder", z_order, both),
        Workload("layout/query-before", lambda: Query(FEW_PARTS, (lineitem(),)), ()),
        Workload("layout/query-after", lambda: QueryAfter(z_order(), FEW_PARTS), ()),
        Workload("layout/recluster-16", partial(recluster, 16), (), is_slow=True),
        Workload("layout/recluster-default", partial(recluster, None), (), is_slow=True),
        *(
            Workload(f"skipping/{name}-{keys}", partial(arrange, name, keys), peers, is_slow=True)
            for keys in data.KEYS
            for name, peers in methods.items()
        ),
    ]


def csv_load(scale: float) -> LoadCsv:
    rows = data.tpch_table(scale * CSV_SCALE, "lineitem")
    return LoadCsv(data.csv_file(rows), rows)


def tpch_query(scale: float, number: int) -> Query:
    return on_tpch_tables(scale, _tpch_texts()[number].strip().removesuffix(";"))


def on_tpch_tables(scale: float, sql: str) -> Query:
    names = (name for name in TPCH_TABLES if re.search(rf"\b{name}\b", sql))
    return Query(sql, tuple(data.tpch_table(scale, name) for name in names))


def after_deletes(scale: float, number: int) -> Query:
    table = staging.with_deleted(data.tpch_table(scale, "lineitem"), ONE_PERCENT)
    return Query(tpch_query(scale, number).sql, (table,), ONE_PERCENT)


@cache
def _tpch_texts() -> dict[int, str]:
    extension = next(Path(duckdb_extension_tpch.__file__).parent.rglob("*.duckdb_extension"))
    with duckdb.connect() as database:
        database.load_extension(str(extension))
        return dict(database.sql("FROM tpch_queries()").fetchall())
