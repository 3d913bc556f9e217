"""Alluvium reads tables with features that only Spark can set up, and keeps their promises."""

from datetime import date, datetime
from decimal import Decimal

from delta.tables import DeltaTable

from engines import rows


def test_check_constraints(alluvium, spark, table):
    spark.run(
        f"CREATE TABLE {table} AS SELECT 1 AS id, 5 AS qty",
        f"ALTER TABLE {table} ADD CONSTRAINT in_stock CHECK (qty > 0 AND qty / 2 < 50)",
    )
    for statement in [
        f"INSERT INTO {table} VALUES (2, 1), (3, 100)",
        f"INSERT INTO {table} VALUES (2, NULL)",
        f"UPDATE {table} SET qty = qty - 5",
        f"MERGE INTO {table} t USING (SELECT 1 AS id, 0 AS qty) s ON t.id = s.id"
        " WHEN MATCHED THEN UPDATE SET *",
    ]:
        assert "in_stock" in alluvium.error(statement)
    assert table.version() == 1

    alluvium.run(f"INSERT INTO {table} VALUES (2, 99)", f"UPDATE {table} SET qty = 4 WHERE id = 1")
    assert rows(spark.query(f"SELECT * FROM {table}")) == [(1, 4), (2, 99)]


def test_generated_columns(alluvium, spark, table):
    (
        DeltaTable.create(spark.session)
        .location(str(table.path))
        .addColumn("id", "INT")
        .addColumn("at", "TIMESTAMP")
        .addColumn("day", "DATE", generatedAlwaysAs="CAST(at AS DATE)")
        .partitionedBy("day")
        .execute()
    )
    spark.run(f"INSERT INTO {table} (id, at) VALUES (1, TIMESTAMP '2024-01-01 10:00:00')")
    days = f"SELECT id, day FROM {table}"
    assert rows(alluvium.query(days)) == [(1, date(2024, 1, 1))]

    wrong = f"INSERT INTO {table} VALUES (2, TIMESTAMP '2024-01-02 10:00:00', DATE '2000-01-01')"
    assert "day" in alluvium.error(wrong)
    alluvium.run(
        f"INSERT INTO {table} (id, at) VALUES (2, TIMESTAMP '2024-01-02 10:00:00')",
        f"UPDATE {table} SET at = at + INTERVAL 2 DAYS WHERE id = 1",
    )
    assert rows(spark.query(days)) == [(1, date(2024, 1, 3)), (2, date(2024, 1, 2))]


def test_widened_types(alluvium, spark, table, mode):
    spark.run(
        f"""CREATE TABLE {table} TBLPROPERTIES ({mode}, 'delta.enableTypeWidening' = 'true',
        'delta.feature.timestampNtz' = 'supported') AS
        SELECT CAST(id AS INT) AS id, 1.5 AS price, DATE '2024-01-31' AS at, array(0.5F) AS list
        FROM range(3)""",
        f"ALTER TABLE {table} ALTER COLUMN id TYPE BIGINT",
        f"ALTER TABLE {table} ALTER COLUMN price TYPE DECIMAL(20, 3)",
        f"ALTER TABLE {table} ALTER COLUMN at TYPE TIMESTAMP_NTZ",
        f"ALTER TABLE {table} ALTER COLUMN list.element TYPE DOUBLE",
    )
    old = (Decimal("1.500"), datetime(2024, 1, 31), [0.5])
    found = alluvium.query(f"SELECT * FROM {table} WHERE price = 1.5 AND id < 5000000000")
    assert rows(found) == [(0, *old), (1, *old), (2, *old)]

    alluvium.run(f"UPDATE {table} SET id = 5000000000 WHERE id = 2")
    assert rows(spark.query(f"SELECT * FROM {table}")) == [(0, *old), (1, *old), (5 * 10**9, *old)]


def test_renamed_dropped_and_added_columns(alluvium, spark, table, mode):
    spark.run(
        f"""CREATE TABLE {table} TBLPROPERTIES ({mode}, 'delta.columnMapping.mode' = 'name') AS
        SELECT id, 'old' AS note, named_struct('x', id) AS s FROM range(3)""",
        f"ALTER TABLE {table} RENAME COLUMN id TO `the key`",
        f"ALTER TABLE {table} DROP COLUMN note",
        f"ALTER TABLE {table} ADD COLUMNS (note STRING, s.y INT)",
    )
    alluvium.run(f"UPDATE {table} SET note = 'new', s.y = 7 WHERE `the key` = 1")
    for engine in (alluvium, spark):
        found = engine.query(f"SELECT `the key`, s.x, s.y, note FROM {table}")
        assert rows(found) == [(0, 0, None, None), (1, 1, 7, "new"), (2, 2, None, None)]
    assert rows(alluvium.query(f"SELECT DISTINCT note FROM {table} VERSION AS OF 0")) == [("old",)]


def test_spark_maintains_a_table_from_alluvium(alluvium, spark, table):
    ids = f"SELECT id FROM {table}"
    alluvium.run(
        f"CREATE TABLE {table} AS SELECT /*+ REPARTITION(2) */ id FROM range(6)",
        f"DELETE FROM {table} WHERE id = 1",
        f"DELETE FROM {table} WHERE id > 3",
    )
    spark.run(
        f"RESTORE TABLE {table} TO VERSION AS OF 1",
        "SET spark.databricks.delta.retentionDurationCheck.enabled = false",
        "SET spark.sql.sources.parallelPartitionDiscovery.parallelism = 1",
        f"VACUUM {table} RETAIN 0 HOURS",
    )
    assert rows(alluvium.query(ids)) == [(0,), (2,), (3,), (4,), (5,)]
    spark.run(f"OPTIMIZE {table}")
    alluvium.run(f"DELETE FROM {table} WHERE id = 3")
    assert rows(spark.query(ids)) == [(0,), (2,), (4,), (5,)]
