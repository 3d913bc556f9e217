"""Real processes write to one table at the same time, are killed, or fall behind."""

import itertools
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from deltalake.exceptions import CommitFailedError

from engines import ordered, rows
from sessions import in_store, session

ROUNDS = 5
NO_RERUNS = "SET alluvium.transaction.maxRetries = 0"

# The servers are slow, so each takes one of a test's two variants.
MODES = [("disk", "true"), ("disk", "false"), ("s3", "true"), ("azure", "false")]
LAYOUTS = [("disk", "flat"), ("disk", "zoned"), ("s3", "zoned"), ("azure", "flat")]


@pytest.fixture(params=["disk", "s3", "azure"])
def anywhere(request, alluvium):
    if request.param == "disk":
        return alluvium
    return in_store(alluvium, request.getfixturevalue(request.param))


def race(alluvium, scripts, setup="SELECT 1"):
    """Runs each script in a process of its own, once all have started. All must succeed."""
    with ExitStack() as stack:
        writers = [stack.enter_context(session(alluvium)) for _ in scripts]
        for writer in writers:
            writer.query(setup)
        for writer, script in zip(writers, scripts, strict=True):
            writer.send(*script)
        return [w.receive() for w, script in zip(writers, scripts, strict=True) for _ in script]


def assert_overlapped(alluvium, commits):
    """Each statement made one commit, and some did so after losing a race."""
    history = rows(alluvium.query("DESCRIBE HISTORY t").select(["version", "readVersion"]))
    assert sorted(version for version, _ in history) == list(range(commits + 1))
    assert any(read is not None and read < version - 1 for version, read in history)


def test_eight_appenders(anywhere):
    anywhere.run("CREATE TABLE t (writer INT, n INT)")
    wanted = [[(writer, n) for n in range(ROUNDS)] for writer in range(8)]
    race(anywhere, [[f"INSERT INTO t VALUES {row}" for row in own] for own in wanted], NO_RERUNS)
    assert rows(anywhere.query("SELECT * FROM t")) == [row for own in wanted for row in own]
    assert_overlapped(anywhere, 8 * ROUNDS)


@pytest.mark.parametrize("anywhere, layout", LAYOUTS, indirect=["anywhere"])
def test_four_updaters_of_one_file_never_run_again(anywhere, layout):
    count = 4 * ROUNDS
    anywhere.run(
        f"""CREATE TABLE t {"PARTITIONED BY (zone)" if layout == "zoned" else ""} AS
        SELECT /*+ COALESCE(1) */ id, 0 AS n, 'a' AS zone FROM range({2 * count})"""
    )
    assert anywhere.query("DESCRIBE DETAIL t")["numFiles"].to_pylist() == [1]
    updates = [f"UPDATE t SET n = n + 1 WHERE id = {id}" for id in range(count)]
    assert race(anywhere, [updates[n::4] for n in range(4)], NO_RERUNS) == [[(1,)]] * count
    wanted = [(id, int(id < count)) for id in range(2 * count)]
    assert rows(anywhere.query("SELECT id, n FROM t")) == ordered(wanted)
    assert_overlapped(anywhere, count)


@pytest.mark.parametrize("anywhere, vectors", MODES, indirect=["anywhere"])
def test_transfers_keep_their_total_at_every_version(anywhere, vectors):
    anywhere.run(
        f"""CREATE TABLE t TBLPROPERTIES ('delta.enableDeletionVectors' = {vectors})
        AS SELECT id, 100 AS cash FROM range(5)"""
    )
    dice, balances, transfers = random.Random(1), [100] * 5, []
    for _ in range(3 * ROUNDS):
        (payer, payee), amount = dice.sample(range(5), 2), dice.randint(1, 30)
        balances[payer] -= amount
        balances[payee] += amount
        update = f"""UPDATE t SET cash = cash + if(id = {payer}, -{amount}, {amount})
            WHERE id IN ({payer}, {payee})"""
        merge = f"""MERGE INTO t USING (VALUES ({payer}, -{amount}), ({payee}, {amount})) s(id, sum)
            ON t.id = s.id WHEN MATCHED THEN UPDATE SET cash = cash + s.sum"""
        transfers.append(dice.choice([update, merge]))
    race(anywhere, [transfers[n::3] for n in range(3)])

    with session(anywhere) as reader:
        assert reader.query("SELECT * FROM t ORDER BY id") == list(enumerate(balances))
        for version in range(len(transfers) + 1):
            totals = reader.query(f"SELECT count(*), sum(cash) FROM t VERSION AS OF {version}")
            assert totals == [(5, 500)]


def test_racing_creators_agree_on_one_table(anywhere):
    create = "CREATE TABLE IF NOT EXISTS t (writer INT)"
    race(anywhere, [[create, f"INSERT INTO t VALUES ({writer})"] for writer in range(4)])
    assert rows(anywhere.query("SELECT * FROM t")) == [(writer,) for writer in range(4)]


