"""Spark reads and writes the tables that Alluvium evolved, and each keeps the other's rules."""

from datetime import date, datetime
from decimal import Decimal

import pytest
from delta.tables import DeltaTable, IdentityGenerator

from engines import rows

AUTO_MERGE = "SET spark.databricks.delta.schema.autoMerge.enabled = true"
MAPPED = "'delta.columnMapping.mode' = 'name'"
WIDENING = "'delta.enableTypeWidening' = 'true'"


def agreed_rows(alluvium, spark, sql):
    found = rows(spark.query(sql))
    assert rows(alluvium.query(sql)) == found
    return found


def features(table):
    """The features of the newest protocol in the log."""
    protocols = (table.actions("protocol", version) for version in range(table.version(), -1, -1))
    return next(filter(None, protocols))[0].get("writerFeatures", [])


def test_added_moved_renamed_and_dropped_fields(alluvium, spark, table):
    alluvium.run(
        f"""CREATE TABLE {table} PARTITIONED BY (zone) AS SELECT id, 'old' AS note, 'n' AS zone,
        array(named_struct('x', id, 'y', 1)) AS a, map('k', named_struct('x', 2)) AS m
        FROM range(2)""",
        f"ALTER TABLE {table} SET TBLPROPERTIES ({MAPPED})",
        f"ALTER TABLE {table} RENAME COLUMN zone TO `the zone`",
        f"ALTER TABLE {table} RENAME COLUMN a.element.x TO z",
        f"ALTER TABLE {table} DROP COLUMNS (note, a.element.y)",
        f"ALTER TABLE {table} ADD COLUMNS note STRING FIRST, a.element.y INT, m.value.w INT FIRST",
        f"ALTER TABLE {table} ALTER COLUMN id AFTER m",
        f"UPDATE {table} SET note = 'new' WHERE id = 1",
    )
    spark.run(f"INSERT INTO {table} VALUES ('s', 's', array((7, 8)), map('k', (9, 10)), 2)")
    sql = f"SELECT id, note, `the zone`, a[0].z, a[0].y, m['k'].w, m['k'].x FROM {table}"
    assert agreed_rows(alluvium, spark, sql) == [
        (0, None, "n", 0, None, None, 2),
        (1, "new", "n", 1, None, None, 2),
        (2, "s", "s", 7, 8, 9, 10),
    ]


def test_widened_types(alluvium, spark, table):
    alluvium.run(
        f"""CREATE TABLE {table} TBLPROPERTIES ({WIDENING}) AS
        SELECT CAST(id AS INT) AS id, 1.5 AS price, DATE '2024-01-31' AS at, array(0.5F) AS list
        FROM range(2)""",
        f"""ALTER TABLE {table} ALTER COLUMN id TYPE BIGINT, price TYPE DECIMAL(20, 3),
        at TYPE TIMESTAMP_NTZ, list.element TYPE DOUBLE""",
    )
    assert not table.actions("add")
    spark.run(f"UPDATE {table} SET id = 5000000000 WHERE id = 1 AND price = 1.5")
    old = (Decimal("1.500"), datetime(2024, 1, 31), [0.5])
    assert agreed_rows(alluvium, spark, f"SELECT * FROM {table}") == [(0, *old), (5 * 10**9, *old)]


def test_schemas_that_rows_evolved(alluvium, spark, table, mode):
    alluvium.run(
        f"""CREATE TABLE {table} TBLPROPERTIES ({mode}, {MAPPED}, {WIDENING}) AS
        SELECT CAST(id AS INT) AS id, named_struct('x', 1) AS s FROM range(2)""",
        f"""MERGE WITH SCHEMA EVOLUTION INTO {table} t
        USING (SELECT 1L AS id, named_struct('y', 'merged') AS s, 2 AS n) u ON t.id = u.id
        WHEN MATCHED THEN UPDATE SET *""",
        AUTO_MERGE,
        f"INSERT INTO {table} SELECT 5000000000, named_struct('x', 3, 'y', 'a'), 4, true AS flag",
    )
    assert table.version() == 2
    spark.run(f"INSERT INTO {table} (id, flag) VALUES (6, false)")
    assert agreed_rows(alluvium, spark, f"SELECT id, s.x, s.y, n, flag FROM {table}") == [
        (0, 1, None, None, None),
        (1, 1, "merged", 2, None),
        (5 * 10**9, 3, "a", 4, True),
        (6, None, None, None, False),
    ]


