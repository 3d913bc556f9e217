"""What refreshes, idle polls, backlogs and streams cost."""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from . import data, s3, streaming
from .warehouse import POLL_SECONDS, Warehouse, elapsed, expect, peak_mib

GROUPS = """SELECT l_returnflag, l_linestatus, count(*) AS n, sum(l_quantity) AS quantity,
    sum(l_extendedprice * (1 - l_discount)) AS price, avg(l_discount) AS discount
    FROM lineitem GROUP BY l_returnflag, l_linestatus"""
JOIN = """SELECT l_orderkey, l_linenumber, l_quantity, l_extendedprice, l_shipdate, l_comment,
    o_custkey, o_orderdate, o_orderpriority FROM lineitem JOIN orders ON l_orderkey = o_orderkey"""
ORDER_KEYS_PER_SCALE = 6_000_000
STREAMS = 500


def refresh(
    warehouse: Warehouse, scale: float, query: str = GROUPS, size: int = 1
) -> Iterator[str]:
    """The change is 0.1% of the table of size 1, whatever the size."""
    width = int(ORDER_KEYS_PER_SCALE * scale // 1000)
    features = "delta.enableChangeDataFeed = true, delta.enableDeletionVectors = true"
    for name in ("lineitem", "orders"):
        table = data.tpch_table(scale * size, name)
        warehouse.sql(
            f"CREATE TABLE {name} SHALLOW CLONE delta.`{table}` TBLPROPERTIES ({features})"
        )
    warehouse.sql(f"CREATE MATERIALIZED VIEW v AS {query}")
    near = "{key} > {run} * {width} AND {key} <= ({run} + 1) * {width}"
    more = "UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE "
    changes = {
        "an append": ("l_orderkey", f"INSERT INTO lineitem SELECT * FROM lineitem WHERE {near}"),
        "an update": ("l_orderkey", more + near),
        "a scattered update": ("l_orderkey", more + "pmod(hash({key}), {size} * 1000) = {run}"),
    }
    if query == JOIN:
        changes["an update of orders"] = (
            "o_orderkey",
            f"UPDATE orders SET o_custkey = 0 WHERE {near}",
        )
    digest = "SELECT count(*) AS n, sum(hash(*)) AS digest FROM ({})"
    for number, (name, (key, change)) in enumerate(changes.items()):
        script = []
        for run in range(number * 3, number * 3 + 3):
            script += [
                change.format(key=key, run=run, width=width, size=size),
                "REFRESH MATERIALIZED VIEW v",
            ]
        script += [digest.format("SELECT * FROM v"), digest.format(query)]
        results = warehouse.sql(*script, *["REFRESH MATERIALIZED VIEW v FULL"] * 3)
        expect(results[6][0], results[7][0])
        expect({rows[0]["method"] for rows, _ in results[1:6:2]}, {"incremental"})
        part, full = (min(time for _, time in runs) for runs in (results[1:6:2], results[8:]))
        times = f"{part * 1000:.1f} ms, and in full {full * 1000:.0f} ms ({full / part:.1f} times)"
        view = "a join" if query == JOIN else "groups"
        yield f"{view} after {name} at scale {scale * size:g}: {times}"


def latency(warehouse: Warehouse, _: float) -> Iterator[str]:
    landing, next_file = warehouse.folder / "landing", warehouse.folder / "next.json"
    landing.mkdir()
    (landing / "first.json").write_text('{"id": 0}')
    warehouse.sql(
        f"CREATE STREAMING TABLE bronze AS SELECT * FROM STREAM read_files('{landing}')",
        "CREATE STREAMING TABLE silver AS SELECT id, id % 3 AS k FROM STREAM(bronze)",
        "CREATE MATERIALIZED VIEW gold AS SELECT k, count(*) AS n FROM silver GROUP BY k",
    )
    delays = []
    with warehouse.watching() as news:
        for id in range(1, 21):
            next_file.write_text(json.dumps({"id": id}))
            started = time.perf_counter()
            next_file.rename(landing / f"{id}.json")
            next(row for row in news if row["table"].endswith("gold"))
            delays.append((time.perf_counter() - started) * 1000)
    expect(warehouse.sql("SELECT sum(n) AS n FROM gold")[0][0], [{"n": 21}])
    yield f"three stages: median {median(delays):.0f} ms, at most {max(delays):.0f} ms"


@contextmanager
def streams_of_s3(local: Warehouse, count: int) -> Iterator[tuple[Warehouse, s3.Store]]:
    """Only the source is in the store, so the requests are those of following it."""
    with s3.serve(local.folder / "bucket") as store:
        warehouse = Warehouse(local.binary, local.folder, store.environment())
        create = "CREATE STREAMING TABLE s{} AS SELECT * FROM STREAM(source)"
        warehouse.sql(
            f"CREATE TABLE source LOCATION '{s3.URL}/source' AS SELECT * FROM range(10)",
            *map(create.format, range(count)),
        )
        yield warehouse, store


def _requests(store: s3.Store) -> str:
    kinds = Counter(f"{r.kind} {'log' if '_log' in r.key else 'data'}" for r in store.requests)
    return ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))


