"""Runs one job on one peer, and reports its time as `alluvium --timing` does."""

import importlib
import pickle
import sys
import time
from pathlib import Path

import pyarrow as pa

name, job_file = sys.argv[1:]
peer = importlib.import_module(f"benches.peers.{name}")
job = pickle.loads(Path(job_file).read_bytes())
if hasattr(peer, "prepare"):
    peer.prepare(job)

started = time.perf_counter()
rows = peer.run(job)
print(f"Elapsed {time.perf_counter() - started:.6f} s", file=sys.stderr)

if rows is not None:
    with pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
        stream.write_table(rows)
