"""Reads and rewrites the part of the sqllogictest format that docs/testing.md describes."""

import re
from dataclasses import dataclass
from itertools import groupby, takewhile

SKIP_FILE = re.compile(r"^# skip file on spark: \S", re.MULTILINE)
CLASS_NAMES = re.compile(r"[A-Z][A-Z0-9_.|]+")
SEPARATOR = "----"


class FormatError(Exception):
    """A file breaks the conventions."""


@dataclass(frozen=True)
class Failure:
    """A statement's error message."""

    message: str

    def matches(self, pattern: str) -> bool:
        if CLASS_NAMES.fullmatch(pattern):
            pattern = rf"\[(?:{pattern})[\].]"
        return pattern != "" and re.search(pattern, self.message) is not None

    def pattern(self) -> str:
        """What a record would have to expect: the root cause's class, or else the first words."""
        if classes := re.findall(r"^\[([A-Z][A-Z0-9_]+)[\].]", self.message, re.MULTILINE):
            return str(classes[-1])
        return " ".join(map(re.escape, self.message.split()[:6]))


@dataclass(frozen=True)
class Rows:
    """A query's printed result."""

    letters: str
    schema: str
    rows: list[str]


@dataclass(frozen=True)
class Record:
    """One statement or query with its expectation; `start` and `end` index the file's lines."""

    start: int
    end: int
    condition: str | None
    header: list[str]
    sql: str
    results: list[str]

    @property
    def expects_error(self) -> bool:
        return self.header[1:2] == ["error"]

    @property
    def expects_rows(self) -> bool:
        return self.header[0] == "query" and not self.expects_error

    def lines(self) -> list[str]:
        results = [SEPARATOR, *self.results] if self.expects_rows else []
        return [" ".join(self.header), *self.sql.split("\n"), *results]

    def expecting(self, outcome: Rows | Failure | None) -> "Record":
        """This record as it must read for `outcome` to pass. `None` is success, rows unread."""
        header, results = ["statement", "ok"], []
        if isinstance(outcome, Failure):
            pattern = " ".join(self.header[2:])
            known = self.expects_error and outcome.matches(pattern)
            header = self.header if known else [self.header[0], "error", outcome.pattern()]
        elif isinstance(outcome, Rows):
            options = [word for word in ("rowsort", "nosort", "schema") if word in self.header]
            header = ["query", outcome.letters, *options]
            results = sorted(outcome.rows) if "rowsort" in options else outcome.rows
            if "schema" in options:
                results = [outcome.schema, *results]
        return Record(self.start, self.end, self.condition, header, self.sql, results)


def parse(lines: list[str]) -> list[Record]:
    """The records among `lines`, which blank lines separate."""
    records: list[Record] = []
    for filled, group in groupby(range(len(lines)), key=lambda index: lines[index] != ""):
        block = list(group)
        preamble = list(takewhile(_is_preamble, (lines[index] for index in block)))
        if not filled or len(preamble) == len(block):
            continue
        record = _record(lines, block[len(preamble)], block[-1] + 1, preamble)
        explained = any(line.startswith("#") for line in preamble)
        continues = bool(records) and records[-1].condition is not None
        if record.condition == "skipif spark" and not (explained or continues):
            raise FormatError(f"line {record.start}: give the reason in a comment above skipif")
        records.append(record)
    return records


def _is_preamble(line: str) -> bool:
    return line.startswith(("#", "skipif ", "onlyif "))


def _record(lines: list[str], start: int, end: int, preamble: list[str]) -> Record:
    conditions = [line for line in preamble if not line.startswith("#")]
    if conditions not in ([], ["skipif spark"], ["onlyif spark"]):
        raise FormatError(f"line {start}: expected one of `skipif spark` and `onlyif spark`")
    header = lines[start].split()
    if header[:1] != ["query"] and header[:2] not in (["statement", "ok"], ["statement", "error"]):
        raise FormatError(
            f"line {start + 1}: expected `statement ok`, `statement error` or `query`"
        )
    body = lines[start + 1 : end]
    sql = list(takewhile(lambda line: line != SEPARATOR, body))
    condition = conditions[0] if conditions else None
    return Record(start, end, condition, header, "\n".join(sql), body[len(sql) + 1 :])


def rewritten(lines: list[str], records: list[Record]) -> list[str]:
    """`lines` with each of `records` in place of the record that it came from."""
    result = list(lines)
    for record in reversed(records):
        result[record.start : record.end] = record.lines()
    return result
