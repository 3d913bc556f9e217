"""Runs a `Remote` job against the imitation of S3, and reports its time and its requests."""

import pickle
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from . import s3, sessions, statements
from .tasks import Delete, Insert, Job, Merge, Query, Remote, Step

WAREHOUSE = "warehouse"
DELAY_SECONDS = 0.03


def alluvium(binary: str, store: s3.Store, job: Job, task: Remote) -> float:
    location, warehouse = f"{s3.URL}/{job.target.name}", f"{s3.URL}/{WAREHOUSE}"
    table = task.table.name if task.by_name else statements.path("delta", location)
    if task.by_name:
        # In another process, so that the timed one still has to open the catalog.
        command = [binary, "--warehouse", warehouse, "-c", statements.named(table, location)]
        subprocess.run(command, env=store.environment(), stdout=subprocess.DEVNULL, check=True)
    with sessions.session(binary, warehouse, store.environment(), job.memory_limit) as client:
        return _last(client, store, [_sql(step, table) for step in task.steps])


def deltalake(job_file: str, store: s3.Store, task: Remote) -> float:
    command = [sys.executable, "-m", "benches.peers.deltalake_remote", job_file]
    with sessions.client(command, store.environment()) as client:
        return _last(client, store, [str(number) for number in range(len(task.steps))])


def _last(client: sessions.Session, store: s3.Store, script: list[str]) -> float:
    for statement in script[:-1]:
        client.run(statement)
    store.requests.clear()
    return client.run(script[-1])


def _sql(step: Step, table: str) -> str:
    match step:
        case Query(sql, tables):
            return sql.replace(f"FROM {tables[0].name}", f"FROM {table}")
        case Insert(_, source):
            (row,) = pq.read_table(source).to_pylist()
            values = ", ".join(statements.literal(value) for value in row.values())
            return f"INSERT INTO {table} VALUES ({values})"
        case Delete(_, predicate):
            return f"DELETE FROM {table} WHERE {predicate}"
        case Merge(_, source):
            return statements.merge(table, statements.path("parquet", source))


def _figures(requests: list[s3.Request]) -> str:
    kinds = Counter(f"{request.kind} {_subject(request.key)}" for request in requests)
    listed = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    return f"{s3.round_trips(requests)} round trips in a row, {len(requests)} requests: {listed}"


def _subject(key: str) -> str:
    if key.startswith(WAREHOUSE):
        return "catalog"
    return "log" if "_delta_log" in key else "data"


def main(job_file: str, binary: str | None = None) -> None:
    """Without a binary, runs `deltalake`."""
    job: Job = pickle.loads(Path(job_file).read_bytes())
    assert isinstance(job.task, Remote)
    with s3.serve(job.scratch, DELAY_SECONDS) as store:
        if binary:
            seconds = alluvium(binary, store, job, job.task)
        else:
            seconds = deltalake(job_file, store, job.task)
    print(f"Elapsed {seconds:.6f} s\nFigures {_figures(store.requests)}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
