"""Real clients at `alluvium serve`: ADBC, JDBC, and pyarrow for the calls that they hide."""

import signal
import subprocess
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from adbc_driver_flightsql.dbapi import connect
from adbc_driver_manager import Error
from pyarrow import flight

from flight_sql import command, field, query, serve, statement
from reference.spark import CACHE

JDBC_VERSION = "18.3.0"
ENDLESS = "SELECT id FROM range(1000000000000000)"
BEARER = "adbc.flight.sql.authorization_header"


@pytest.fixture
def start(alluvium):
    return lambda *options: serve(alluvium.binary, alluvium.warehouse, *options)


@pytest.fixture
def server(start):
    with start() as running:
        yield running


@pytest.fixture
def client(server):
    with server.connect() as connection:
        yield connection


def submit(raw, sql):
    return raw.get_flight_info(statement(sql))


def test_values_survive_as_parameters_and_as_results(client):
    columns = "i INT, s STRING, n DECIMAL(5, 2), d DATE, p TIMESTAMP, x BINARY, a ARRAY<STRING>"
    moment = datetime(2025, 1, 31, 12, tzinfo=UTC)
    row = (1, "'; --é", Decimal("1.50"), date(2025, 1, 31), moment, b"\0\xff", ["a", None])
    query(client, f"CREATE TABLE t ({columns})")
    with client.cursor() as cursor:
        cursor.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)", [row, (2, *[None] * 6)])
        assert cursor.rowcount == 2
        cursor.execute("SELECT :b - :a", pa.record_batch({"a": [1], "b": [10]}))
        assert cursor.fetchall() == [(9,)]
        with pytest.raises(Error, match="named exactly"):
            cursor.execute("SELECT :a - :b", pa.record_batch({"B": [1], "A": [10]}))
    assert query(client, "SELECT * FROM t WHERE i = ?", 1) == [row]
    assert query(client, "DELETE FROM t WHERE i > ?", 1) == [(1,)]
    with pytest.raises(Error, match="takes 1 parameters, and got 2"):
        query(client, "SELECT ?", 1, 2)


def test_days_arrive_as_durations(client):
    days = query(
        client, "SELECT INTERVAL 2 DAYS, array(INTERVAL -1 DAY), map('a', INTERVAL 3 DAYS)"
    )
    assert days == [(timedelta(2), [timedelta(-1)], [("a", timedelta(3))])]


def test_a_large_result_arrives_whole_or_ends_in_its_error(client):
    rows = query(client, "SELECT id, repeat(string(id), 200) FROM range(20000) ORDER BY id")
    assert rows == [(number, str(number) * 200) for number in range(20000)]
    with pytest.raises((Error, OSError), match="DIVIDE_BY_ZERO"):
        query(client, "SELECT 1 / (id - 99999) FROM range(100000)")


def test_a_batch_of_values_is_one_commit(client):
    query(client, "CREATE TABLE t (id INT NOT NULL, s STRING)")
    insert = "INSERT INTO t VALUES (?, upper(?))"
    with client.cursor() as cursor:
        with pytest.raises(Error, match="NOT_NULL"):
            cursor.executemany(insert, [(1, "a"), (None, "b"), (3, "c")])
        cursor.executemany(insert, [(n, "a" if n % 2 else None) for n in range(2000)])
        assert cursor.rowcount == 2000
    assert query(client, "SELECT count(DISTINCT id), count_if(s = 'A') FROM t") == [(2000, 1000)]
    assert query(client, "SELECT max(version) FROM (DESCRIBE HISTORY t)") == [(1,)]


def test_another_batch_that_fails_says_how_far_it_got(client):
    query(client, "CREATE TABLE t AS SELECT 0 AS id")
    with client.cursor() as cursor, pytest.raises(Error, match="row 2 of the parameters"):
        cursor.executemany("UPDATE t SET id = id + 6 DIV ?", [(1,), (0,), (3,)])
    assert query(client, "TABLE t") == [(6,)]