@pytest.mark.parametrize("anywhere, vectors", MODES, indirect=["anywhere"])
def test_a_killed_writer_leaves_the_table_before_or_after_its_statement(anywhere, vectors):
    anywhere.run(
        f"""CREATE TABLE t PARTITIONED BY (zone)
        TBLPROPERTIES ('delta.enableDeletionVectors' = {vectors}, 'delta.checkpointInterval' = '2')
        AS SELECT id, id % 3 AS zone, 0 AS n FROM range(600)"""
    )
    update = "UPDATE t SET n = n + 1 WHERE id % 2 = 0"
    state = "SELECT id % 2, n, count(*), count(DISTINCT id) FROM t GROUP BY ALL ORDER BY ALL"
    possible = [0]
    for kills_left in reversed(range(6)):
        with session(anywhere) as writer:
            found = writer.query(state)
            done = found[0][1]
            assert done in possible and found == [(0, done, 300, 300), (1, 0, 300, 300)]
            started = time.monotonic()
            assert writer.query(update) == [(300,)]
            duration = time.monotonic() - started
            if kills_left:
                writer.send(*[update] * 20)
                time.sleep(random.uniform(0, 2 * duration))
                acknowledged = done + 1 + writer.kill()
                possible = [acknowledged, acknowledged + 1]


def test_deltalake_appends_while_alluvium_appends_and_deletes(alluvium, table):
    alluvium.run(
        f"""CREATE TABLE t LOCATION '{table.path}' TBLPROPERTIES
        ('delta.enableDeletionVectors' = 'false', 'delta.checkpointInterval' = '5')
        AS SELECT id FROM range(-{ROUNDS + 1}, 0)"""
    )
    inserts = [f"INSERT INTO t VALUES ({id})" for id in range(4 * ROUNDS)]
    deletes = [f"DELETE FROM t WHERE id = {id}" for id in range(-ROUNDS - 1, -1)]
    ids, fresh = list(range(-1, len(inserts))), itertools.count(len(inserts))
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(race, alluvium, [inserts[::2], inserts[1::2], deletes])
        while not ours.done():
            # deltalake refuses even its own blind append after another's DELETE.
            with suppress(CommitFailedError):
                id = next(fresh)
                write_deltalake(table.path, pa.table({"id": [id]}), mode="append")
                ids.append(id)
            time.sleep(0.05)
        ours.result()

    wanted = ordered([(id,) for id in ids])
    assert rows(alluvium.query("SELECT * FROM t")) == rows(table.deltalake_query()) == wanted
    engines = alluvium.query("DESCRIBE HISTORY t")["engineInfo"].to_pylist()
    turns = list(itertools.groupby("delta-rs" in engine for engine in engines))
    assert len(turns) > 3


@pytest.mark.parametrize(
    "first", ["INSERT INTO t VALUES (99)", "UPDATE t SET id = 99 WHERE id = 0"]
)
def test_a_session_that_slept_through_a_cleanup_commits_at_the_end(alluvium, table, first):
    inserts = [f"INSERT INTO t VALUES ({id})" for id in range(9)]
    with session(alluvium) as sleeper:
        sleeper.query(
            f"""CREATE TABLE t (id INT) LOCATION '{table.path}'
            TBLPROPERTIES ('delta.checkpointInterval' = '3')"""
        )
        sleeper.query(inserts[0])
        assert sleeper.query("SELECT * FROM t") == [(0,)]
        alluvium.run(*inserts[1:7])
        table.age_log(days=32)
        alluvium.run(*inserts[7:])
        assert not (table.log / f"{2:020}.json").exists()
        sleeper.query(first)

    assert table.version() == 10 and not (table.log / f"{2:020}.json").exists()
    kept = range(0 if first.startswith("INSERT") else 1, 9)
    wanted = [*((id,) for id in kept), (99,)]
    assert rows(alluvium.query("SELECT * FROM t")) == rows(table.deltalake_query()) == wanted


@pytest.mark.parametrize("commits", [1, 2, 3], ids=["shorter", "as-long", "longer"])
def test_a_session_that_slept_while_its_folder_was_refilled(alluvium, table, commits):
    def fill(value, count):
        inserts = [f"INSERT INTO {table} VALUES ({value})"] * count
        return [f"CREATE TABLE {table} (id INT)", *inserts]

    with session(alluvium) as sleeper:
        for sql in [*fill(1, 2), f"SELECT * FROM {table}"]:
            sleeper.query(sql)
        shutil.rmtree(table.path)
        alluvium.run(*fill(2, commits))
        sleeper.query(f"INSERT INTO {table} SELECT sum(id) + 1 FROM {table}")

    assert table.version() == commits + 1
    assert rows(table.deltalake_query()) == [*[(2,)] * commits, (2 * commits + 1,)]


def test_a_session_that_slept_while_its_table_was_dropped_and_created(anywhere):
    with session(anywhere) as sleeper:
        sleeper.query("CREATE TABLE t AS SELECT 1 AS id")
        assert sleeper.query("SELECT * FROM t") == [(1,)]
        anywhere.run("DROP TABLE t", "CREATE TABLE t AS SELECT 2 AS id")
        sleeper.query("INSERT INTO t VALUES (3)")
    assert rows(anywhere.query("SELECT * FROM t")) == [(2,), (3,)]
