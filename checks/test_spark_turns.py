"""Alluvium and Spark take turns at one table, and each reads what the other wrote."""

from uuid import uuid4

import pytest

from engines import ordered, rows
from ledger import COLUMNS, Ledger

VECTORS = "'delta.enableDeletionVectors' = 'true'"
COPIES = "'delta.enableDeletionVectors' = 'false'"
CHECKPOINTS = "'delta.checkpointInterval' = '3'"
PARTITIONED = "PARTITIONED BY (zone)"

KINDS = {
    "protocol-1-2": f"TBLPROPERTIES ({COPIES}, {CHECKPOINTS})",
    "mapping-by-name": f"""{PARTITIONED}
        TBLPROPERTIES ({VECTORS}, {CHECKPOINTS}, 'delta.columnMapping.mode' = 'name')""",
    "mapping-by-id": f"""{PARTITIONED}
        TBLPROPERTIES ({COPIES}, {CHECKPOINTS}, 'delta.columnMapping.mode' = 'id')""",
    "v2-checkpoints": f"TBLPROPERTIES ({VECTORS}, {CHECKPOINTS}, 'delta.checkpointPolicy' = 'v2')",
}


def assert_reads(engine, ledger):
    found = engine.query(f"SELECT id, zone, spot.qty FROM {ledger.table}")
    assert rows(found) == ordered(list(ledger.rows.values()))


def drop_commits_before_last_checkpoint(table):
    """Leaves a reader no way round the checkpoint."""
    last = max(int(file.name[:20]) for file in table.log.glob("0*.checkpoint*"))
    assert last > table.version() - 3
    for file in table.log.glob("0*"):
        if int(file.name[:20]) < last or file.suffix == ".crc":
            file.unlink()


@pytest.mark.parametrize("kind", KINDS)
def test_rows_through_checkpoints(pair, table, kind):
    first, second = pair
    ledger = Ledger(table)
    first.run(f"CREATE TABLE {table} ({COLUMNS}) {KINDS[kind]}")
    for writer, reader in [(first, second), (second, first)]:
        writer.run(*ledger.round())
        drop_commits_before_last_checkpoint(table)
        assert_reads(reader, ledger)
        # The reader skips files by the writer's statistics and partition values.
        found = reader.query(f"SELECT id FROM {table} WHERE spot.qty > 100 AND zone = '100%'")
        wanted = [(row.id,) for row in ledger.rows.values() if row.qty > 100 and row.zone == "100%"]
        assert wanted and rows(found) == ordered(wanted)
    first.run(ledger.delete())
    assert_reads(second, ledger)


def test_change_feed_row_tracking_and_commit_times(pair, table, mode):
    first, second = pair
    ledger = Ledger(table)
    tracked = f"SELECT id, _metadata.row_id, _metadata.row_commit_version FROM {table}"
    first.run(
        f"""CREATE TABLE {table} ({COLUMNS}) {PARTITIONED} TBLPROPERTIES ({mode}, {CHECKPOINTS},
        'delta.enableChangeDataFeed' = 'true', 'delta.enableRowTracking' = 'true',
        'delta.enableInCommitTimestamps' = 'true')""",
        ledger.insert(),
    )
    row_ids = {id: row_id for id, row_id, _ in rows(second.query(tracked))}
    first.run(ledger.delete(), ledger.update(), ledger.merge())
    halfway = ordered(list(ledger.rows.values()))
    second.run(*ledger.round())

    commits = (table.actions("commitInfo", version)[0] for version in range(ledger.version + 1))
    times = [commit["inCommitTimestamp"] for commit in commits]
    assert times == sorted(set(times))
    # On a path, Spark takes no expression after TIMESTAMP AS OF.
    name = f"feed_{uuid4().hex}"
    for engine in pair:
        engine.run(f"CREATE TABLE {name} USING DELTA LOCATION '{table.path}'")
        feed = engine.query(
            f"""SELECT _commit_version, _change_type, id, zone, spot.qty,
            unix_millis(_commit_timestamp) FROM table_changes('{name}', 0)"""
        )
        assert rows(feed) == ordered([(*change, times[change[0]]) for change in ledger.changes])

        found = rows(engine.query(tracked))
        assert {id: version for id, _, version in found} == ledger.written_in
        assert len({row_id for _, row_id, _ in found}) == len(found)
        for id, row_id, _ in found:
            assert row_id == row_ids[id] if id in row_ids else row_id > max(row_ids.values())

        past = f"SELECT id, zone, spot.qty FROM {name} TIMESTAMP AS OF timestamp_millis({times[4]})"
        assert rows(engine.query(past)) == halfway
