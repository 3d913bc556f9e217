"""`DeltaTable.optimize`."""

import json
from collections.abc import Iterable
from datetime import timedelta
from typing import Any, Unpack

from alluvium import _calls, _native
from alluvium._calls import Extras
from alluvium._parquet import WriterProperties
from alluvium._predicates import Filters, predicate
from alluvium.exceptions import _invalid

_SAME_METRICS = (
    "partitionsOptimized",
    "totalConsideredFiles",
    "totalFilesSkipped",
    "preserveInsertionOrder",
)


class TableOptimizer:
    """Rewrites files, and changes no row.

    Alluvium chooses the number of tasks itself, and commits after each gigabyte. So
    `max_concurrent_tasks` and `min_commit_interval` change nothing.
    """

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    def compact(
        self,
        partition_filters: Filters | None = None,
        target_size: int | None = None,
        max_concurrent_tasks: int | None = None,
        max_spill_size: int | None = None,
        max_temp_directory_size: int | None = None,
        min_commit_interval: int | timedelta | None = None,
        writer_properties: WriterProperties | None = None,
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """Joins small files, and returns the metrics."""
        _calls.check_no_session_config(
            None, max_spill_size=max_spill_size, max_temp_directory_size=max_temp_directory_size
        )
        options = _calls.options(extras, writer_properties, target_size)
        return self._run(options, partition_filters, [])

    def z_order(
        self,
        columns: Iterable[str],
        partition_filters: Filters | None = None,
        target_size: int | None = None,
        max_concurrent_tasks: int | None = None,
        max_spill_size: int | None = None,
        max_temp_directory_size: int | None = None,
        min_commit_interval: int | timedelta | None = None,
        writer_properties: WriterProperties | None = None,
        **extras: Unpack[Extras],
    ) -> dict[str, Any]:
        """Brings rows together that are near in `columns`, and returns the metrics."""
        _calls.check_no_session_config(
            None, max_spill_size=max_spill_size, max_temp_directory_size=max_temp_directory_size
        )
        if not (keys := list(columns)):
            raise _invalid("z_order needs at least one column")
        options = _calls.options(extras, writer_properties, target_size)
        return self._run(options, partition_filters, keys)

    def _run(
        self, options: dict[str, Any], filters: Filters | None, keys: list[str]
    ) -> dict[str, Any]:
        self._table.load()
        _, report = _native.optimize(self._table, options, predicate(filters, True), keys)
        ((_, own),) = report.next_rows() or []
        metrics = {name: own[name] for name in ("numFilesAdded", "numFilesRemoved")}
        for name in ("filesAdded", "filesRemoved"):
            sizes = own[name] | {end: own[name][end] or 0 for end in ("min", "max")}
            metrics[name] = json.dumps(sizes, sort_keys=True, separators=(",", ":"))
        return (
            metrics | {name: own[name] for name in _SAME_METRICS} | {"numBatches": own["numBins"]}
        )