def test_without_autocommit_a_client_is_in_a_transaction(server, client):
    query(client, "CREATE TABLE t AS SELECT 1 AS id")
    with connect(server.url) as manual, manual.cursor() as cursor:
        for end, kept in [(manual.rollback, [(1,)]), (manual.commit, [(2,), (3,), (4,)])]:
            cursor.execute("DELETE FROM t")
            cursor.executemany("INSERT INTO t VALUES (?)", [(2,), (3,)])
            cursor.adbc_ingest("t", pa.table({"id": [4]}), mode="append")
            assert query(manual, "SELECT count(*) FROM t") == [(3,)]
            assert query(client, "TABLE t") == [(1,)]
            end()
            assert query(client, "SELECT * FROM t ORDER BY id") == kept
        with pytest.raises(Error, match="TRANSACTION_NOT_SUPPORTED"):
            query(manual, "DROP TABLE t")
        with pytest.raises(Error, match="TRANSACTION_ABORTED"):
            query(manual, "TABLE t")
        manual.rollback()
        manual.adbc_connection.set_autocommit(True)
        query(manual, "INSERT INTO t VALUES (5)")
    assert query(client, "SELECT max(version) FROM (DESCRIBE HISTORY t)") == [(2,)]


def test_a_commit_that_conflicts_says_so(server, client):
    query(client, "CREATE TABLE t AS SELECT 1 AS id")
    with connect(server.url) as manual:
        query(manual, "UPDATE t SET id = id + 1")
        query(client, "UPDATE t SET id = 10")
        with pytest.raises(Error, match="run the transaction again"):
            manual.commit()
    assert query(client, "TABLE t") == [(10,)]


def test_cells_of_a_notebook_are_not_one_statement(client):
    for second, cause in [("SELECT 1", "more than one"), ("-- MAGIC %run ./a", "Cell 2")]:
        with pytest.raises(Error, match=cause):
            query(client, f"SET a = 1\n-- COMMAND ----------\n{second}")


def test_a_statement_runs_once_however_it_is_fetched(server, client):
    query(client, "CREATE TABLE t (id INT)")
    with flight.connect(server.url) as raw, flight.connect(server.url) as other:
        submit(raw, "INSERT INTO t VALUES (1)")
        submit(raw, "EXPLAIN INSERT INTO t VALUES (0)")
        submit(raw, "EXPLAIN ANALYZE INSERT INTO t VALUES (2)")
        ticket = submit(raw, "INSERT INTO t VALUES (3)").endpoints[0].ticket
        for fetcher in (raw, other):
            assert fetcher.do_get(ticket).read_all()["num_affected_rows"].to_pylist() == [1]
    with client.cursor() as cursor:
        cursor.adbc_prepare("INSERT INTO t VALUES (0)")
        cursor.adbc_execute_schema("INSERT INTO t VALUES (0)")
    assert query(client, "SELECT * FROM t ORDER BY id") == [(1,), (2,), (3,)]


def test_each_client_has_its_own_session(server, client):
    query(client, "CREATE SCHEMA s")
    client.adbc_current_db_schema = "s"
    query(client, "SET TIME ZONE '+01:00'")
    both = "SELECT current_schema(), current_timezone()"
    with server.connect() as other:
        assert query(other, both) == [("default", "UTC")]
    assert query(client, both) == [("s", "+01:00")]
    assert client.adbc_current_db_schema == "s"


def test_ingest_makes_one_commit_in_each_mode(client):
    rows = pa.table({"id": range(30_000), "label": pa.array(["x"] * 30_000).dictionary_encode()})
    with client.cursor() as cursor:
        with pytest.raises(Error, match="TABLE_OR_VIEW_NOT_FOUND"):
            cursor.adbc_ingest("t", rows, mode="append")
        for mode, total in [("create", 1), ("append", 2), ("create_append", 3), ("replace", 1)]:
            assert cursor.adbc_ingest("t", rows.to_reader(1000), mode=mode) == 30_000
            assert query(client, "SELECT count(label) FROM t") == [(total * 30_000,)]
        with pytest.raises(Error, match="ALREADY_EXISTS"):
            cursor.adbc_ingest("t", rows, mode="create")
        with pytest.raises(Error, match="not supported"):
            cursor.adbc_ingest("u", rows, temporary=True)
    assert query(client, "SELECT max(version) FROM (DESCRIBE HISTORY t)") == [(3,)]


def test_each_batch_may_have_a_dictionary_of_its_own(client):
    labels = [pa.array([f"{part}-{n}" for n in range(100)]) for part in range(3)]
    keys = pa.array(range(100), pa.int8())
    column = pa.chunked_array([pa.DictionaryArray.from_arrays(keys, own) for own in labels])
    with client.cursor() as cursor:
        cursor.adbc_ingest("t", pa.table({"label": column}))
    assert query(client, "SELECT count(DISTINCT label) FROM t") == [(300,)]


