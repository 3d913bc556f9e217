"""Spark and deltalake read the files that Alluvium writes to keep a log short."""

import json

import pytest
from deltalake import DeltaTable

from engines import ordered, rows
from ledger import COLUMNS, Ledger


def start(alluvium, table, properties):
    alluvium.run(f"CREATE TABLE {table} ({COLUMNS}) TBLPROPERTIES ({properties})")
    return Ledger(table)


def found(query, relation):
    return rows(query(f"SELECT id, zone, spot['qty'] FROM {relation}"))


def modelled(ledger):
    return ordered(list(ledger.rows.values()))


def spark_log(spark, table):
    session = spark.session
    logs = session._jvm.org.apache.spark.sql.delta.DeltaLog
    return logs.forTable(session._jsparkSession, str(table.path))


def test_checksums(alluvium, spark, table, mode):
    ledger = start(alluvium, table, f"{mode}, 'delta.enableInCommitTimestamps' = 'true'")
    alluvium.run(*ledger.round())
    for version in range(ledger.version + 1):
        checksum = json.loads((table.log / f"{version:020}.crc").read_text())
        sizes = DeltaTable(table.path, version=version).get_add_actions()["size_bytes"].to_pylist()
        assert (checksum["numFiles"], checksum["tableSizeBytes"]) == (len(sizes), sum(sizes))

    snapshot = spark_log(spark, table).unsafeVolatileSnapshot()
    assert snapshot.checksumOpt().isDefined()
    assert snapshot.validateChecksum(spark.session._jvm.PythonUtils.toScalaMap({}))
    # Each builds its next checksum on the other's, and a checkpoint verifies the last.
    spark.run(ledger.insert())
    alluvium.run(ledger.update(), *ledger.round())
    assert list(table.log.glob(f"{10:020}.checkpoint*"))
    assert found(spark.query, table) == found(table.deltalake_query, "t") == modelled(ledger)


def test_a_checksum_that_a_power_cut_emptied(alluvium, spark, table):
    ledger = start(alluvium, table, "'delta.checkpointInterval' = '3'")
    alluvium.run(ledger.insert(), ledger.insert())
    (table.log / f"{ledger.version:020}.crc").write_bytes(b"")
    assert found(spark.query, table) == found(table.deltalake_query, "t") == modelled(ledger)
    alluvium.run(ledger.update())
    assert json.loads((table.log / f"{ledger.version:020}.crc").read_text())["numFiles"] > 0
    assert found(spark.query, table) == found(alluvium.query, table) == modelled(ledger)


def test_compacted_commits(alluvium, spark, table):
    ledger = start(alluvium, table, "'delta.checkpointInterval' = '100'")
    alluvium.run(*ledger.round(), *ledger.round(), *ledger.round())
    assert (table.log / f"{1:020}.{10:020}.compacted.json").exists()
    assert found(table.deltalake_query, "t") == modelled(ledger)

    # Leaves a reader no way round the compacted file.
    for version in range(1, 11):
        (table.log / f"{version:020}.json").write_text('{"commitInfo":{}}\n')
    assert found(spark.query, table) == found(alluvium.query, table) == modelled(ledger)


@pytest.mark.parametrize("policy", ["classic", "v2"])
def test_a_log_that_was_cleaned_up(alluvium, spark, table, policy):
    properties = f"'delta.checkpointInterval' = '3', 'delta.checkpointPolicy' = '{policy}'"
    ledger = start(alluvium, table, properties)
    alluvium.run(*ledger.round(), ledger.insert(), ledger.update())
    oldest = modelled(ledger)
    alluvium.run(ledger.delete())
    table.age_log(days=32)
    alluvium.run(ledger.merge(), ledger.update(), ledger.delete())

    assert min(int(file.name[:20]) for file in table.log.glob("0*")) == 6
    assert len(list(table.log.glob("_sidecars/*"))) == (2 if policy == "v2" else 0)
    assert found(spark.query, table) == found(table.deltalake_query, "t") == modelled(ledger)
    assert found(alluvium.query, f"{table} VERSION AS OF 6") == oldest
    assert "VERSION_NOT_FOUND" in alluvium.error(f"SELECT * FROM {table} VERSION AS OF 5")
