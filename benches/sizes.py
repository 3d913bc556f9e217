"""The target size to give each engine, so that all of them write equally many files."""

import os
import shutil
from importlib.metadata import version
from pathlib import Path

from .data import cached
from .peers.deltalake import z_order
from .tasks import Cluster, Compact, QueryAfter, Recluster, Task, ZOrder

COMPACTED_BYTES = 128 << 20
MOST_TRIALS = 8


def file_bytes(engine: str, task: Task) -> int | None:
    """`None` leaves the engine's default."""
    match task:
        case Compact():
            return COMPACTED_BYTES
        case QueryAfter(layout) | Recluster(layout):
            return file_bytes(engine, layout)
        case ZOrder(table, _, int(files)) | Cluster(table, _, int(files)):
            size = sum(file.stat().st_size for file in table.glob("*.parquet")) // files
            if engine == "deltalake":
                return _by_trial(table, task.keys, files, size)
            # Both divide the old files' size by the target. Alluvium rounds up, and Spark down.
            return size + 1 if engine == "alluvium" else size
    return None


def _by_trial(table: Path, keys: tuple[str, ...], files: int, first_guess: int) -> int:
    """`deltalake` ends a file by its estimate of the bytes written, which is hard to foretell."""

    def fill(folder: Path) -> None:
        size, counts = first_guess, dict[int, int]()
        while len(counts) < MOST_TRIALS and size not in counts:
            trial = shutil.copytree(table, folder / "trial", copy_function=os.link)
            counts[size] = z_order(trial, keys, size)
            shutil.rmtree(trial)
            below = [tried for tried, count in counts.items() if count > files]
            above = [tried for tried, count in counts.items() if count < files]
            if below and above and counts[size] != files:
                size = (max(below) + min(above)) // 2
            else:
                size = max(size * counts[size] // files, 1)
        (folder / "size").write_text(str(min(counts, key=lambda s: abs(counts[s] - files))))

    name = "-".join([table.name, *keys, str(files), "deltalake", version("deltalake")])
    return int((cached(table.with_name(name), fill) / "size").read_text())
