"""What the calls of `deltalake`'s API share: their sessions, their options and their metrics."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any, TypedDict

from alluvium import _native
from alluvium._parquet import WriterProperties
from alluvium.exceptions import _invalid, _unsupported
from alluvium.transaction import CommitProperties, PostCommitHookProperties

Location = str | os.PathLike[str]
StorageOptions = Mapping[str, str] | None


class Extras(TypedDict, total=False):
    """The arguments that every call that commits takes by name."""

    commit_properties: CommitProperties | None
    post_commithook_properties: PostCommitHookProperties | None
    session_config: Mapping[str, Any] | None


_PREFIXES = {"s3": "aws_", "s3a": "aws_", "gs": "google_"} | dict.fromkeys(
    ("az", "azure", "abfs", "abfss", "adl"), "azure_"
)
#: These allow a commit that is not safe. Alluvium's always are.
_NEEDLESS_OPTIONS = (
    "allow_unsafe_rename",
    "aws_s3_allow_unsafe_rename",
    "mount_allow_unsafe_rename",
)

_RESERVED_METADATA = {
    "engineInfo",
    "inCommitTimestamp",
    "isBlindAppend",
    "isolationLevel",
    "operation",
    "operationMetrics",
    "operationParameters",
    "readVersion",
    "timestamp",
    "txnId",
}

#: For each operation, `deltalake`'s names of Spark's metrics.
_TIMES = {"execution_time_ms": "executionTimeMs", "scan_time_ms": "scanTimeMs"}
_FILES = {"num_added_files": "numAddedFiles", "num_removed_files": "numRemovedFiles"}
_METRICS = {
    "WRITE": {
        "num_added_files": "numFiles",
        "num_removed_files": "numRemovedFiles",
        "num_added_rows": "numOutputRows",
    },
    "DELETE": _FILES
    | {"num_deleted_rows": "numDeletedRows", "num_copied_rows": "numCopiedRows"}
    | _TIMES
    | {"rewrite_time_ms": "rewriteTimeMs"},
    "UPDATE": _FILES
    | {"num_updated_rows": "numUpdatedRows", "num_copied_rows": "numCopiedRows"}
    | _TIMES,
    "MERGE": {
        "num_source_rows": "numSourceRows",
        "num_target_rows_inserted": "numTargetRowsInserted",
        "num_target_rows_updated": "numTargetRowsUpdated",
        "num_target_rows_deleted": "numTargetRowsDeleted",
        "num_target_rows_copied": "numTargetRowsCopied",
        "num_output_rows": "numOutputRows",
        "num_target_files_added": "numTargetFilesAdded",
        "num_target_files_removed": "numTargetFilesRemoved",
    }
    | _TIMES
    | {"rewrite_time_ms": "rewriteTimeMs"},
    "OPTIMIZE": {"numFilesAdded": "numAddedFiles", "numFilesRemoved": "numRemovedFiles"},
    "RESTORE": {"numRemovedFile": "numRemovedFiles", "numRestoredFile": "numRestoredFiles"},
}


def metrics(operation: str, recorded: Mapping[str, int]) -> dict[str, int]:
    named = {name: recorded.get(own, 0) for name, own in _METRICS.get(operation, {}).items()}
    if operation == "WRITE":
        named["num_added_rows"] -= recorded.get("numCopiedRows", 0)
    return named


def session_for(location: Location, storage_options: StorageOptions) -> _native.Session:
    prefix = _PREFIXES.get(os.fspath(location).partition("://")[0].lower())
    given = {key.lower(): str(value) for key, value in (storage_options or {}).items()}
    settings = [
        (_native.store_setting(prefix, key), value)
        for key, value in given.items()
        if prefix and key not in _NEEDLESS_OPTIONS
    ]
    # A store keeps the credentials with which it was made.
    variables = sorted(
        item
        for item in (os.environ.items() if prefix else ())
        if item[0].lower().startswith(prefix or "")
    )
    return _session(os.getpid(), tuple(sorted(settings)), tuple(variables))


@functools.lru_cache(maxsize=16)
def _session(
    process: int, settings: tuple[tuple[str, str], ...], variables: object
) -> _native.Session:
    return _native.Session(settings=list(settings))


def check_no_session_config(config: object, **limits: int | None) -> None:
    for name, value in {"session_config": config or None, **limits}.items():
        if value is not None:
            raise _unsupported(f"The argument {name}")


def options(
    extras: Extras, writer: WriterProperties | None = None, target_file_size: int | None = None
) -> dict[str, Any]:
    if unknown := extras.keys() - Extras.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    check_no_session_config(extras.get("session_config"))
    writer = writer or WriterProperties()
    if writer.others:
        raise _unsupported(f"The writer property {min(writer.others)}")
    if target_file_size is not None and target_file_size < 1:
        raise _invalid("the target size of a file must be positive")
    commit = extras.get("commit_properties") or CommitProperties()
    if reserved := _RESERVED_METADATA.intersection(commit.custom_metadata or ()):
        raise ValueError(
            f"custom_metadata cannot set {min(reserved)}, which the commit sets itself"
        )
    hooks = extras.get("post_commithook_properties") or PostCommitHookProperties()
    return {
        "custom_metadata": json.dumps(commit.custom_metadata or {}, allow_nan=False),
        "transactions": [tuple(one) for one in commit.app_transactions or ()],
        "is_exclusive": commit.max_commit_retries == 0,
        "checkpoints": hooks.create_checkpoint,
        "cleans_up": hooks.cleanup_expired_logs is not False,
        "compression": writer.compression,
        "compression_level": writer.compression_level,
        "target_file_size": target_file_size,
    }


def properties(given: Mapping[str, str | None] | None, must_be_known: bool) -> dict[str, str]:
    own = {str(key): value for key, value in (given or {}).items() if value is not None}
    for key in own:
        if must_be_known and not key.startswith(("delta.", "delta-rs.")):
            raise _invalid(
                f"'{key}' is no property of Delta; set it with raise_if_not_exists=False"
            )
    return own


def labels(
    partition_by: list[str] | str | None,
    name: str | None,
    description: str | None,
    configuration: dict[str, str],
    format_options: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    if format_options:
        raise _unsupported("The argument format_options")
    columns = [partition_by] if isinstance(partition_by, str) else partition_by
    own = {"partition_by": columns, "name": name}
    return own | {"description": description, "configuration": configuration}
