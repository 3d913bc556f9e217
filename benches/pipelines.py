"""What refreshes, idle polls and backlogs cost. No peer without a JVM has them."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from . import data, s3

GROUPS = """SELECT l_returnflag, l_linestatus, count(*) AS n, sum(l_quantity) AS quantity,
    sum(l_extendedprice * (1 - l_discount)) AS price, avg(l_discount) AS discount
    FROM lineitem GROUP BY l_returnflag, l_linestatus"""
ORDER_KEYS_PER_SCALE = 6_000_000
STREAMS = 500
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Warehouse:
    binary: Path
    folder: Path
    environment: dict[str, str] | None = None

    def command(self, *arguments: str) -> list[str]:
        options = ["--warehouse", str(self.folder / "warehouse"), "--format", "json"]
        return [str(self.binary), *options, *arguments]

    def run(self, *arguments: str) -> tuple[list[Any], list[str]]:
        """Each result's rows, and the lines of standard error, of which the last has the peak."""
        peak = [sys.executable, str(Path(__file__).with_name("peak.py"))]
        command = [*peak, *self.command(*arguments)]
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.splitlines()

    def sql(self, *statements: str) -> list[tuple[Any, float]]:
        """The rows and the seconds of each statement, in one session."""
        results, notes = self.run("--timing", *(w for sql in statements for w in ("-c", sql)))
        times = [float(line.split()[1]) for line in notes if line.startswith("Elapsed ")]
        return list(zip(results, times, strict=True))

    @contextmanager
    def watching(self) -> Iterator[Iterator[Any]]:
        """The rows that a watch shows after its first round."""
        command = self.command("refresh", "--watch", f"{POLL_SECONDS * 1000:.0f}ms")
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE) as watch:
            assert watch.stdout
            try:
                watch.stdout.readline()
                yield (row for line in watch.stdout for row in json.loads(line))
            finally:
                watch.kill()


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"expected {wanted}, and found {found}")


def refresh(warehouse: Warehouse, scale: float, size: int = 1) -> Iterator[str]:
    """The change is 0.1% of the table of size 1, whatever the size."""
    table, width = data.tpch_table(scale * size, "lineitem"), ORDER_KEYS_PER_SCALE * scale // 1000
    features = "delta.enableChangeDataFeed = true, delta.enableDeletionVectors = true"
    warehouse.sql(
        f"CREATE TABLE lineitem SHALLOW CLONE delta.`{table}` TBLPROPERTIES ({features})",
        f"CREATE MATERIALIZED VIEW v AS {GROUPS}",
    )
    changes = {
        "append": "INSERT INTO lineitem SELECT * FROM lineitem WHERE {}",
        "update": "UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE {}",
    }
    ordered = "SELECT * FROM ({}) ORDER BY 1, 2"
    for number, (name, change) in enumerate(changes.items()):
        script = []
        for run in range(number * 3, number * 3 + 3):
            keys = f"l_orderkey > {run * width:.0f} AND l_orderkey <= {(run + 1) * width:.0f}"
            script += [change.format(keys), "REFRESH MATERIALIZED VIEW v"]
        script += [ordered.format("SELECT * FROM v"), ordered.format(GROUPS)]
        results = warehouse.sql(*script, *["REFRESH MATERIALIZED VIEW v FULL"] * 3)
        expect(results[6][0], results[7][0])
        expect({rows[0]["method"] for rows, _ in results[1:6:2]}, {"incremental"})
        part, full = (min(time for _, time in runs) for runs in (results[1:6:2], results[8:]))
        times = f"{part * 1000:.1f} ms, and in full {full * 1000:.0f} ms ({full / part:.1f} times)"
        yield f"refresh after an {name} at scale {scale * size:g}: {times}"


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
    kinds = Counter(f"{kind} {'log' if '_log' in key else 'data'}" for kind, key in store.requests)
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
        yield f"a commit to {count} streams: {seconds:.1f} s, {_peak(notes)}, {_requests(store)}"


def backlog(warehouse: Warehouse, scale: float, size: int = 1) -> Iterator[str]:
    table = f"delta.`{data.tpch_table(scale * size, 'lineitem')}`"
    create = f"CREATE STREAMING TABLE copy AS SELECT * FROM STREAM({table})"
    _, notes = warehouse.run("--memory-limit", "512M", "--timing", "-c", create)
    copied, source = warehouse.sql(*(f"SELECT count(*) AS n FROM {t}" for t in ("copy", table)))
    expect(copied[0], source[0])
    seconds = float(notes[-2].split()[1])
    yield f"a backlog of {source[0][0]['n']:,} rows under 512M: {seconds:.1f} s, {_peak(notes)}"


def _peak(notes: list[str]) -> str:
    return f"peak {int(notes[-1].split()[1]) >> 20} MiB"


MEASURES: dict[str, Callable[[Warehouse, float], Iterator[str]]] = {
    "refresh": refresh,
    "refresh-tenfold": lambda warehouse, scale: refresh(warehouse, scale, 10),
    "latency": latency,
    "idle": idle,
    "streams": streams,
    "backlog": backlog,
    "backlog-tenfold": lambda warehouse, scale: backlog(warehouse, scale, 10),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run-pipelines", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {' '.join(MEASURES)}")
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASURES.keys():
        parser.error(f"no such measure: {' '.join(unknown)}")
    data.CACHE.mkdir(parents=True, exist_ok=True)
    for name in options.names or MEASURES:
        with tempfile.TemporaryDirectory(dir=data.CACHE, prefix="run-") as scratch:
            warehouse = Warehouse(options.binary.resolve(), Path(scratch))
            for line in MEASURES[name](warehouse, options.scale):
                print(line, flush=True)


if __name__ == "__main__":
    main()