def test_an_upload_that_breaks_off_commits_nothing(start):
    def batches():
        yield pa.record_batch({"id": [1]})
        raise OSError("the source broke")

    # With one place, a statement starts only when the upload before it is over.
    with start("--max-statements", "1") as server, server.connect() as client:
        query(client, "CREATE TABLE t (id BIGINT)")
        for _ in range(20):
            rows = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
            with client.cursor() as cursor, pytest.raises(Error, match="the source broke"):
                cursor.adbc_ingest("t", rows, mode="append")
        assert query(client, "TABLE t") == []


def test_compressed_rows_are_refused(server):
    rows = pa.table({"id": range(1000)})
    create = command("CommandStatementIngest", field(1, bytes([8, 1, 16, 1])) + field(2, b"t"))
    options = flight.FlightCallOptions(write_options=pa.ipc.IpcWriteOptions(compression="lz4"))
    with flight.connect(server.url) as raw, pytest.raises(NotImplementedError, match="compressed"):
        writer, _ = raw.do_put(create, rows.schema, options)
        writer.write_table(rows)
        writer.close()


def test_the_catalog_is_listed(client):
    query(client, "CREATE TABLE t (id INT NOT NULL, s STRING)")
    query(client, "CREATE VIEW v AS SELECT s FROM t")
    (catalog,) = client.adbc_get_objects().read_all().to_pylist()
    (schema,) = catalog["catalog_db_schemas"]
    tables = {
        (table["table_name"], table["table_type"]): [
            c["column_name"] for c in table["table_columns"]
        ]
        for table in schema["db_schema_tables"]
    }
    assert (catalog["catalog_name"], schema["db_schema_name"]) == ("main", "default")
    assert tables == {("t", "TABLE"): ["id", "s"], ("v", "VIEW"): ["s"]}
    wanted = pa.schema([pa.field("id", pa.int32(), nullable=False), ("s", pa.string())])
    assert client.adbc_get_table_schema("t") == wanted
    assert client.adbc_get_info()["vendor_name"] == "Alluvium"


def test_a_cancelled_statement_frees_its_place_and_commits_nothing(start):
    with start("--max-statements", "1") as server, server.connect() as client:
        with client.cursor() as cursor, pytest.raises(Error, match=r"(?i)cancel"):
            threading.Timer(1, cursor.adbc_cancel).start()
            cursor.execute(f"CREATE TABLE t AS {ENDLESS} WHERE id % 1000000 = 0")
        with flight.connect(server.url) as raw:
            info = submit(raw, ENDLESS)
            rows = raw.do_get(info.endpoints[0].ticket)
            assert rows.read_chunk().data.num_rows > 0
            list(raw.do_action(("CancelFlightInfo", field(1, info.serialize()))))
            assert query(client, "SHOW TABLES") == []
            # `read_all` would turn the cancellation into a KeyboardInterrupt.
            with pytest.raises(pa.ArrowCancelled):
                while True:
                    rows.read_chunk()


def test_limits_on_size_and_time(start):
    limits = ["--max-statement-size", "100", "--statement-timeout", "2s", "--max-statements", "1"]
    with start(*limits) as server, server.connect() as client:
        with pytest.raises(Error, match="STATEMENT_TOO_LARGE"):
            query(client, "SELECT 1" + " + 1" * 30)
        with pytest.raises(Error, match="STATEMENT_TIMEOUT"):
            query(client, f"SELECT max(id) FROM ({ENDLESS})")
        assert query(client, "SELECT 1") == [(1,)]


