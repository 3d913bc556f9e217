"""Kafka, state and change data capture, beside Spark's Structured Streaming."""

import json
import os
import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import duckdb
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from deltalake import convert_to_deltalake

import kafka
import servers

from . import data
from .stream_queries import COLUMNS, DECODED, WINDOWS
from .warehouse import Warehouse, elapsed, expect, peak_mib, run_measured

EVENTS = 10_000_000
BATCHES = 10
FILES_PER_BATCH = 2
PARTITIONS = 4
REHEARSAL_SCALE = 0.02
CONNECTOR = "org.apache.spark:spark-sql-kafka-0-10_2.13:4.2.0"
DIGEST = "SELECT count(*) AS n, sum(hash(*)) AS digest FROM {}"


def events(scale: float) -> Path:
    """A Delta table of 100 events a second, up to 30 seconds out of order. A key has about five."""
    count, files = int(EVENTS * scale), BATCHES * FILES_PER_BATCH

    def fill(folder: Path) -> None:
        for file in range(files):
            rows = f"""SELECT n AS seq, (hash(n) % {count // 5})::BIGINT AS id,
                (hash(n, 1) % 1000)::INT AS shop,
                ['new', 'paid', 'packed', 'sent'][(hash(n, 2) % 4)::INT + 1] AS status,
                (hash(n, 3) % 100000 / 100)::DECIMAL(10, 2) AS amount,
                to_timestamp(1735689600 + n // 100 - (hash(n, 4) % 30)::INT) AS time,
                hash(n, 5) % 20 = 0 AS is_deleted
                FROM range({count * file // files}, {count * (file + 1) // files}) t(n)"""
            duckdb.sql(rows).write_parquet(str(path := folder / f"{file:02}.parquet"))
            # A stream takes the files that it finds at its start by their age.
            os.utime(path, (file + 1, file + 1))
        convert_to_deltalake(folder)

    return data.cached(data.CACHE / f"events-{count}", fill)


@contextmanager
def topics(*names: str) -> Iterator[tuple[str, Producer]]:
    with kafka.broker(servers.CACHE, servers.free_ports(3)) as broker:
        settings: dict[str, str | int | float | bool] = {
            "bootstrap.servers": broker.address,
            "log_level": 0,
        }
        admin = AdminClient(settings)
        for created in admin.create_topics([NewTopic(name, PARTITIONS) for name in names]).values():
            created.result()
        yield broker.address, Producer(settings)


def _publish(table: Path, topic: str, producer: Producer) -> None:
    time_as_text = "strftime(time, '%Y-%m-%dT%H:%M:%SZ') AS time"
    records = (
        f"SELECT to_json(e) FROM (SELECT * REPLACE ({time_as_text}) FROM '{table}/*.parquet') e"
    )
    cursor = duckdb.connect().execute("SET TimeZone = 'UTC'").execute(records)
    while some := cursor.fetchmany(50_000):
        for number, (record,) in enumerate(some):
            producer.produce(topic, record, partition=number % PARTITIONS)
        expect(producer.flush(60), 0)


def _read_kafka(address: str, *options: str) -> str:
    stated = [f"bootstrapServers => '{address}'", "subscribe => 'events'", *options]
    return f"STREAM read_kafka({', '.join(stated)})"


def _race(warehouse: Warehouse, name: str, rows: int, ours: list[str], spark: list[str]) -> str:
    """Both engines fill a table, and the two must be equal."""
    _, notes = warehouse.run("--timing", *(word for sql in ours for word in ("-c", sql)))
    seconds, peak = sum(elapsed(notes)), peak_mib(notes)
    line = f"{name}, {rows:,} rows: {rows / seconds:,.0f} a second, peak {peak} MiB"
    [(digest, _)] = warehouse.sql(DIGEST.format("t"))
    expect(digest[0]["n"] > 0, True)
    if not warehouse.has_peers:
        return line
    connector = {"SPARK_DIST_CLASSPATH": f"{kafka.jars(servers.CACHE, CONNECTOR)}/*"}
    target = warehouse.folder / "spark"
    command = [sys.executable, "-m", "benches.peers.spark_streams", name, str(target), *spark]
    _, notes = run_measured(command, os.environ | connector)
    [theirs], their_peak = elapsed(notes), peak_mib(notes)
    expect(digest, warehouse.sql(DIGEST.format(f"delta.`{target}`"))[0][0])
    ratios = f"{theirs / seconds:.1f} times as fast, in {peak / their_peak:.2f} of the memory"
    return f"{line}; Spark {rows / theirs:,.0f}, peak {their_peak} MiB; {ratios}"


def kafka_json(warehouse: Warehouse, scale: float) -> Iterator[str]:
    count = int(EVENTS * scale)
    with topics("rehearsal", "events") as (address, producer):
        _publish(events(scale * REHEARSAL_SCALE), "rehearsal", producer)
        _publish(events(scale), "events", producer)
        limit = count // BATCHES
        stream = _read_kafka(
            address, "startingOffsets => 'earliest'", f"maxOffsetsPerTrigger => {limit}"
        )
        create = f"CREATE STREAMING TABLE t AS {DECODED.format(source=stream, columns=COLUMNS)}"
        sources = [f"{address}/rehearsal", f"{address}/events"]
        yield _race(warehouse, "kafka", count, [create], [str(limit), *sources])
    expect(
        *(
            rows
            for rows, _ in warehouse.sql(
                DIGEST.format("t"), DIGEST.format(f"delta.`{events(scale)}`")
            )
        )
    )


