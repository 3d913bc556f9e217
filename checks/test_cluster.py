"""Statements on worker processes: their guards, and what happens when one is lost."""

import signal
import subprocess
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from engines import TIMEOUT_SECONDS, rows
from flight_sql import query, serve
from servers import environment
from sessions import in_store
from workers import tripwire, worker

ROWS = 40_000
TOTALS = "SELECT count(*), sum(n) FROM {}"
# A plan names its nodes so.
CHANGE, WRITE = b'{"Change"', b'{"Write"'
ENDLESS = "SELECT sum(a.id ^ b.id ^ c.id) FROM {0} a, {0} b, {0} c"


@pytest.fixture
def start(alluvium, tmp_path):
    with ExitStack() as stack:

        def start(*options, allowed=tmp_path, **more):
            started = worker(alluvium.binary, "--allow-path", allowed, *options, **more)
            return stack.enter_context(started)

        yield start


def on(alluvium, *addresses, options=()):
    spread = ("--workers", ",".join(addresses), "--worker-min-size", "0")
    return replace(alluvium, options=(*spread, *options))


def fill(alluvium, table, properties="'a' = 'b'"):
    part = "SELECT id, 1 AS n FROM range({}, {})".format
    step = ROWS // 4
    alluvium.run(
        f"CREATE TABLE {table} TBLPROPERTIES ({properties}) AS {part(0, step)}",
        *(f"INSERT INTO {table} {part(at, at + step)}" for at in range(step, ROWS, step)),
    )


def upsert(table):
    """Adds 1 to half of the rows, and as many new ones."""
    return f"""MERGE INTO {table} t USING (SELECT id * 2 AS id FROM {table}) s ON t.id = s.id
        WHEN MATCHED THEN UPDATE SET n = n + 1
        WHEN NOT MATCHED THEN INSERT (id, n) VALUES (s.id, 1)"""