def test_clients_stay_inside_the_allowed_paths(start, tmp_path):
    for folder in ("open", "closed"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text("id\n1\n")
    with start("--allow-path", str(tmp_path / "open")) as server, server.connect() as client:
        assert query(client, f"SELECT * FROM read_files('{tmp_path}/open/a.csv')") == [(1,)]
        with pytest.raises(Error, match="ALLUVIUM_PATH_NOT_ALLOWED"):
            query(client, f"SELECT * FROM read_files('{tmp_path}/open/../closed/a.csv')")
        with pytest.raises(Error, match="CANNOT_MODIFY_CONFIG"):
            query(client, "SET fs.s3a.endpoint = http://127.0.0.1:9")


def test_read_only(alluvium, start):
    alluvium.run("CREATE TABLE t AS SELECT 1 AS id")
    with start("--read-only") as server, server.connect() as client:
        export = f"COPY t TO '{alluvium.warehouse}/t.csv'"
        for sql in ["DELETE FROM t", "DROP TABLE t", "EXPLAIN ANALYZE DELETE FROM t", export]:
            with pytest.raises(Error, match="ALLUVIUM_READ_ONLY"):
                query(client, sql)
        with client.cursor() as cursor, pytest.raises(Error, match="ALLUVIUM_READ_ONLY"):
            cursor.adbc_ingest("t", pa.table({"id": [2]}), mode="append")
        assert query(client, "TABLE t") == [(1,)]


def test_a_token_over_tls(start, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    trust = {"adbc.flight.sql.client_option.tls_root_certs": certificate.read_text()}
    with start(
        "--token", "s3cret", "--tls-cert", str(certificate), "--tls-key", str(key)
    ) as server:
        for right in [{BEARER: "Bearer s3cret"}, {"username": "me", "password": "s3cret"}]:
            with server.connect(trust | right) as client:
                assert query(client, "SELECT 1") == [(1,)]
        for wrong in [{}, {BEARER: "Bearer s3cre"}, {"username": "s3cret", "password": "no"}]:
            with (
                pytest.raises(Error, match="UNAUTHENTICATED"),
                server.connect(trust | wrong) as bad,
            ):
                query(bad, "SELECT 1")


def test_a_server_makes_a_token_that_only_its_owner_can_read(alluvium):
    with serve(alluvium.binary, alluvium.warehouse, makes_token=True) as server:
        file = Path(server.process.stderr.readline().removeprefix("The token is in ").strip())
        token = file.read_text()
        assert file.stat().st_mode & 0o777 == 0o600
        with pytest.raises(Error, match="UNAUTHENTICATED"), server.connect() as stranger:
            query(stranger, "SELECT 1")
        with server.connect({BEARER: f"Bearer {token}"}) as client:
            assert query(client, "SELECT 1") == [(1,)]
        server.process.send_signal(signal.SIGTERM)
        assert token not in server.process.communicate(timeout=60)[1]
        assert not file.exists()


def test_an_open_address_needs_a_token(alluvium):
    command = [alluvium.binary, "serve", "--listen", "0.0.0.0:0"]
    process = subprocess.run(command, env={}, capture_output=True, text=True, timeout=60)
    assert (process.returncode, process.stderr[:23]) == (2, "Error: [TOKEN_REQUIRED]")


def test_shutdown_lets_a_running_statement_finish(server):
    with flight.connect(server.url) as raw:
        rows = raw.do_get(submit(raw, "SELECT * FROM range(5000000)").endpoints[0].ticket)
        first = rows.read_chunk().data.num_rows
        server.process.send_signal(signal.SIGTERM)
        assert first + rows.read_all().num_rows == 5_000_000
        assert server.process.wait(60) == 0


def test_jdbc(start):
    jar = CACHE / "jars" / f"flight-sql-jdbc-driver-{JDBC_VERSION}.jar"
    if not jar.exists():
        artifact = f"-Dartifact=org.apache.arrow:flight-sql-jdbc-driver:{JDBC_VERSION}"
        copy = ["dependency:copy", artifact, f"-DoutputDirectory={jar.parent}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", *copy], check=True)
    java = ["java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-Dfile.encoding=UTF-8"]
    client = ["-Duser.timezone=UTC", "-cp", jar, Path(__file__).with_name("jdbc") / "Client.java"]
    with start("--token", "s3cret") as server:
        url = server.url.replace("grpc", "jdbc:arrow-flight-sql") + "?useEncryption=false"
        printed = subprocess.check_output([*java, *client, url, "s3cret"], text=True, timeout=300)
    assert printed.splitlines() == [
        "2",
        "1",
        "[1, é, 1.50, 3, '; --, 9.99]",
        "[3, DELETE]",
        "2",
        "[2021-01-02 03:04:05.678, 1960-01-02 03:04:05]",
        "true 16777216",
        "Alluvium`",
        "[main]",
        "[shop]",
        "[t, TABLE]",
        "[id, INTEGER, 0, name, VARCHAR, 1, price, DECIMAL, 1]",
        "[]",
        "true",
    ]
