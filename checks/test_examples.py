"""The library's examples, which `cargo test` builds beside the binary."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest


@pytest.fixture
def examples(alluvium):
    return alluvium.binary.with_name("examples")


def cells(printed):
    return [line.replace("|", " ").split() for line in printed.splitlines() if line.startswith("|")]


def test_upsert(examples):
    printed = subprocess.check_output([examples / "upsert"], text=True, timeout=120)
    assert printed.startswith("1 updated, 1 inserted")
    assert cells(printed)[1:] == [["flour", "10"], ["salt", "10"], ["yeast", "2"]]


def test_change_feed(examples):
    printed = subprocess.check_output([examples / "change_feed"], text=True, timeout=120)
    assert sorted(row for row in cells(printed) if row[0] != "id") == [
        ["1", "100", "update_preimage", "1"],
        ["1", "70", "update_postimage", "1"],
        ["2", "100", "delete", "2"],
    ]


def test_http_service(examples, tmp_path):
    command = [examples / "http_service", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        address = service.stdout.readline().strip().removeprefix("http://")

        def call(note=None):
            with closing(HTTPConnection(address, timeout=120)) as connection:
                connection.request("POST" if note else "GET", "/notes/ideas", note)
                response = connection.getresponse()
                return response.status, response.read()

        try:
            notes = [f"it's {number}" for number in range(8)]
            with ThreadPoolExecutor(4) as threads:
                assert {status for status, _ in threads.map(call, notes)} == {200}
            assert call("long" * 30)[0] == 400
            assert sorted(row["note"] for row in json.loads(call()[1])) == notes
        finally:
            service.kill()
