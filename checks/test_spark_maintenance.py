"""Spark reads restored, cloned, converted and vacuumed tables, and writes the same history."""

import pyarrow as pa
import pyarrow.parquet as pq

from engines import Table, rows

UNCHECKED = "SET spark.databricks.delta.retentionDurationCheck.enabled = false"
STATEMENTS = [
    UNCHECKED,
    "SET spark.sql.sources.parallelPartitionDiscovery.parallelism = 1",
    """CREATE TABLE {t} PARTITIONED BY (zone) TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')
    AS SELECT /*+ COALESCE(1) */ id, id % 2 AS zone FROM range(8)""",
    "DELETE FROM {t} WHERE id < 2",
    "DELETE FROM {t} WHERE id = 2",
    "RESTORE TABLE {t} TO VERSION AS OF 1",
    "CREATE TABLE {clone} SHALLOW CLONE {t}",
    "REORG TABLE {t} WHERE zone = 1 APPLY (PURGE)",
    "CONVERT TO DELTA parquet.`{plain.path}` PARTITIONED BY (zone STRING)",
]


def write_plain(folder):
    (folder / "zone=a%3Ab c").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1, 2]}), folder / "zone=a%3Ab c" / "first.parquet")


def maintained(engine, folder):
    tables = {name: Table(folder / name) for name in ("t", "clone", "plain")}
    write_plain(tables["plain"].path)
    engine.run(*(statement.format(**tables) for statement in STATEMENTS))
    # Alluvium would spare a file for the clone, and Spark would not.
    engine.run(UNCHECKED, f"VACUUM {tables['plain']} RETAIN 0 HOURS")
    return [
        comparable(entry)
        for table in tables.values()
        for entry in engine.query(f"DESCRIBE HISTORY {table}").to_pylist()
        if entry["operation"] not in ("DELETE", "CREATE TABLE AS SELECT")
    ]


def comparable(entry):
    """Leaves out what is the writer's choice: sizes, and a path's or condition's text."""

    def without(pairs, *words):
        given = (
            (name, value) for name, value in pairs if value is not None and name != "isShallow"
        )
        return {name: None if name.endswith(words) else value for name, value in given}

    return (
        entry["version"],
        entry["operation"],
        without(entry["operationParameters"], "source", "predicate"),
        without(entry["operationMetrics"], "Size", "Bytes", "SizeAfterRestore"),
    )


def test_history_is_that_of_spark(alluvium, spark, tmp_path):
    assert maintained(alluvium, tmp_path / "ours") == maintained(spark, tmp_path / "theirs")
    # Alluvium reads Spark's clone, and goes on from Spark's RESTORE.
    source, clone = Table(tmp_path / "theirs/t"), Table(tmp_path / "theirs/clone")
    assert rows(alluvium.query(f"SELECT sum(id) FROM {clone}")) == [(27,)]
    alluvium.run(f"RESTORE {source} VERSION AS OF 2")
    assert rows(alluvium.query(f"SELECT sum(id) FROM {source}")) == [(25,)]


def test_spark_reads_restored_cloned_and_vacuumed_tables(alluvium, spark, tmp_path):
    source, shallow, deep = (Table(tmp_path / name) for name in ("a 100%", "shallow", "deep"))
    alluvium.run(
        f"""CREATE TABLE {source} PARTITIONED BY (shift) TBLPROPERTIES
        ('delta.enableRowTracking' = 'true', 'delta.enableInCommitTimestamps' = 'true')
        AS SELECT id, IF(id < 3, 'mon 06:00', '100%') AS shift FROM range(6)""",
        f"UPDATE {source} SET id = 10 WHERE id = 0",
        f"ALTER TABLE {source} SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')",
        f"ALTER TABLE {source} RENAME COLUMN id TO key",
        f"DELETE FROM {source} WHERE key IN (1, 4)",
        f"CREATE TABLE {shallow} SHALLOW CLONE {source}",
        f"INSERT INTO {shallow} VALUES (20, 'mon 06:00')",
        f"CREATE TABLE {deep} DEEP CLONE {shallow}",
        f"RESTORE {source} VERSION AS OF 1",
        f"REORG TABLE {source} APPLY (PURGE)",
        UNCHECKED,
        f"VACUUM {source} RETAIN 0 HOURS",
        f"ALTER TABLE {source} TRUNCATE HISTORY",
    )
    for table, column, keys in [
        (source, "id", [1, 2, 3, 4, 5, 10]),
        (shallow, "key", [2, 3, 5, 10, 20]),
        (deep, "key", [2, 3, 5, 10, 20]),
    ]:
        sql = f"SELECT {column}, shift, _metadata.row_id FROM {table}"
        found = rows(spark.query(sql))
        assert found == rows(alluvium.query(sql))
        assert sorted(row[0] for row in found) == keys
        assert len({row[2] for row in found}) == len(keys)


def test_spark_reads_and_changes_a_converted_table(alluvium, spark, table):
    write_plain(table.path)
    alluvium.run(
        f"CONVERT TO DELTA parquet.`{table.path}` PARTITIONED BY (zone STRING)",
        f"GENERATE symlink_format_manifest FOR TABLE {table}",
    )
    manifest = table.path / "_symlink_format_manifest" / "zone=a%3Ab c" / "manifest"
    ours = manifest.read_text().replace("file:///", "file:/")
    manifest.unlink()
    spark.run(f"GENERATE symlink_format_manifest FOR TABLE {table}")
    assert manifest.read_text() == ours

    spark.run(f"DELETE FROM {table} WHERE id = 1")
    for engine in (spark, alluvium):
        assert rows(engine.query(f"SELECT * FROM {table}")) == [(2, "a:b c")]
