"""The same statements leave the same history in Alluvium and in Spark."""

from engines import Table

STATEMENTS = [
    """CREATE TABLE {table} PARTITIONED BY (zone) TBLPROPERTIES ({mode})
    AS SELECT /*+ COALESCE(1) */ id, id DIV 10 AS zone FROM range(40)""",
    "INSERT INTO {table} VALUES (40, 4)",
    "DELETE FROM {table} WHERE id IN (1, 11)",
    "DELETE FROM {table} WHERE id = 2",
    "DELETE FROM {table} WHERE zone = 1",
    "UPDATE {table} SET id = -id WHERE id IN (21, 22)",
    """MERGE INTO {table} t
    USING (SELECT id, 3L AS zone FROM VALUES (30L), (31L), (32L), (99L) AS v(id)) s ON t.id = s.id
    WHEN MATCHED AND s.id = 30 THEN DELETE
    WHEN MATCHED THEN UPDATE SET id = -s.id
    WHEN NOT MATCHED THEN INSERT *
    WHEN NOT MATCHED BY SOURCE AND t.id = 33 THEN UPDATE SET id = 0
    WHEN NOT MATCHED BY SOURCE AND t.id BETWEEN 34 AND 36 THEN DELETE""",
    "INSERT OVERWRITE {table} VALUES (1, 1), (2, 2)",
    "ALTER TABLE {table} SET TBLPROPERTIES ('team' = 'a')",
    "TRUNCATE TABLE {table}",
    "CREATE OR REPLACE TABLE {table} AS SELECT 1 AS id",
]


def history(engine, table, mode):
    engine.run(*(statement.format(table=table, mode=mode) for statement in STATEMENTS))
    return engine.query(f"DESCRIBE HISTORY {table}")


def comparable(entry):
    """Leaves out what is the writer's choice: sizes, times, file counts, a predicate's text."""
    metrics = dict(entry["operationMetrics"])
    counts = {name: n for name, n in metrics.items() if "Rows" in name or "Vectors" in name}
    if entry["operation"] == "MERGE":
        # With NOT MATCHED BY SOURCE, Spark also rewrites the files in which no row changes.
        copied = int(counts.pop("numTargetRowsCopied"))
        counts["numOutputRows"] = int(counts["numOutputRows"]) - copied
    return {
        **{name: entry[name] for name in ("version", "operation", "readVersion", "isBlindAppend")},
        "parameters": {name for name, value in entry["operationParameters"] if value is not None},
        "metrics": set(metrics),
        "counts": counts,
    }


def test_operations_parameters_and_row_counts(alluvium, spark, tmp_path, mode):
    ours = history(alluvium, Table(tmp_path / "ours"), mode)
    theirs = history(spark, Table(tmp_path / "theirs"), mode)
    assert ours.column_names == theirs.column_names
    assert list(map(comparable, ours.to_pylist())) == list(map(comparable, theirs.to_pylist()))


def test_file_metrics_are_those_of_the_commit(alluvium, table, mode):
    names = {
        "add": ("numFiles", "numAddedFiles", "numTargetFilesAdded"),
        "remove": ("numRemovedFiles", "numTargetFilesRemoved"),
    }
    sizes = {
        "add": ("numOutputBytes", "numAddedBytes", "numTargetBytesAdded"),
        "remove": ("numRemovedBytes", "numTargetBytesRemoved"),
    }
    for entry in history(alluvium, table, mode).to_pylist():
        metrics = dict(entry["operationMetrics"])
        files = {kind: table.actions(kind, entry["version"]) for kind in names}
        # A file that only gets a new deletion vector is neither added nor removed.
        kept = set.intersection(*({file["path"] for file in side} for side in files.values()))
        for kind, actions in files.items():
            changed = [file["size"] for file in actions if file["path"] not in kept]
            for name in metrics.keys() & names[kind]:
                assert int(metrics[name]) == len(changed), (entry["version"], name)
            for name in metrics.keys() & sizes[kind]:
                assert int(metrics[name]) == sum(changed), (entry["version"], name)


def test_limit_and_user_metadata(alluvium, table):
    alluvium.run(
        f"CREATE TABLE {table} (id INT)",
        f"INSERT INTO {table} VALUES (1)",
        "SET spark.databricks.delta.commitInfo.userMetadata = nightly load",
        f"INSERT INTO {table} SELECT * FROM {table}",
    )
    entries = alluvium.query(f"DESCRIBE HISTORY {table} LIMIT 2")
    assert entries.select(["version", "userMetadata", "isBlindAppend"]).to_pylist() == [
        {"version": 2, "userMetadata": "nightly load", "isBlindAppend": False},
        {"version": 1, "userMetadata": None, "isBlindAppend": True},
    ]
