"""Other engines read a pipeline's tables, and their own writes feed it."""

from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from engines import Table, rows

CHANGES = "SELECT id, shop, _change_type, _commit_version FROM table_changes('{}', 1)"


def located(alluvium, name):
    [detail] = alluvium.query(f"DESCRIBE DETAIL {name}").to_pylist()
    return Table(Path(detail["location"].removeprefix("file://")))


def test_spark_feeds_a_pipeline_and_both_peers_read_it(alluvium, spark, tmp_path):
    source = Table(tmp_path / "source")
    spark.run(
        f"CREATE TABLE {source} USING delta TBLPROPERTIES (delta.enableChangeDataFeed = true)"
        " AS SELECT id, id % 2 AS shop FROM range(4)"
    )
    alluvium.run(
        "CREATE STREAMING TABLE silver (CONSTRAINT big EXPECT (id > 0) ON VIOLATION QUARANTINE)"
        f" AS SELECT * FROM STREAM({source}) WITH (skipChangeCommits)",
        f"CREATE MATERIALIZED VIEW gold AS SELECT shop, sum(id) AS ids FROM {source} GROUP BY shop",
    )
    spark.run(f"INSERT INTO {source} VALUES (4, 0)", f"UPDATE {source} SET id = 11 WHERE id = 1")
    alluvium.run("REFRESH STREAMING TABLE silver")
    assert alluvium.query("REFRESH MATERIALIZED VIEW gold")["method"].to_pylist() == ["incremental"]

    wanted = {
        "silver": [(1, 1), (2, 0), (3, 1), (4, 0)],
        "silver_quarantine": [("big", 0, 0)],
        "gold": [(0, 6), (1, 14)],
    }
    for name, expected in wanted.items():
        table = located(alluvium, name)
        assert rows(spark.query(f"SELECT * FROM {table}")) == expected
        assert rows(table.deltalake_query()) == expected
    changes = CHANGES.format(source)
    assert rows(alluvium.query(changes)) == rows(spark.query(changes))


def test_the_change_feed_of_deltalake(alluvium, tmp_path):
    source = Table(tmp_path / "source")
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(source.path, pa.table({"id": [1, 2], "shop": [1, 0]}), configuration=feed)
    DeltaTable(source.path).update({"id": "11"}, predicate="id = 1")
    DeltaTable(source.path).delete("id = 2")
    assert rows(alluvium.query(CHANGES.format(source))) == [
        (1, 1, "update_preimage", 1),
        (11, 1, "update_postimage", 1),
        (2, 0, "delete", 2),
    ]