@pytest.mark.parametrize(
    ("feature", "setting", "change"),
    [
        ("deletionVectors", "'delta.enableDeletionVectors' = 'true'", None),
        ("typeWidening", WIDENING, "ALTER COLUMN id TYPE BIGINT"),
        ("columnMapping", MAPPED, "RENAME COLUMN zone TO region"),
        ("v2Checkpoint", "'delta.checkpointPolicy' = 'v2', 'delta.checkpointInterval' = '1'", None),
        ("rowTracking", "'delta.enableRowTracking' = 'true'", None),
        ("inCommitTimestamp", "'delta.enableInCommitTimestamps' = 'true'", None),
    ],
)
def test_dropped_features(alluvium, spark, table, feature, setting, change):
    alluvium.run(
        f"""CREATE TABLE {table} PARTITIONED BY (zone) TBLPROPERTIES ({setting}) AS
        SELECT CAST(id AS INT) AS id, 'n' AS zone FROM range(3)""",
        f"DELETE FROM {table} WHERE id = 1",
        *([f"ALTER TABLE {table} {change}"] if change else []),
    )
    assert feature in features(table)
    alluvium.run(f"ALTER TABLE {table} DROP FEATURE {feature}")
    assert feature not in features(table)
    spark.run(f"INSERT INTO {table} VALUES (3, 's')")
    assert agreed_rows(alluvium, spark, f"SELECT * FROM {table}") == [(0, "n"), (2, "n"), (3, "s")]


def test_spark_keeps_our_rules(alluvium, spark, table):
    alluvium.run(
        f"""CREATE TABLE {table} (id BIGINT GENERATED ALWAYS AS IDENTITY (INCREMENT BY 10),
        qty INT, twice INT GENERATED ALWAYS AS (qty * 2), code VARCHAR(2) DEFAULT 'no')
        TBLPROPERTIES ('delta.feature.allowColumnDefaults' = 'supported')""",
        f"INSERT INTO {table} (qty) VALUES (1), (2)",
        f"ALTER TABLE {table} ADD CONSTRAINT in_stock CHECK (qty > 0)",
        f"ALTER TABLE {table} ALTER COLUMN code SET NOT NULL",
        f"ALTER TABLE {table} ALTER COLUMN code TYPE VARCHAR(3)",
    )
    for values, cause in [
        ("0, 'a'", "in_stock"),
        ("1, NULL", "NOT NULL"),
        ("1, 'long'", "EXCEED"),
    ]:
        with pytest.raises(Exception, match=cause):
            spark.run(f"INSERT INTO {table} (qty, code) VALUES ({values})")
    spark.run(f"INSERT INTO {table} (qty) VALUES (3)")
    assert agreed_rows(alluvium, spark, f"SELECT * FROM {table}") == [
        (1, 1, 2, "no"),
        (11, 2, 4, "no"),
        (21, 3, 6, "no"),
    ]


def test_we_keep_sparks_rules(alluvium, spark, table):
    (
        DeltaTable.create(spark.session)
        .location(str(table.path))
        .addColumn("id", "BIGINT", generatedAlwaysAs=IdentityGenerator(start=-1, step=-1))
        .addColumn("at", "TIMESTAMP", nullable=False)
        .addColumn("day", "DATE", generatedAlwaysAs="CAST(at AS DATE)")
        .addColumn("code", "VARCHAR(2)")
        .partitionedBy("day")
        .property("delta.feature.allowColumnDefaults", "supported")
        .execute()
    )
    spark.run(
        f"ALTER TABLE {table} ALTER COLUMN code SET DEFAULT 'no'",
        f"ALTER TABLE {table} ADD CONSTRAINT recent CHECK (year(at) > 2000)",
        f"INSERT INTO {table} (at) VALUES ('2024-01-01 10:00:00')",
    )
    for columns, values, cause in [
        ("at", "'1999-01-01'", "recent"),
        ("at", "NULL", "DELTA_NOT_NULL_CONSTRAINT_VIOLATED"),
        ("at, code", "'2024-01-01', 'long'", "DELTA_EXCEED_CHAR_VARCHAR_LIMIT"),
        ("at, day", "'2024-01-01', '2024-01-02'", "day"),
        ("at, id", "'2024-01-01', 7", "DELTA_IDENTITY_COLUMNS_EXPLICIT_INSERT_NOT_SUPPORTED"),
    ]:
        assert cause in alluvium.error(f"INSERT INTO {table} ({columns}) VALUES ({values})")
        assert cause in alluvium.error(
            f"""MERGE INTO {table} USING (SELECT 1) ON false
            WHEN NOT MATCHED THEN INSERT ({columns}) VALUES ({values})"""
        )
    assert table.version() == 3

    alluvium.run(f"INSERT INTO {table} (at) VALUES ('2024-01-02 10:00:00')")
    spark.run(f"INSERT INTO {table} (at) VALUES ('2024-01-03 10:00:00')")
    expected = [(-n, date(2024, 1, n), "no") for n in (1, 2, 3)]
    assert agreed_rows(alluvium, spark, f"SELECT id, day, code FROM {table}") == expected
