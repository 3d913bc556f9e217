"""A scratch warehouse, and the binary's runs on it."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Warehouse:
    binary: Path
    folder: Path
    environment: dict[str, str] | None = None
    has_peers: bool = False

    def command(self, *arguments: str) -> list[str]:
        options = ["--warehouse", str(self.folder / "warehouse"), "--format", "json"]
        return [str(self.binary), *options, *arguments]

    def run(self, *arguments: str) -> tuple[list[Any], list[str]]:
        """Each result's rows, and the lines of standard error, of which the last has the peak."""
        output, notes = run_measured(self.command(*arguments), self.environment)
        return [json.loads(line) for line in output], notes

    def sql(self, *statements: str) -> list[tuple[Any, float]]:
        """The rows and the seconds of each statement, in one session."""
        results, notes = self.run("--timing", *(w for sql in statements for w in ("-c", sql)))
        return list(zip(results, elapsed(notes), strict=True))

    @contextmanager
    def watching(self) -> Iterator[Iterator[Any]]:
        """The rows that a watch shows after its first round."""
        command = self.command("refresh", "--watch", f"{POLL_SECONDS * 1000:.0f}ms")
        with subprocess.Popen(command, env=self.environment, stdout=subprocess.PIPE) as watch:
            assert watch.stdout
            try:
                watch.stdout.readline()
                yield (row for line in watch.stdout for row in json.loads(line))
            finally:
                watch.kill()


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        sys.exit(f"expected {wanted}, and found {found}")


def run_measured(
    command: list[str], environment: dict[str, str] | None = None
) -> tuple[list[str], list[str]]:
    """The lines of standard output, and the notes of standard error."""
    peak = [sys.executable, str(Path(__file__).with_name("peak.py"))]
    done = subprocess.run([*peak, *command], env=environment, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout.splitlines(), done.stderr.splitlines()


def elapsed(notes: list[str]) -> list[float]:
    return [float(line.split()[1]) for line in notes if line.startswith("Elapsed ")]


def peak_mib(notes: list[str]) -> int:
    return int(notes[-1].split()[1]) >> 20
