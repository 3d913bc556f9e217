"""Tables of events whose logs are written directly, most of them very large."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from .data import CACHE, cached
from .tasks import Query, Vacuum

ROWS_PER_FILE = 100
FILES_PER_COMMIT = 10
ROW_GROUP_ROWS = 100_000
DATA_FOLDER = "data"
LONG_AGO_SECONDS = 1_700_000_000
# File systems limit the links to one file.
LINKS_PER_FILE = 1000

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
    return _query(f"checkpoint-{files}", files, lambda log, add: _checkpoint(log, files, add))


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
    """Only the two files that the query needs exist."""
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


def present(files: int) -> Path:
    """A table whose checkpoint lists `files` files. All exist, but as links to a few."""

    def fill(folder: Path) -> None:
        data = folder / DATA_FOLDER
        data.mkdir()
        for first in range(0, files, LINKS_PER_FILE):
            _write_data_file(data, first)
            for number in range(first + 1, min(first + LINKS_PER_FILE, files)):
                (data / _file_name(number)).hardlink_to(data / _file_name(first))
        (folder / "_delta_log").mkdir()
        _checkpoint(folder / "_delta_log", files, partial(_add_present, folder))

    return cached(CACHE / f"present-{files}" / "events", fill)


def after_delete(files: int, one_in: int) -> Path:
    """`present(files)`, with a second version that removes one file in `one_in`."""
    table = present(files)

    def fill(folder: Path) -> None:
        log = shutil.copytree(table / "_delta_log", folder / "_delta_log")
        (folder / DATA_FOLDER).symlink_to(table / DATA_FOLDER)
        _commit(log, 1, (_remove(_add_present(table, n)) for n in range(0, files, one_in)))

    return cached(table.with_name(f"deleted-{one_in}"), fill)


def _add_present(table: Path, number: int) -> Action:
    return _add(number, (table / DATA_FOLDER / _file_name(number)).stat().st_size, DATA_FOLDER)


def littered(removed: int) -> Vacuum:
    """A table that let `removed` files go long ago, and keeps a hundredth as many."""
    kept = removed // 100 + 1

    def fill_live(folder: Path) -> None:
        for number in range(kept):
            _write_data_file(folder, number)

    live = cached(CACHE / f"littered-{removed}" / "live", fill_live)

    def fill(folder: Path) -> None:
        shutil.copytree(live, folder, dirs_exist_ok=True)
        files = [folder / _file_name(number) for number in range(kept + removed)]
        for file in files[kept:]:
            shutil.copyfile(files[0], file)
        adds = [_add(number, file.stat().st_size) for number, file in enumerate(files)]
        _commit(folder / "_delta_log", 0, [*CREATE, *adds])
        _commit(folder / "_delta_log", 1, map(_remove, adds[kept:]))
        DeltaTable(folder).create_checkpoint()
        for file in folder.rglob("*"):
            os.utime(file, (LONG_AGO_SECONDS, LONG_AGO_SECONDS))

    return Vacuum(cached(live.with_name("events"), fill), live)


def _checkpoint(log: Path, files: int, add: Callable[[int], Action]) -> None:
    with pq.ParquetWriter(log / f"{0:020}.checkpoint.parquet", CHECKPOINT) as writer:
        for start in range(0, files, ROW_GROUP_ROWS):
            adds = map(add, range(start, min(start + ROW_GROUP_ROWS, files)))
            actions = list(chain([] if start else CREATE, adds))
            writer.write_table(pa.Table.from_pylist(actions, CHECKPOINT))
    (log / "_last_checkpoint").write_text(json.dumps({"version": 0, "size": files + 2}))
    _commit(log, 0, CREATE)


def _file_name(number: int) -> str:
    return f"part-00000-{uuid.uuid5(uuid.NAMESPACE_OID, str(number))}-c000.snappy.parquet"


def _row(id: int) -> dict[str, Any]:
    return {"id": id, "amount": id / 4, "label": f"event {id:012}"}


def _write_data_file(folder: Path, number: int) -> int:
    path = folder / _file_name(number)
    ids = range(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)
    pq.write_table(pa.Table.from_pylist(list(map(_row, ids))), path)
    return path.stat().st_size


def _add(number: int, size: int, folder: str = "") -> Action:
    stats = {
        "numRecords": ROWS_PER_FILE,
        "minValues": _row(number * ROWS_PER_FILE),
        "maxValues": _row((number + 1) * ROWS_PER_FILE - 1),
        "nullCount": dict.fromkeys(COLUMNS, 0),
    }
    return {
        "add": {
            "path": str(Path(folder, _file_name(number))),
            "partitionValues": {},
            "size": size,
            "modificationTime": LONG_AGO_SECONDS * 1000 + number,
            "dataChange": True,
            "stats": json.dumps(stats, separators=(",", ":")),
        }
    }


def _remove(add: Action) -> Action:
    kept = {key: add["add"][key] for key in ("path", "partitionValues", "size", "dataChange")}
    when = LONG_AGO_SECONDS * 1000
    return {"remove": {**kept, "deletionTimestamp": when, "extendedFileMetadata": True}}


def _commit(log: Path, version: int, actions: Iterable[Action]) -> None:
    log.mkdir(exist_ok=True)
    (log / f"{version:020}.json").write_text("".join(f"{json.dumps(a)}\n" for a in actions))