UPSERTED = [(ROWS * 3 // 2, ROWS * 2)]


def test_others_read_what_workers_write(alluvium, start, table, mode, spark):
    cluster = on(alluvium, start().address, start().address)
    fill(cluster, table, f"{mode}, 'delta.enableChangeDataFeed' = 'true'")
    cluster.run(upsert(table), f"OPTIMIZE {table} ZORDER BY (id)")
    assert table.version() == 5
    assert rows(table.deltalake_query(TOTALS.format("t"))) == UPSERTED
    assert rows(spark.query(TOTALS.format(table))) == UPSERTED
    feed = f"SELECT _change_type, count(*) FROM table_changes('{table}', 4) GROUP BY 1"
    kinds = ["insert", "update_postimage", "update_preimage"]
    assert rows(spark.query(feed)) == rows(cluster.query(feed)) == [(k, ROWS // 2) for k in kinds]


@pytest.mark.parametrize(
    ("sql", "node"),
    [
        ("SELECT n, count(*) FROM {0} GROUP BY n", "AggregateExec"),
        ("SELECT * FROM {0} WHERE id > (SELECT avg(id) FROM {0} WHERE n = 1)", "DistributedLeaf"),
        ("SELECT * FROM {0} a JOIN {0} b ON a.id = b.id + 1", "HashJoinExec"),
        ("INSERT INTO {0} SELECT id, hash(n) FROM {0}", "DeltaWriteExec"),
        ("DELETE FROM {0} WHERE id % 3 = 0", "DeltaChangeExec"),
        ("UPDATE {0} SET n = n + 1", "DeltaChangeExec"),
        (upsert("{0}"), "DeltaChangeExec"),
        ("OPTIMIZE {0}", "DeltaRewriteExec"),
    ],
)
def test_both_workers_take_part(alluvium, start, table, sql, node):
    fill(alluvium, table)
    # Two bins of two files each.
    size = sum(file.stat().st_size for file in table.path.glob("*.parquet")) * 6 // 10
    setting = f"SET spark.databricks.delta.optimize.maxFileSize = {size}"
    cluster = on(alluvium, start().address, start().address)
    command = cluster.command(setting, f"EXPLAIN ANALYZE {sql.format(table)}")
    plan = subprocess.check_output(command).decode(errors="replace")
    stages = plan.split("┌─────")[1:]
    assert any("tasks=2" in stage.splitlines()[0] and node in stage for stage in stages), plan


def test_a_partition_that_nobody_reads_holds_up_no_other(alluvium, start, table):
    fill(alluvium, table)
    alluvium.run(f"CREATE TABLE wide AS SELECT id, repeat(md5(string(id)), 60) AS s FROM {table}")
    join = f"(SELECT id FROM {table} WHERE id = 7) LEFT JOIN wide USING (id)"
    cluster = on(alluvium, start().address, start().address)
    assert rows(cluster.query(f"SELECT id, length(s) FROM {join}")) == [(7, 32 * 60)]


def test_a_small_statement_needs_no_worker(alluvium, start, table):
    gone = start()
    gone.process.kill()
    cluster = replace(alluvium, options=("--workers", gone.address))
    fill(cluster, table)
    cluster.run(upsert(table))
    assert rows(cluster.query(TOTALS.format(table))) == UPSERTED


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_merge_outlives_a_worker(alluvium, start, table, mode, blow):
    fill(alluvium, table, mode)
    patience = ("--worker-timeout", "3s")
    survivor, victim = start(*patience), start(*patience)
    with tripwire(victim, CHANGE, lambda: victim.process.send_signal(blow)) as (address, tripped):
        cluster = on(alluvium, survivor.address, address, options=patience)
        done = subprocess.run(cluster.command(upsert(table)), capture_output=True)
    assert tripped.is_set() and done.returncode == 0, done.stderr
    assert f"the worker {address} does not answer" in done.stderr.decode()
    assert table.version() == 4
    assert rows(table.deltalake_query(TOTALS.format("t"))) == UPSERTED


def test_losing_the_last_worker_commits_nothing(alluvium, start, table):
    fill(alluvium, table)
    victim = start()
    with tripwire(victim, CHANGE, victim.process.kill) as (address, _):
        message = on(alluvium, address).error(upsert(table))
    assert message.startswith(f"Error: [WORKER_LOST] the worker {address} ")
    assert table.version() == 3


def test_files_that_only_the_worker_sees_are_not_committed(alluvium, start, table):
    alluvium.run(f"CREATE TABLE {table} (id BIGINT)")

    def hide():
        for file in table.path.glob("*.parquet"):
            file.unlink()

    with tripwire(start(), WRITE, hide, answer=b".parquet") as (address, _):
        message = on(alluvium, address).error(f"INSERT INTO {table} SELECT * FROM range(9)")
    assert "[STORAGE_NOT_SHARED]" in message
    assert table.version() == 0


def test_a_result_is_never_cut_short(alluvium, start, table):
    fill(alluvium, table)
    pair = [start(), start()]
    cluster = on(alluvium, *(one.address for one in pair))
    command = cluster.command(f"SELECT * FROM {table} a, {table} b WHERE a.id < 500")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1 << 20)
        pair[1].process.kill()
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 1
    assert errors.decode().startswith(f"Error: [WORKER_LOST] the worker {pair[1].address} ")


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_cancelling_stops_the_workers(alluvium, start, table, blow):
    fill(alluvium, table)
    pair = [start(), start()]

    def wait_until(are_busy):
        deadline = time.monotonic() + 60
        while True:
            before = [one.processor_seconds() for one in pair]
            time.sleep(0.5)
            used = [one.processor_seconds() - then for one, then in zip(pair, before, strict=True)]
            if min(used) > 0.1 if are_busy else max(used) == 0:
                return
            assert time.monotonic() < deadline, used

    command = on(alluvium, *(one.address for one in pair)).command(ENDLESS.format(table))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(are_busy=True)
        finally:
            process.send_signal(blow)
    wait_until(are_busy=False)
    assert all(one.process.poll() is None for one in pair)


def test_workers_use_their_own_credentials(alluvium, start, s3):
    remote = in_store(alluvium, s3)
    pair = [start(allowed=s3.url, environment=environment(s3)).address for _ in range(2)]
    cluster = on(remote, *pair)
    fill(cluster, "t")
    cluster.run(upsert("t"), "OPTIMIZE t")
    assert rows(cluster.query(TOTALS.format("t"))) == rows(remote.query(TOTALS.format("t")))
    assert rows(remote.query(TOTALS.format("t"))) == UPSERTED

    stranger = start(allowed=s3.url, environment=environment(replace(s3, secret="wrong")))
    assert "403" in on(remote, stranger.address).error(TOTALS.format("t"))


def test_a_worker_stays_in_its_folders(alluvium, start, table, tmp_path):
    fill(alluvium, table)
    allowed = tmp_path / "allowed"
    allowed.mkdir()
    (allowed / "link").symlink_to(table.path)
    cluster = on(alluvium, start(allowed=allowed).address)
    before = set(table.path.iterdir())
    for name in [table, f"delta.`{allowed}/link`"]:
        for sql in [TOTALS.format(name), f"INSERT INTO {name} VALUES (1, 1)"]:
            assert "[ALLUVIUM_PATH_NOT_ALLOWED]" in cluster.error(sql)
    assert set(table.path.iterdir()) == before


def test_a_worker_keeps_to_its_memory_limit(alluvium, start, table):
    fill(alluvium, table)
    cluster = on(alluvium, start("--memory-limit", "4M").address)
    wide = f"(SELECT id, repeat(string(id), 100) AS s FROM {table})"
    join = f"SELECT count(*) FROM {wide} a JOIN {wide} b USING (s)"
    assert rows(cluster.query(join)) == [(ROWS,)]
    assert "Resources exhausted" in cluster.error(f"SELECT size(collect_list(s)) FROM {wide}")


def test_a_token_over_tls(alluvium, start, table, tmp_path):
    fill(alluvium, table)
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"]
    files = [word for text in extensions for word in ("-addext", text)]
    files += ["-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    trust, token = ("--worker-ca", certificate), ("--worker-token", "s3cret")
    identity = ("--tls-cert", certificate, "--tls-key", key)
    pair = [start(*trust, *token, *identity).address for _ in range(2)]

    for wrong in [trust, (*trust, "--worker-token", "s3cre")]:
        assert "[WORKER_REFUSED]" in on(alluvium, *pair, options=wrong).error(upsert(table))
    assert "[WORKER_LOST]" in on(alluvium, *pair, options=token).error(upsert(table))
    on(alluvium, *pair, options=(*trust, *token)).run(upsert(table))
    assert rows(alluvium.query(TOTALS.format(table))) == UPSERTED


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("worker --allow-path . --listen 127.0.0.1:0", "[TOKEN_REQUIRED]"),
        ("worker --allow-path . --listen 0.0.0.0:0 --no-token", "[TOKEN_REQUIRED]"),
        ("worker --allow-path . --listen 127.0.0.1:0 --no-token --worker-token a", "--no-token"),
        ("worker", "--allow-path"),
        ("worker --allow-path . --workers 127.0.0.1:1", "no use for --workers"),
        ("--workers 127.0.0.1 -c SELECT/**/1", "is not HOST:PORT"),
    ],
)
def test_wrong_options_are_named(alluvium, options, cause):
    command = [alluvium.binary, *options.split()]
    process = subprocess.run(command, env={}, capture_output=True, text=True, timeout=60)
    assert process.returncode == 2 and cause in process.stderr, process.stderr


def test_a_server_hands_its_work_on(alluvium, start):
    fill(alluvium, "t")
    spread = on(alluvium, start().address, start().address).options
    with serve(alluvium.binary, alluvium.warehouse, *spread) as server, server.connect() as client:
        query(client, upsert("t"))
        assert query(client, TOTALS.format("t")) == UPSERTED
        assert "tasks=2" in query(client, f"EXPLAIN {TOTALS.format('t')}")[-1][-1]
