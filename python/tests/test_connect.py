import datetime as dt
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import alluvium

ENDLESS = "SELECT count(*) FROM range(1000000000000000) WHERE hash(id) = 0 AND hash(id, 1) = 0"


def one(db, sql, params=None):
    ((value,),) = db.sql(sql, params).fetchall()
    return value


def test_a_statement_has_run_and_a_query_keeps_its_version(db):
    db.sql("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2)")
    before = db.sql("SELECT id FROM t ORDER BY id")
    assert db.sql("DELETE FROM t WHERE id = ?", [1]).rowcount == 1
    assert before.fetchall() == before.fetchall() == [(1,), (2,)]
    assert list(db.table("t")) == [(2,)]
    assert (before.fetchone(), before.fetchall(), before.fetchone()) == ((1,), [(2,)], None)


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        -(2**63),
        Decimal(2**64),
        0.1,
        Decimal("-12.50"),
        "'; DROP TABLE t; -- ${x} \\ \0 é",
        b"\0\xff",
        dt.date(1, 1, 1),
        dt.datetime(2024, 2, 29, 1, 2, 3, 4),
        dt.datetime(2024, 2, 29, tzinfo=dt.timezone(dt.timedelta(hours=-3))),
        dt.timedelta(days=-1, microseconds=1),
        [1, None, 3],
        {"a": 1, "b": ["x"]},
    ],
    ids=repr,
)
def test_a_parameter_comes_back_as_it_was(db, value):
    assert one(db, "SELECT ?", [value]) == one(db, "SELECT :v", {"v": value}) == value


@pytest.mark.parametrize(
    ("sql", "params", "kind", "error_class"),
    [
        ("SELEC 1", None, alluvium.ProgrammingError, "PARSE_SYNTAX_ERROR"),
        ("TABLE nothing", None, alluvium.ProgrammingError, "TABLE_OR_VIEW_NOT_FOUND"),
        ("SELECT 1 / id FROM range(1)", None, alluvium.DataError, "DIVIDE_BY_ZERO"),
        ("SELECT :a", None, alluvium.ProgrammingError, "UNBOUND_SQL_PARAMETER"),
        ("SELECT ?", [object()], alluvium.ProgrammingError, "INVALID_PYTHON_VALUE"),
        ("SELECT ?", [1, 2], alluvium.ProgrammingError, "INVALID_PYTHON_VALUE"),
        ("SELECT ?", "ab", alluvium.ProgrammingError, "INVALID_PYTHON_VALUE"),
        ("SELECT DATE '+12345-01-01'", None, alluvium.ProgrammingError, "INVALID_PYTHON_VALUE"),
        (
            "CREATE TABLE n (a INT NOT NULL); INSERT INTO n SELECT nullif(id, 0) FROM range(1)",
            None,
            alluvium.IntegrityError,
            "DELTA_NOT_NULL_CONSTRAINT_VIOLATED",
        ),
    ],
)
def test_an_error_has_its_class(db, sql, params, kind, error_class):
    with pytest.raises(kind) as raised:
        db.sql(sql, params).fetchall()
    assert raised.value.error_class == error_class


def test_options_of_connect(tmp_path):
    with alluvium.connect(tmp_path, read_only=True) as db, pytest.raises(alluvium.Error) as raised:
        db.sql("CREATE TABLE t (a INT)")
    assert raised.value.error_class == "ALLUVIUM_READ_ONLY"
    with pytest.raises(alluvium.InterfaceError):
        db.sql("SELECT 1")
    with pytest.raises(alluvium.ProgrammingError, match="no size"):
        alluvium.connect(memory_limit="much")
    lax = alluvium.connect(memory_limit="1G", threads=1, settings={"spark.sql.ansi.enabled": False})
    assert one(lax, "SELECT 1 / 0") is None


def test_db_api(db):
    cursor = db.cursor()
    cursor.execute("CREATE TABLE t (id INT, price DECIMAL(6, 2))")
    assert cursor.description is None
    for misfits in ([(1, 2, 3)] * 2, [(1,)] * 2):
        with pytest.raises(alluvium.ProgrammingError):
            cursor.executemany("INSERT INTO t VALUES (?, ?)", misfits)
    cursor.executemany("INSERT INTO t VALUES (?, ?)", ((n, Decimal(n) / 4) for n in range(5)))
    assert (cursor.rowcount, one(db, "SELECT max(version) FROM (DESCRIBE HISTORY t)")) == (5, 1)
    cursor.execute("SELECT * FROM t WHERE id > ? ORDER BY id", (0,))
    assert [column[1] for column in cursor.description] == [alluvium.NUMBER] * 2
    assert cursor.description[1][4:6] == (6, 2)
    assert cursor.fetchone() == (1, Decimal("0.25"))
    assert [len(cursor.fetchmany(2)), len(cursor.fetchall()), cursor.fetchone()] == [2, 1, None]
    with pytest.raises(alluvium.NotSupportedError):
        db.rollback()
    db.rollback()
    with pytest.raises(alluvium.DataError):
        cursor.execute("SELECT 1 / id FROM t")
    db.rollback()
    with pytest.raises(alluvium.DataError):
        cursor.execute("DELETE FROM t WHERE id = 4; SELECT 1 / id FROM t; SELECT 1")
    with pytest.raises(alluvium.NotSupportedError):
        db.rollback()


