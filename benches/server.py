"""What `alluvium serve` costs: many clients at once, and one large result."""

import argparse
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from pyarrow import flight

from flight_sql import Server, query, serve, statement

from . import data, statements
from .warehouse import expect

CLIENTS = 32
ACCOUNTS = 1000
STATEMENTS_PER_CONNECTION = 50
SAMPLES = 6
RUNS = 5


def resident_mb(server: Server) -> int:
    return (
        int(subprocess.check_output(["ps", "-o", "rss=", str(server.process.pid)])) * 1024 // 10**6
    )


def work(server: Server, client: int, until: float) -> tuple[int, int, int]:
    """Returns the numbers of statements, inserts and updates. An error ends the benchmark."""
    choices, done = random.Random(client), list[str]()
    kinds = {
        "SELECT * FROM accounts WHERE id = ?": 6,
        "SELECT sum(balance) FROM accounts WHERE id > ?": 2,
        "INSERT INTO events VALUES (?)": 1,
        "UPDATE accounts SET balance = balance + 1 WHERE id = ?": 1,
    }
    while time.monotonic() < until:
        with server.connect() as connection:
            for sql in choices.choices([*kinds], [*kinds.values()], k=STATEMENTS_PER_CONNECTION):
                if time.monotonic() < until:
                    query(connection, sql, choices.randrange(client, ACCOUNTS, CLIENTS))
                    done.append(sql.split()[0])
    return len(done), done.count("INSERT"), done.count("UPDATE")


def mixed(server: Server, seconds: float) -> str:
    with server.connect() as client, ThreadPoolExecutor(CLIENTS) as threads:
        compacts = "TBLPROPERTIES (delta.autoOptimize.autoCompact = true)"
        query(client, f"CREATE TABLE events (id BIGINT) {compacts}")
        rows = f"SELECT id, 0 AS balance FROM range({ACCOUNTS})"
        query(client, f"CREATE TABLE accounts {compacts} AS {rows}")
        until = time.monotonic() + seconds
        running = [threads.submit(work, server, number, until) for number in range(CLIENTS)]
        memory = []
        for _ in range(SAMPLES):
            wait(running, seconds / SAMPLES, "FIRST_EXCEPTION")
            memory.append(str(resident_mb(server)))
        total, inserts, updates = map(sum, zip(*(one.result() for one in running), strict=True))
        sums = "SELECT (SELECT count(*) FROM events), (SELECT sum(balance) FROM accounts)"
        expect(query(client, sums), [(inserts, updates)])
    counts = f"{total} statements in {seconds:g} s, {inserts + updates} of them writes"
    return f"{CLIENTS} clients: {counts}, no errors; resident MB over time: {', '.join(memory)}"


def large_result(binary: Path, server: Server, table: Path) -> str:
    sql = f"SELECT * FROM {statements.path('delta', table)}"

    def in_process() -> float:
        command = [str(binary), "--format", "arrow", "--timing", "-c", sql]
        done = subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        return float(done.stderr.split()[-2])

    def by_adbc() -> int:
        with server.connect() as client, client.cursor() as cursor:
            cursor.execute(sql)
            return sum(batch.num_rows for batch in cursor.fetch_record_batch())

    def by_pyarrow() -> int:
        with flight.connect(server.url) as client:
            ticket = client.get_flight_info(statement(sql)).endpoints[0].ticket
            return sum(chunk.data.num_rows for chunk in client.do_get(ticket))

    def served(fetch: Callable[[], int]) -> tuple[float, float]:
        """The time, and the client's own use of the processor."""
        started, used = time.perf_counter(), time.process_time()
        rows = fetch()
        seconds = time.perf_counter() - started, time.process_time() - used
        with server.connect() as client:
            expect([(rows,)], query(client, sql.replace("*", "count(*)", 1)))
        return seconds

    near = min(in_process() for _ in range(RUNS))
    lines = [f"lineitem: {near:.2f} s in process"]
    for name, fetch in [("ADBC", by_adbc), ("pyarrow", by_pyarrow)]:
        far, used = min(served(fetch) for _ in range(RUNS))
        speed = f"{far:.2f} s by {name} ({near / far:.0%} of the speed)"
        lines.append(f"{speed}, for which the client used {used:.2f} s of processor time")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run-server", description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1, help="TPC-H scale factor")
    parser.add_argument("--seconds", type=float, default=60, help="how long the clients work")
    options = parser.parse_args()
    binary, table = options.binary.resolve(), data.tpch_table(options.scale, "lineitem")
    with tempfile.TemporaryDirectory(dir=data.CACHE, prefix="run-") as warehouse:
        with serve(binary, warehouse, "--allow-path", str(table)) as server:
            print(large_result(binary, server, table), flush=True)
        with serve(binary, warehouse) as server:
            print(mixed(server, options.seconds))


if __name__ == "__main__":
    main()
