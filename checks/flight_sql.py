"""`alluvium serve` on a free loopback port, and ADBC connections to it."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adbc_driver_flightsql.dbapi import Connection, connect


@dataclass
class Server:
    process: subprocess.Popen[str]
    url: str

    def connect(self, options: dict[str, str] | None = None) -> Connection:
        return connect(self.url, db_kwargs=options, autocommit=True)


@contextmanager
def serve(binary: Path, warehouse: Path | str, *options: str) -> Iterator[Server]:
    command = [str(binary), "serve", "--warehouse", str(warehouse), "--listen", "127.0.0.1:0"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            line = process.stderr.readline()
            assert line.startswith("Listening on "), line
            yield Server(process, line.split()[-1])
        finally:
            process.kill()


def query(connection: Connection, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetchall()
