"""`read_kafka` against a real broker."""

import json
import random
import re
import subprocess
import time
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from uuid import uuid4

import fastavro
import pytest
from adbc_driver_flightsql import dbapi
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

import kafka
from engines import rows
from flight_sql import query, serve

MANUAL = Path(__file__).parent.parent / "docs" / "pipelines.md"
EARLIEST = "startingOffsets => 'earliest'"
REFRESH = "REFRESH STREAMING TABLE t"


@dataclass
class Topic:
    address: str
    name: str
    admin: AdminClient

    def producer(self, **settings):
        return Producer({"bootstrap.servers": self.address, "log_level": 0, **settings})

    def send(self, values, partition=0, producer=None, **fields):
        producer = producer if producer is not None else self.producer()
        for value in values:
            payload = value if isinstance(value, bytes | None) else str(value)
            producer.produce(self.name, payload, partition=partition, **fields)
        assert producer.flush(60) == 0

    def read(self, *options):
        stated = [f"bootstrapServers => '{self.address}'", f"subscribe => '{self.name}'", *options]
        return f"read_kafka({', '.join(stated)})"

    def table(self, *options, verb="CREATE"):
        query = f"SELECT int(string(value)) AS n FROM STREAM {self.read(*options)}"
        return f"{verb} STREAMING TABLE t AS {query}"


def new_topic(broker, name=None):
    admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
    name = name or uuid4().hex
    admin.create_topics([NewTopic(name, 2)])[name].result()
    topic = Topic(broker.address, name, admin)
    while not admin.list_topics(name, 10).topics[name].partitions:
        time.sleep(0.05)
    return topic


@pytest.fixture
def topic(broker):
    return new_topic(broker)


def numbers(alluvium, sql="TABLE t"):
    return sorted(n for (n,) in rows(alluvium.query(sql)))


def test_columns_and_ranges(alluvium, topic):
    topic.send([1], key="k", timestamp=1000, headers=[("h", b"1"), ("h", None)])
    topic.send([None, 3], timestamp=2000)
    topic.send([4], 1, topic.producer(**{"compression.type": "zstd"}), timestamp=3000)
    first, tombstone = alluvium.query(
        f"SELECT * EXCEPT (timestamp), unix_millis(timestamp) AS ms FROM {topic.read()}"
        " WHERE partition = 0 ORDER BY offset LIMIT 2"
    ).to_pylist()
    assert first == {
        **{"key": b"k", "value": b"1", "topic": topic.name, "partition": 0, "offset": 0},
        **{"timestampType": 0, "ms": 1000},
        "headers": [{"key": "h", "value": b"1"}, {"key": "h", "value": None}],
    }
    assert (tombstone["value"], tombstone["headers"]) == (None, None)

    def read(*options):
        return numbers(alluvium, f"SELECT nvl(int(string(value)), 0) FROM {topic.read(*options)}")

    def offsets(first, second):
        return repr(json.dumps({topic.name: {"0": first, "1": second}}))

    assert read(f"startingOffsets => {offsets(1, -2)}", f"endingOffsets => {offsets(2, -1)}") == [
        0,
        4,
    ]
    assert read("startingTimestamp => 1500", "endingTimestamp => 2500") == [0, 3]
    assert read("startingTimestamp => 2500", "startingOffsetsByTimestampStrategy => 'latest'") == [
        4
    ]
    for option, message in [
        ("startingTimestamp => 2500", "no record from then on"),
        ("`kafka.plugin.library.paths` => 'x'", "is not valid here"),
        ("`kafka.isolation.level` => 'read_uncommitted'", "aborted"),
        (f"endingOffsets => {offsets(9, -1)}", "KAFKA_DATA_LOSS"),
    ]:
        assert message in alluvium.error(f"SELECT * FROM {topic.read(option)}")
    unknown = topic.read().replace(topic.name, "unknown")
    assert "the topic unknown" in alluvium.error(f"SELECT * FROM {unknown}")


def test_a_stream_starts_at_its_first_refresh_and_follows_new_partitions(alluvium, broker, topic):
    topic.send([1])
    alluvium.run(topic.table("maxOffsetsPerTrigger => 2"))
    topic.send([2, 3, 4])
    topic.admin.create_partitions([NewPartitions(topic.name, 3)])[topic.name].result()
    topic.send([5], 2)
    alluvium.run(REFRESH, REFRESH)
    assert numbers(alluvium) == [2, 3, 4, 5]

    other = new_topic(broker)
    other.send([6])
    both = topic.table(EARLIEST, verb="CREATE OR REFRESH")
    alluvium.run(both.replace(topic.name, f"{other.name},{topic.name}"))
    assert numbers(alluvium) == [2, 3, 4, 5, 6]


