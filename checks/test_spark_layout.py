"""OPTIMIZE and clustering leave the log as Spark does, and each engine goes on from the other."""

import json

from engines import Table, rows

FEATURES = "'delta.enableDeletionVectors' = 'true', 'delta.enableRowTracking' = 'true'"
ROWS = "SELECT id, id * 37 % 101 AS a, named_struct('x', id * 53 % 103) AS s FROM range({}, {})"

STATEMENTS = [
    "CREATE TABLE {table} AS SELECT /*+ REPARTITION(2) */ id, named_struct('x', id) AS s"
    " FROM range(9)",
    "OPTIMIZE {table}",
    "OPTIMIZE {table} ZORDER BY id, s.x",
    "ALTER TABLE {table} CLUSTER BY (s.x, id)",
    "ALTER TABLE {table} CLUSTER BY (id)",
    "OPTIMIZE {table} FULL",
    "ALTER TABLE {table} CLUSTER BY NONE",
]


def commit(table, version):
    """Leaves out what is the writer's choice: names, sizes, times, and further tags."""
    [info] = table.actions("commitInfo", version)
    parameters = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in info["operationParameters"].items()
    }
    adds = table.actions("add", version)
    clustered = [add for add in adds if "clusteringProvider" in add]
    return {
        "operation": (info["operation"], parameters),
        "isolation": info["isolationLevel"] if adds else None,
        "metrics": set(info.get("operationMetrics", {})),
        "changes": [file["dataChange"] for file in adds + table.actions("remove", version)],
        "cubes": [(add["clusteringProvider"], add["tags"]["ZCUBE_ZORDER_BY"]) for add in clustered],
        "domains": table.actions("domainMetadata", version),
        "features": [
            {"clustering", "domainMetadata"} & set(protocol["writerFeatures"])
            for protocol in table.actions("protocol", version)
        ],
    }


def test_the_log_and_the_result_are_as_in_spark(alluvium, spark, tmp_path):
    ours, theirs = Table(tmp_path / "ours"), Table(tmp_path / "theirs")
    for statement in STATEMENTS:
        if not statement.startswith("OPTIMIZE"):
            alluvium.run(statement.format(table=ours))
            spark.run(statement.format(table=theirs))
            continue
        [our_row] = alluvium.query(statement.format(table=ours)).to_pylist()
        # PySpark cannot turn this result into Arrow.
        their_row = spark.session.sql(statement.format(table=theirs)).first().asDict(True)
        assert list(our_row) == list(their_row)
        assert list(our_row["metrics"]) == list(their_row["metrics"])
        for name in ("numFilesAdded", "numFilesRemoved", "partitionsOptimized", "numBins"):
            assert our_row["metrics"][name] == their_row["metrics"][name], (statement, name)
        for name in ("filesAdded", "zOrderStats", "clusteringStats"):
            assert list(our_row["metrics"][name] or {}) == list(their_row["metrics"][name] or {})
    assert ours.version() == theirs.version() == len(STATEMENTS) - 1
    for version in range(1, len(STATEMENTS)):
        assert commit(ours, version) == commit(theirs, version)


def test_each_goes_on_clustering_the_table_of_the_other(pair, table):
    first, second = pair
    tracked = f"SELECT *, _metadata.row_id, _metadata.row_commit_version FROM {table}"
    first.run(
        f"""CREATE TABLE {table} CLUSTER BY (a, s.x)
        TBLPROPERTIES ({FEATURES}, 'delta.columnMapping.mode' = 'name')
        AS SELECT /*+ REPARTITION(2) */ * FROM ({ROWS.format(0, 300)})""",
        f"OPTIMIZE {table}",
    )
    second.run(f"OPTIMIZE {table}")
    assert table.version() == 1, "what one has clustered, the other leaves alone"

    first.run(f"INSERT INTO {table} {ROWS.format(300, 400)}", f"DELETE FROM {table} WHERE a < 20")
    before = rows(second.query(tracked))
    second.run(f"OPTIMIZE {table}")
    [add] = table.actions("add")
    assert add["clusteringProvider"] == "liquid" and add["dataChange"] is False
    assert json.loads(add["tags"]["ZCUBE_ZORDER_BY"]) == ["a", "s.x"]
    assert len(table.actions("remove")) == 2
    assert rows(first.query(tracked)) == before


def test_spark_reads_row_groups_that_were_copied_from_its_files(alluvium, spark, table):
    spark.run(
        f"""CREATE TABLE {table} TBLPROPERTIES ({FEATURES}) AS SELECT /*+ REPARTITION(2) */ id,
        sha2(string(id), 512) AS text, CAST(id / 7 AS DECIMAL(30, 4)) AS price,
        timestamp_seconds(id) AS at, array(id) AS list FROM range(80000)"""
    )
    digest = f"SELECT count(*), sum(xxhash64(*, _metadata.row_id) % 1000003) FROM {table}"
    before = rows(spark.query(digest))
    assert "row_groups_copied=2" in str(rows(alluvium.query(f"EXPLAIN ANALYZE OPTIMIZE {table}")))
    assert len(table.actions("add")) == 1
    assert rows(spark.query(digest)) == before
    assert rows(table.deltalake_query("SELECT list FROM t WHERE id = 77777")) == [([77777],)]