def test_a_transaction_ends_by_commit_rollback_or_close(db, tmp_path):
    db.sql("CREATE TABLE t (id INT)")
    with alluvium.connect(tmp_path / "warehouse") as writer:
        for end, count in [(writer.rollback, 0), (writer.commit, 2), (writer.close, 2)]:
            before = one(db, "SELECT count(*) FROM t")
            writer.begin().executemany("INSERT INTO t VALUES (?)", [(1,), (2,)])
            assert writer.in_transaction
            assert one(writer, "SELECT count(*) FROM t") == before + 2
            assert one(db, "SELECT count(*) FROM t") == before
            end()
            assert one(db, "SELECT count(*) FROM t") == count

    db.sql("BEGIN TRANSACTION; DELETE FROM t")
    with pytest.raises(alluvium.NotSupportedError):
        db.sql("DROP TABLE t")
    with pytest.raises(alluvium.Error, match="only ROLLBACK"):
        db.commit()
    db.rollback()
    assert (db.in_transaction, one(db, "SELECT count(*) FROM t")) == (False, 2)


def test_rows_do_not_just_end_after_a_failure(db):
    rows = iter(db.sql("SELECT 1 / (id - 100000) FROM range(0, 200000, 1, 1)"))
    for _ in range(2):
        with pytest.raises(alluvium.Error):
            list(rows)


def test_a_result_streams(db):
    endless = db.sql("SELECT id FROM range(1000000000000000)")
    assert pa.RecordBatchReader.from_stream(endless).read_next_batch().num_rows > 0
    assert len(endless.fetchmany(3)) == 3
    assert "first 20 rows" in repr(endless)


def test_a_result_is_shown_as_text(db):
    result = db.sql("SELECT '<b>&' AS `<i>`, ? AS bell", ["\x1b[2J"])
    assert "<td>&lt;b&gt;&amp;</td>" in result._repr_html_()
    assert "<i>" not in result._repr_html_()
    assert "\x1b" not in repr(result)


def test_threads_share_a_connection(db):
    db.sql("CREATE TABLE t (n INT)")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: db.sql("INSERT INTO t VALUES (?)", [n]), range(12)))
    assert one(db, "SELECT sum(n) FROM t") == 66


def test_ctrl_c_and_interrupt_stop_a_statement(db):
    # Python sets no handler in a process that a shell has started in the background.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        db.sql(f"CREATE TABLE t AS SELECT ({ENDLESS}) AS n")
    threading.Timer(0.2, db.interrupt).start()
    with pytest.raises(alluvium.OperationalError, match="CANCELLED"):
        db.sql(ENDLESS).fetchall()
    assert db.sql("SHOW TABLES").fetchall() == []


def test_a_notebook_shows_progress(db, monkeypatch):
    shown = []

    class Notebook:
        kernel = None

        def __getattr__(self, name):
            return self

        def __call__(self, *parts, **options):
            shown.extend(part["text/html"] for part in parts)
            return self

    monkeypatch.setitem(sys.modules, "IPython", Notebook())
    db.create_function("nap", lambda: time.sleep(2.3) or 1, [], int, side_effects=True)
    assert one(db, "SELECT nap()") == 1
    assert "<progress" in shown[0]
    assert shown[-1] == ""


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_connects_again(db):
    assert one(db, "SELECT 1") == 1
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(alluvium.InterfaceError, match="fork"):
                db.sql("SELECT 1")
            status = one(alluvium.connect(), "SELECT 7")
        finally:
            os._exit(status)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_functions(db):
    def words(text: str, limit: int) -> list[str]:
        return text.split()[:limit]

    db.create_function("words", words)
    db.create_function("twice", lambda a: pc.multiply(a, 2), ["BIGINT"], "BIGINT", type="arrow")
    db.create_function("known", lambda a: a is not None, None, bool, null_handling="special")
    db.create_function("inner_sql", lambda n: one(db, "SELECT ? + 1", [n]), [int], int)
    row = "SELECT words('a b c', 2), words(NULL, 1), known(NULL), inner_sql(1)"
    assert db.sql(row).fetchall() == [(["a", "b"], None, False, 2)]
    assert one(db, "SELECT sum(twice(id)) FROM range(20000)") == 20000 * 19999
    db.remove_function("words")
    with pytest.raises(alluvium.ProgrammingError, match="words"):
        db.sql(row)


@pytest.mark.parametrize(
    "result", [lambda n: 1 // 0, lambda n: "x", lambda n: 0.5, lambda n: 2**40]
)
def test_a_function_that_fails_writes_nothing(db, result):
    db.create_function("f", result, [int], "INT")
    with pytest.raises(alluvium.Error, match="FAILED_EXECUTE_UDF"):
        db.sql("CREATE TABLE t AS SELECT f(id) AS n FROM range(3)")
    assert db.sql("SHOW TABLES").fetchall() == []


def test_the_command_and_no_other_package():
    command = [sys.executable, "-m", "alluvium", "--format", "csv", "-c"]
    assert subprocess.check_output([*command, "SELECT 1 AS n"]) == b"n\n1\n"
    assert subprocess.run([*command, "SELEC"], capture_output=True).returncode == 1
    program = "import alluvium; print(alluvium.connect().sql('SELECT ?', [1]).fetchall())"
    assert subprocess.check_output([sys.executable, "-S", "-c", program]) == b"[(1,)]\n"
