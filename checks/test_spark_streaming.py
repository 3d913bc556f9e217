"""After each batch, a streaming table has the rows that Spark's Structured Streaming gives."""

import random

import pytest

from engines import Table, rows

BOUND = "l.k = r.k AND r.ts >= l.ts AND r.ts < l.ts + INTERVAL 6 SECONDS"
DISTINCT = "(SELECT DISTINCT ts, k FROM <l>)"
QUERIES = {
    "windows": "SELECT bigint(window.start) AS start, k, count(*) AS c, sum(n) AS s FROM <l>"
    " WHERE n % 7 <> 0 GROUP BY window(ts, '10 seconds', '5 seconds'), k",
    "sessions": "SELECT k, bigint(session_window.start) AS start, sum(n) AS s,"
    " bigint(session_window.end) AS end FROM <l> GROUP BY k, session_window(ts, '3 seconds')",
    "distinct": f"SELECT bigint(ts) AS at, k FROM {DISTINCT}",
    "outer join": f"SELECT l.n, nvl(r.n, -1) AS m FROM <l> LEFT JOIN <r> ON {BOUND}",
}


@pytest.mark.parametrize("name", QUERIES)
def test_late_rows_and_closed_windows_are_sparks(alluvium, spark, tmp_path, name):
    chance, theirs = random.Random(name), Table(tmp_path / "theirs")
    sources = {side: Table(tmp_path / side) for side in "lr"}
    # Spark's DISTINCT holds a row back until the watermark passes it; `dropDuplicates` does not.
    own, spark_sql = QUERIES[name], QUERIES[name].replace(DISTINCT, "once")
    for side, table in sources.items():
        alluvium.run(f"CREATE TABLE {table} (ts TIMESTAMP, k INT, n INT)")
        stream = spark.session.readStream.format("delta").load(str(table.path))
        stream.withWatermark("ts", "4 seconds").createOrReplaceTempView(side)
        spark_sql = spark_sql.replace(f"<{side}>", side)
        own = own.replace(
            f"<{side}>", f"STREAM {table} WATERMARK ts DELAY OF INTERVAL 4 SECONDS {side}"
        )
    spark.session.table("l").select("ts", "k").dropDuplicates().createOrReplaceTempView("once")
    alluvium.run(f"CREATE STREAMING TABLE ours AS {own}")
    spark.run("SET spark.sql.shuffle.partitions = 1")
    writer = spark.session.sql(spark_sql).writeStream.format("delta").trigger(availableNow=True)
    for batch in range(3):
        for table in sources.values():
            times = [100 + 12 * batch + chance.randrange(-12, 12) for _ in range(20)]
            values = (
                f"(timestamp_seconds({at}), {chance.randrange(3)}, {20 * batch + n})"
                for n, at in enumerate(times)
            )
            alluvium.run(f"INSERT INTO {table} VALUES {', '.join(values)}")
        writer.start(
            str(theirs.path), checkpointLocation=str(tmp_path / "checkpoint")
        ).awaitTermination()
        alluvium.run("REFRESH STREAMING TABLE ours")
        assert rows(alluvium.query("TABLE ours")) == rows(alluvium.query(f"TABLE {theirs}"))
    assert rows(alluvium.query("TABLE ours"))
