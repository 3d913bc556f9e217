"""A statement that cannot finish commits nothing and leaves no spill files."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from engines import TIMEOUT_SECONDS, rows

ROWS = 100_000


@pytest.fixture
def filled(alluvium, table, mode):
    alluvium.run(
        f"CREATE TABLE {table} TBLPROPERTIES ({mode}) AS SELECT id, '' AS text FROM range({ROWS})"
    )
    return table


def assert_unchanged(alluvium, table):
    assert table.version() == 0
    assert rows(alluvium.query(f"SELECT count(*), max(text) FROM {table}")) == [(ROWS, "")]


def test_a_write_that_the_disk_refuses(alluvium, filled):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    process = subprocess.run(
        alluvium.command(f"UPDATE {filled} SET text = uuid() WHERE id > 0"),
        capture_output=True,
        preexec_fn=limit_file_size,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 1
    assert b"File too large" in process.stderr
    assert_unchanged(alluvium, filled)


def has_open_file(pid, folder):
    """Spill files have no names in their folder."""
    files = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
    return any(Path(file).is_relative_to(folder) for file in files)


def test_a_merge_that_is_cancelled_while_it_spills(alluvium, filled, tmp_path):
    spill = tmp_path / "spill"
    spill.mkdir()
    merge = f"""MERGE INTO {filled} t USING (SELECT id, uuid() AS text FROM range(100000000)) s
        ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"""
    command = [*alluvium.command(merge), "--memory-limit", "64M", "--threads", "2"]
    environment = {**os.environ, "TMPDIR": str(spill)}

    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not has_open_file(process.pid, spill):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            _, message = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()

    assert process.returncode > 0 and message.startswith(b"Error: ")
    assert list(spill.iterdir()) == []
    assert_unchanged(alluvium, filled)
