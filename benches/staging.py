"""Gives a job its own copy of the table that it changes."""

import json
import os
import shutil
from pathlib import Path

from .data import cached
from .engines import PEERS, measure
from .logs import DATA_FOLDER
from .tasks import (
    Append,
    Convert,
    Delete,
    Job,
    Load,
    LoadCsv,
    Query,
    QueryAfter,
    Recluster,
    Remote,
    Restore,
    ShallowClone,
    Vacuum,
)


def stage(job: Job, deletion_vectors: bool) -> None:
    match job.task:
        case Query() | Load() | LoadCsv() | Append():
            pass
        case Vacuum(table):
            # Deleting a link would be less work than deleting a file.
            shutil.copytree(table, job.target)
        case ShallowClone(table):
            _copy_log(table, job.original)
        case Restore(table):
            _copy_log(table, job.target)
        case Convert(source):
            _link(source, job.target, deletion_vectors=False)
        case QueryAfter(layout) | Recluster(layout):
            _link(layout.table, job.target, deletion_vectors)
        case Remote(table):
            _link(table, job.target, deletion_vectors)
            if deletion_vectors:
                _write_checksums(job.target / "_delta_log")
        case task:
            _link(task.table, job.target, deletion_vectors)


def with_deleted(table: Path, predicate: str) -> Path:
    """A table of the same name and files, whose deletion vectors Sail has written."""

    def fill(folder: Path) -> None:
        job = Job(Delete(table, predicate), folder, None, None)
        stage(job, deletion_vectors=True)
        measure(PEERS["pysail"], job)
        job.target.rename(folder / table.name)

    return cached(table.with_name(f"{table.name}-deleted"), fill) / table.name


def _copy_log(table: Path, target: Path) -> None:
    shutil.copytree(table / "_delta_log", target / "_delta_log")
    (target / DATA_FOLDER).symlink_to((table / DATA_FOLDER).resolve())


def _link(table: Path, target: Path, deletion_vectors: bool) -> None:
    """Links the files of a table, which no writer alters, into a new one."""
    shutil.copytree(table, target, copy_function=os.link)
    if not deletion_vectors:
        return
    log = target / "_delta_log"
    created = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    metadata = next(action["metaData"] for action in created if "metaData" in action)
    metadata["configuration"] = {"delta.enableDeletionVectors": "true"}
    # Spark refuses a table with NOT NULL columns whose protocol does not list `invariants`.
    for_writers = ["appendOnly", "deletionVectors", "invariants"]
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": for_writers}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    actions = [{"protocol": protocol}, {"metaData": metadata}]
    commit = log / f"{len(list(log.glob('*.json'))):020}.json"
    commit.write_text("".join(f"{json.dumps(action)}\n" for action in actions))


def _write_checksums(log: Path) -> None:
    """For a log without removals. Alluvium keeps checksums up only if the log has them."""
    checksum = {"tableSizeBytes": 0, "numFiles": 0, "numMetadata": 1, "numProtocol": 1}
    definition = {}
    for commit in sorted(log.glob("*.json")):
        for action in map(json.loads, commit.read_text().splitlines()):
            if "add" in action:
                checksum["tableSizeBytes"] += action["add"]["size"]
                checksum["numFiles"] += 1
            for kind in action.keys() & {"metaData", "protocol"}:
                definition[kind.lower()] = action[kind]
        commit.with_suffix(".crc").write_text(json.dumps(checksum | definition))
