"""Tables with very large logs. Only the two files that the query needs exist."""

import json
import uuid
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .data import CACHE, cached
from .tasks import Query

ROWS_PER_FILE = 100
FILES_PER_COMMIT = 10
ROW_GROUP_ROWS = 100_000

Action = dict[str, Any]

COLUMNS = {"id": "long", "amount": "double", "label": "string"}
FIELDS = [{"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in COLUMNS.items()]
CREATE: list[Action] = [
    {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
    {
        "metaData": {
            "id": str(uuid.UUID(int=1)),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": FIELDS}),
            "partitionColumns": [],
            "configuration": {},
        }
    },
]

STRINGS = pa.map_(pa.string(), pa.string())
CHECKPOINT = pa.schema(
    {
        "protocol": pa.struct({"minReaderVersion": pa.int32(), "minWriterVersion": pa.int32()}),
        "metaData": pa.struct(
            {
                "id": pa.string(),
                "format": pa.struct({"provider": pa.string(), "options": STRINGS}),
                "schemaString": pa.string(),
                "partitionColumns": pa.list_(pa.string()),
                "configuration": STRINGS,
            }
        ),
        "add": pa.struct(
            {
                "path": pa.string(),
                "partitionValues": STRINGS,
                "size": pa.int64(),
                "modificationTime": pa.int64(),
                "dataChange": pa.bool_(),
                "stats": pa.string(),
            }
        ),
    }
)


def checkpointed(files: int) -> Query:
    """A query on a table whose checkpoint lists `files` files."""

    def write_log(log: Path, add: Callable[[int], Action]) -> None:
        with pq.ParquetWriter(log / f"{0:020}.checkpoint.parquet", CHECKPOINT) as writer:
            for start in range(0, files, ROW_GROUP_ROWS):
                adds = map(add, range(start, min(start + ROW_GROUP_ROWS, files)))
                actions = list(chain([] if start else CREATE, adds))
                writer.write_table(pa.Table.from_pylist(actions, CHECKPOINT))
        (log / "_last_checkpoint").write_text(json.dumps({"version": 0, "size": files + 2}))
        _commit(log, 0, CREATE)

    return _query(f"checkpoint-{files}", files, write_log)


def uncheckpointed(commits: int) -> Query:
    """A query on a table of `commits` JSON commits."""

    def write_log(log: Path, add: Callable[[int], Action]) -> None:
        for version in range(commits):
            numbers = range(version * FILES_PER_COMMIT, (version + 1) * FILES_PER_COMMIT)
            _commit(log, version, [*([] if version else CREATE), *map(add, numbers)])

    return _query(f"commits-{commits}", commits * FILES_PER_COMMIT, write_log)


def _query(
    name: str, files: int, write_log: Callable[[Path, Callable[[int], Action]], None]
) -> Query:
    first = files // 2

    def fill(folder: Path) -> None:
        sizes = {number: _write_data_file(folder, number) for number in (first, first + 1)}
        (folder / "_delta_log").mkdir()
        write_log(folder / "_delta_log", lambda number: _add(number, sizes.get(number, 2000)))

    low = first * ROWS_PER_FILE + ROWS_PER_FILE // 2
    sql = (
        f"SELECT count(*), sum(amount) FROM events WHERE id BETWEEN {low} AND {low + ROWS_PER_FILE}"
    )
    return Query(sql, (cached(CACHE / name / "events", fill),))


def _file_name(number: int) -> str:
    return f"part-00000-{uuid.uuid5(uuid.NAMESPACE_OID, str(number))}-c000.snappy.parquet"


def _row(id: int) -> dict[str, Any]:
    return {"id": id, "amount": id / 4, "label": f"event {id:012}"}


def _write_data_file(folder: Path, number: int) -> int:
    path = folder / _file_name(number)
    ids = range(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
    pq.write_table(pa.Table.from_pylist(list(map(_row, ids))), path)
    return path.stat().st_size


def _add(number: int, size: int) -> Action:
    stats = {
        "numRecords": ROWS_PER_FILE,
        "minValues": _row(number * ROWS_PER_FILE),
        "maxValues": _row((number + 1) * ROWS_PER_FILE - 1),
        "nullCount": dict.fromkeys(COLUMNS, 0),
    }
    return {
        "add": {
            "path": _file_name(number),
            "partitionValues": {},
            "size": size,
            "modificationTime": 1_700_000_000_000 + number,
            "dataChange": True,
            "stats": json.dumps(stats, separators=(",", ":")),
        }
    }


def _commit(log: Path, version: int, actions: list[Action]) -> None:
    (log / f"{version:020}.json").write_text("".join(f"{json.dumps(a)}\n" for a in actions))