def idle(local: Warehouse, _: float) -> Iterator[str]:
    polls = 20
    with streams_of_s3(local, 1) as (warehouse, store), warehouse.watching():
        time.sleep(3 * POLL_SECONDS)
        store.requests.clear()
        time.sleep(polls * POLL_SECONDS)
        yield f"requests in the time of {polls} idle polls: {_requests(store)}"


def streams(local: Warehouse, scale: float) -> Iterator[str]:
    count = max(int(STREAMS * scale), 2)
    with streams_of_s3(local, count) as (warehouse, store):
        warehouse.sql("INSERT INTO source VALUES (10)")
        store.requests.clear()
        started = time.perf_counter()
        [rows], notes = warehouse.run("refresh")
        seconds = time.perf_counter() - started
        expect([row["num_affected_rows"] for row in rows], [1] * count)
        cost = f"{seconds:.1f} s, peak {peak_mib(notes)} MiB"
        yield f"a commit to {count} streams: {cost}, {_requests(store)}"


def backlog(warehouse: Warehouse, scale: float, size: int = 1) -> Iterator[str]:
    table = f"delta.`{data.tpch_table(scale * size, 'lineitem')}`"
    create = f"CREATE STREAMING TABLE copy AS SELECT * FROM STREAM({table})"
    _, notes = warehouse.run("--memory-limit", "512M", "--timing", "-c", create)
    copied, source = warehouse.sql(*(f"SELECT count(*) AS n FROM {t}" for t in ("copy", table)))
    expect(copied[0], source[0])
    cost = f"{elapsed(notes)[-1]:.1f} s, peak {peak_mib(notes)} MiB"
    yield f"a backlog of {source[0][0]['n']:,} rows under 512M: {cost}"


MEASURES: dict[str, Callable[[Warehouse, float], Iterator[str]]] = {
    "refresh": refresh,
    "refresh-tenfold": lambda warehouse, scale: refresh(warehouse, scale, size=10),
    "join": lambda warehouse, scale: refresh(warehouse, scale, JOIN),
    "latency": latency,
    "idle": idle,
    "streams": streams,
    "backlog": backlog,
    "backlog-tenfold": lambda warehouse, scale: backlog(warehouse, scale, 10),
    "kafka": streaming.kafka_json,
    "arrival": streaming.arrival,
    "windows": streaming.windows,
    "changes": streaming.changes,
    "batches": streaming.batches,
    "state": streaming.state,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run-pipelines", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {' '.join(MEASURES)}")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    parser.add_argument("--no-peers", action="store_true", help="leave Spark out")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASURES.keys():
        parser.error(f"no such measure: {' '.join(unknown)}")
    data.CACHE.mkdir(parents=True, exist_ok=True)
    for name in options.names or MEASURES:
        with tempfile.TemporaryDirectory(dir=data.CACHE, prefix="run-") as scratch:
            warehouse = Warehouse(
                options.binary.resolve(), Path(scratch), has_peers=not options.no_peers
            )
            for line in MEASURES[name](warehouse, options.scale):
                print(line, flush=True)


if __name__ == "__main__":
    main()