def test_only_committed_transactions_are_read(alluvium, topic):
    producer = topic.producer(**{"transactional.id": topic.name})
    producer.init_transactions()
    for value, end in [(1, producer.commit_transaction), (2, producer.abort_transaction)]:
        producer.begin_transaction()
        topic.send([value], 0, producer)
        end()
    producer.begin_transaction()
    topic.send([3], 0, producer)
    topic.send([4])
    alluvium.run(topic.table(EARLIEST))
    assert numbers(alluvium) == [1]
    producer.commit_transaction()
    for _ in range(50):
        alluvium.run(REFRESH)
        if numbers(alluvium) != [1]:
            break
    assert numbers(alluvium) == [1, 3, 4]


def test_dropped_offsets_stop_the_stream(alluvium, topic):
    alluvium.run(topic.table())
    topic.send([1, 2, 3])
    [deleted] = topic.admin.delete_records([TopicPartition(topic.name, 0, 2)]).values()
    deleted.result()
    assert re.search("KAFKA_DATA_LOSS.*offset 0.*failOnDataLoss", alluvium.error(REFRESH))
    alluvium.run(topic.table("failOnDataLoss => false", verb="CREATE OR REFRESH"))
    assert numbers(alluvium) == [3]


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_a_topic_that_was_created_anew_stops_the_stream(alluvium, broker, topic, start):
    topic.send([1, 2])
    alluvium.run(topic.table(f"startingOffsets => '{start}'"))
    before = numbers(alluvium)
    topic.admin.delete_topics([topic.name])[topic.name].result()
    new_topic(broker, topic.name).send([3, 4, 5])
    assert re.search("KAFKA_DATA_LOSS.*created anew", alluvium.error(REFRESH))
    options = (f"startingOffsets => '{start}'", "failOnDataLoss => false")
    alluvium.run(topic.table(*options, verb="CREATE OR REFRESH"))
    assert numbers(alluvium) == [*before, 3, 4, 5]


def test_dropping_records_that_were_read_loses_nothing(alluvium, topic):
    topic.send([1, 2, 3])
    alluvium.run(topic.table("startingOffsets => 'earliest'"))
    topic.send([4])
    [deleted] = topic.admin.delete_records([TopicPartition(topic.name, 0, 2)]).values()
    deleted.result()
    alluvium.run(REFRESH)
    assert numbers(alluvium) == [1, 2, 3, 4]


def test_a_record_that_does_not_parse_is_named(alluvium, topic):
    schema = {"type": "record", "name": "r", "fields": [{"name": "n", "type": "long"}]}
    for number in range(7):
        fastavro.schemaless_writer(encoded := BytesIO(), schema, {"n": number})
        topic.send([encoded.getvalue() if number != 5 else b"\xff"], 1)
    create = (
        "CREATE OR REFRESH STREAMING TABLE t AS SELECT from_avro(value, '{}'{}).n AS n"
        " FROM STREAM {}"
    )
    message = alluvium.error(create.format(json.dumps(schema), "", topic.read(EARLIEST)))
    assert f"offset 5 in partition 1 of the topic {topic.name}" in message
    lenient = ", map('mode', 'PERMISSIVE')"
    alluvium.run(create.format(json.dumps(schema), lenient, topic.read(EARLIEST)))
    assert numbers(alluvium, "SELECT nvl(n, -1) FROM t") == [-1, 0, 1, 2, 3, 4, 6]


def secure(broker, topic, password, certificate=None):
    module = "x.ScramLoginModule required"
    login = f"""'{module} username="{kafka.USER}" password="' || {password} || '";'"""
    return topic.table(
        EARLIEST,
        "`kafka.security.protocol` => 'SASL_SSL'",
        "`kafka.sasl.mechanism` => 'SCRAM-SHA-256'",
        f"`kafka.ssl.truststore.location` => '{certificate or broker.certificate}'",
        f"`kafka.sasl.jaas.config` => {login}",
    ).replace(broker.address, broker.secure_address)