def _race_on_events(warehouse: Warehouse, scale: float, name: str, *statements: str) -> str:
    stream = f"STREAM(delta.`{events(scale)}`) WITH (maxFilesPerTrigger = {FILES_PER_BATCH})"
    ours = [statement.format(stream=stream) for statement in statements]
    spark = [str(FILES_PER_BATCH), str(events(scale * REHEARSAL_SCALE)), str(events(scale))]
    return _race(warehouse, name, int(EVENTS * scale), ours, spark)


def windows(warehouse: Warehouse, scale: float) -> Iterator[str]:
    query = WINDOWS.format(source="{stream} WATERMARK time DELAY OF INTERVAL 1 MINUTE")
    yield _race_on_events(warehouse, scale, "windows", f"CREATE STREAMING TABLE t AS {query}")


def changes(warehouse: Warehouse, scale: float) -> Iterator[str]:
    flow = """APPLY CHANGES INTO t FROM {stream} KEYS (id)
        APPLY AS DELETE WHEN is_deleted SEQUENCE BY seq COLUMNS * EXCEPT (is_deleted)"""
    yield _race_on_events(warehouse, scale, "changes", "CREATE STREAMING TABLE t", flow)


def arrival(warehouse: Warehouse, scale: float) -> Iterator[str]:
    """Each record comes at a random moment between two polls."""
    count, delays = max(int(100 * scale), 5), []
    with topics("events") as (address, producer):
        query = DECODED.format(source=_read_kafka(address), columns=COLUMNS)
        warehouse.sql(f"CREATE STREAMING TABLE t AS {query}")
        with warehouse.watching() as news:
            for seq in range(count):
                time.sleep(random.uniform(0, 0.3))
                producer.produce("events", json.dumps({"seq": seq}), partition=seq % PARTITIONS)
                expect(producer.flush(60), 0)
                started = time.perf_counter()
                expect(next(news)["num_affected_rows"], 1)
                delays.append((time.perf_counter() - started) * 1000)
    yield f"record to commit: median {median(delays):.0f} ms, at most {max(delays):.0f} ms"


def _batch_ms(warehouse: Warehouse, queries: list[str]) -> float:
    """The median cost of a refresh of `t`, after each of `queries` has added to `source`."""
    script = [
        sql
        for query in queries
        for sql in (f"INSERT INTO source {query}", "REFRESH STREAMING TABLE t")
    ]
    refreshes = warehouse.sql(*script)[1::2]
    expect({rows[0]["method"] for rows, _ in refreshes}, {"incremental"})
    return median(seconds for _, seconds in refreshes) * 1000


def batches(warehouse: Warehouse, scale: float) -> Iterator[str]:
    """Each batch has 100 rows, and closes one window of ten groups."""
    query = WINDOWS.format(source="STREAM(source) WATERMARK time DELAY OF INTERVAL 1 MINUTE")
    warehouse.sql(
        "CREATE TABLE source (shop INT, amount INT, time TIMESTAMP)",
        f"CREATE STREAMING TABLE t AS {query}",
    )
    rows, rounds = (
        "SELECT id % 10, 1, timestamp_seconds({} * 60) FROM range(100)",
        max(int(100 * scale), 2),
    )
    costs = [
        _batch_ms(warehouse, [rows.format(100 * turn + n) for n in range(100)])
        for turn in range(rounds)
    ]
    expect(warehouse.sql("SELECT count(*) AS n FROM t")[0][0], [{"n": (100 * rounds - 2) * 10}])
    yield f"a batch: {costs[1]:.1f} ms after 100, and {costs[-1]:.1f} ms near {100 * rounds:,}"


def state(local: Warehouse, scale: float) -> Iterator[str]:
    """Half of a batch's keys are new, and half are scattered among the known ones."""
    queries = {
        "duplicates": "SELECT DISTINCT id FROM STREAM(source)",
        "running totals": "SELECT id, count(*) AS n FROM STREAM(source) GROUP BY id",
    }
    for name, query in queries.items():
        costs: dict[int, list[float]] = {1_000: [], 100_000: []}
        for keys in (int(1_000_000 * scale), int(10_000_000 * scale)):
            warehouse = Warehouse(local.binary, local.folder / f"{name}-{keys}")
            warehouse.sql(
                f"CREATE TABLE source AS SELECT xxhash64(id) AS id FROM range({keys})",
                f"CREATE STREAMING TABLE t AS {query}",
            )
            end = keys
            for size, found in costs.items():
                half = int(size * scale) // 2
                rows = """SELECT explode(array(xxhash64(id), xxhash64(pmod(xxhash64(id), {}))))
                    FROM range({}, {})"""
                found.append(
                    _batch_ms(
                        warehouse,
                        [rows.format(keys, end + n * half, end + (n + 1) * half) for n in range(9)],
                    )
                )
                end += 9 * half
            expect(warehouse.sql("SELECT count(*) AS n FROM t")[0][0], [{"n": end}])
        for size, (small, large) in costs.items():
            times = f"{small:.0f} ms, with tenfold state {large:.0f} ms ({large / small:.1f} times)"
            yield f"{name}, a batch of {int(size * scale):,} rows: {times}"
