"""The command line as a process that stays, and is given one statement at a time."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from uuid import uuid4

from engines import Alluvium
from servers import Server, environment


def in_store(alluvium: Alluvium, server: Server, *others: Server) -> Alluvium:
    """With a new warehouse in the first store, and the environment for all of them."""
    warehouse = f"{server.url}/{uuid4()}"
    return replace(alluvium, warehouse=warehouse, environment=environment(server, *others))


@dataclass
class Session:
    process: subprocess.Popen[str]

    def send(self, *statements: str) -> None:
        assert self.process.stdin
        self.process.stdin.write("".join(f"{statement};\n" for statement in statements))
        self.process.stdin.flush()

    def receive(self) -> list[tuple[Any, ...]]:
        """The rows of the next statement, which must succeed."""
        assert self.process.stdout and self.process.stderr
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return [tuple(row.values()) for row in json.loads(line)]

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        self.send(sql)
        return self.receive()

    def kill(self) -> int:
        """Returns how many more statements the process had acknowledged."""
        assert self.process.stdout and self.process.stderr
        assert self.process.poll() is None, self.process.stderr.read()
        self.process.kill()
        return len(self.process.stdout.readlines())


@contextmanager
def session(alluvium: Alluvium) -> Iterator[Session]:
    command = [str(alluvium.binary), "--warehouse", str(alluvium.warehouse), "--format", "json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=alluvium.environment, stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield Session(process)
        finally:
            process.kill()