def test_a_login_over_tls_stores_no_secret(alluvium, broker, topic):
    topic.send([1])
    assert "secret('scope', 'key')" in alluvium.error(secure(broker, topic, repr(kafka.PASSWORD)))
    create = secure(broker, topic, "secret('kafka', 'password')")
    assert "ALLUVIUM_SECRET_KAFKA_PASSWORD" in alluvium.error(create)
    message = alluvium.error("SET alluvium.secret.kafka.password = not-the-password", create)
    assert "KAFKA_FAILED" in message and "not-the-password" not in message
    alluvium.environment = {"ALLUVIUM_SECRET_KAFKA_PASSWORD": kafka.PASSWORD}
    untrusting = re.sub(r"`kafka.ssl.truststore.location` => '.*?', ", "", create)
    assert "certificate" in alluvium.error(untrusting)
    alluvium.run(create)
    assert numbers(alluvium) == [1]
    stored = [file.read_bytes() for file in alluvium.warehouse.rglob("*") if file.is_file()]
    assert not any(kafka.PASSWORD.encode() in text for text in stored)


def test_a_server_reaches_only_what_its_owner_named(alluvium, broker, topic, tmp_path):
    topic.send([1])
    count = f"SELECT count(*) FROM {topic.read()}"
    with (
        serve(alluvium.binary, alluvium.warehouse) as server,
        dbapi.connect(server.url, autocommit=True) as client,
        pytest.raises(dbapi.Error, match="ALLUVIUM_BROKER_NOT_ALLOWED"),
    ):
        query(client, count)
    (allowed := tmp_path / "allowed").mkdir()
    (allowed / "link.pem").symlink_to(broker.certificate)
    options = ["--allow-broker", broker.address, "--allow-path", str(allowed)]
    with (
        serve(alluvium.binary, alluvium.warehouse, *options) as server,
        dbapi.connect(server.url, autocommit=True) as client,
    ):
        assert query(client, count) == [(1,)]
        for file in [broker.certificate, allowed / "link.pem"]:
            with pytest.raises(dbapi.Error, match="ALLUVIUM_PATH_NOT_ALLOWED"):
                query(
                    client,
                    f"SELECT * FROM {topic.read(f'`kafka.ssl.ca.location` => {str(file)!r}')}",
                )


def test_the_example_of_the_manual(alluvium, topic, tmp_path):
    example = MANUAL.read_text().split("## From a topic to a report")[1].split("```")[1]
    example = example.removeprefix("sql").replace("broker:9092", topic.address)
    (folder := tmp_path / "pipeline").mkdir()
    statements = example.replace("'orders'", repr(topic.name)).split(";\n")
    for number, statement in enumerate(reversed(statements)):
        (folder / f"{number}.sql").write_text(statement)

    def send(*events):
        names = ["id", "status", "amount", "at"]
        topic.send(json.dumps(dict(zip(names, event, strict=True))) for event in events)

    def run(*arguments):
        subprocess.run([*alluvium.command(), *arguments], check=True, capture_output=True)

    send((1, "paid", 10, "2025-01-01T10:20:00"), (2, "paid", 5, "2025-01-01T10:30:00"))
    run("-f", str(folder))
    send((1, "new", 10, "2025-01-01T10:15:00"), (2, "cancelled", 5, "2025-01-01T11:30:00"))
    topic.send(["not JSON"])
    run("refresh")
    versions = "SELECT id, status, minute(__START_AT), nvl(minute(__END_AT), -1) FROM silver"
    assert rows(alluvium.query(versions)) == [
        (1, "new", 15, 20),
        (1, "paid", 20, -1),
        (2, "paid", 30, 30),
    ]
    assert rows(alluvium.query("SELECT hour(hour), orders, int(total) FROM gold")) == [(10, 2, 15)]
    assert rows(alluvium.query("SELECT record FROM bronze_quarantine")) == [("not JSON",)]


def test_no_row_is_lost_or_doubled_when_refreshers_and_the_broker_die(alluvium, broker, topic):
    alluvium.run(
        topic.table(EARLIEST, "maxOffsetsPerTrigger => 40"),
        "CREATE STREAMING TABLE sums AS SELECT partition, count(*) AS n"
        f" FROM STREAM {topic.read(EARLIEST)} GROUP BY 1",
    )
    command, chance = [*alluvium.command(), "refresh", "--watch", "10ms"], random.Random(1)

    def watch():
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    watchers = [watch(), watch()]
    try:
        for turn in range(12):
            topic.send(range(turn * 200, turn * 200 + 200), turn % 2)
            time.sleep(chance.uniform(0.05, 0.6))
            if turn == 6:
                broker.kill()
                broker.start()
            else:
                (victim := watchers.pop(chance.randrange(2))).kill()
                victim.wait()
                watchers.append(watch())
    finally:
        for watcher in watchers:
            watcher.kill()
            watcher.wait()
    alluvium.run(REFRESH, "REFRESH STREAMING TABLE sums")
    assert numbers(alluvium) == list(range(2400))
    assert rows(alluvium.query("TABLE sums")) == [(0, 1200), (1, 1200)]
