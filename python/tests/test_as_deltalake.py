"""Each program runs on `deltalake` and on `alluvium`, and yields what must be the same."""

import datetime as dt
import importlib
import json
import pickle
from decimal import Decimal

import deltalake
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import alluvium

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

PROGRAMS = []
ORDERS = pa.table(
    {
        "id": [1, 2, 3, 4],
        "City": ["Oslo", "it's \\ a/b", None, "Oslo"],
        "unit price": [1.5, None, 3.0, 7.0],
        "day": [dt.date(2024, 1, day) for day in (1, 1, 2, 2)],
    }
)
NEWS = pa.table({"id": [4, 5], "City": ["Rome", "Bern"], "extra": [True, None]})
ERRORS = ("TableNotFoundError", "SchemaMismatchError", "CommitFailedError", "DeltaError")


def program(function):
    PROGRAMS.append(function)


def rows(table):
    return sorted(pa.table(table).to_pylist(), key=str)


def state(api, path):
    table = api.DeltaTable(path)
    protocol, metadata = table.protocol(), table.metadata()
    return {
        "rows": rows(table.to_pyarrow_table(engine="datafusion")),
        "version": table.version(),
        "schema": json.loads(table.schema().to_json()),
        "protocol": (*protocol[:2], {*(protocol.writer_features or ())}),
        "labels": (metadata.name, metadata.description, metadata.partition_columns),
        "configuration": metadata.configuration,
        "history": [
            (one["operation"].removesuffix("S"), one["operationParameters"].get("mode"))
            for one in table.history()
            if "CREATE" not in one["operation"]
        ],
    }


def counts(metrics):
    return {name: value for name, value in metrics.items() if "rows" in name}, sorted(metrics)


def failure(api, call, *arguments, **options):
    exceptions = importlib.import_module(f"{api.__name__}.exceptions")
    with pytest.raises(exceptions.DeltaError) as raised:
        call(*arguments, **options)
    return next(name for name in ERRORS if isinstance(raised.value, getattr(exceptions, name)))


def made(api, path, data=ORDERS, **options):
    api.write_deltalake(path, data, **options)
    return api.DeltaTable(path)


@program
def modes_of_writing(api, path):
    yield failure(api, api.DeltaTable, path), api.DeltaTable.is_deltatable(path)
    table = made(api, path, partition_by="day", name="orders", description="all")
    yield failure(api, api.write_deltalake, path, ORDERS)
    api.write_deltalake(path, NEWS, mode="ignore")
    api.write_deltalake(table, ORDERS[:0], mode="append")
    api.write_deltalake(table, ORDERS.select([3, 2, 1, 0]), mode="append", target_file_size=10**6)
    yield table.version(), state(api, path)
    api.write_deltalake(path, ORDERS[2:3], mode="overwrite", predicate="day = '2024-01-02'")
    yield failure(api, api.write_deltalake, path, ORDERS, mode="overwrite", predicate="id = 1")
    yield failure(api, api.write_deltalake, path, ORDERS, mode="append", partition_by="id")
    yield state(api, path)
    api.write_deltalake(path, NEWS, mode="overwrite", schema_mode="overwrite", partition_by="City")
    yield next(api.DeltaTable(path).history(1))["operationMetrics"]["num_added_rows"]


@program
def schemas_that_differ(api, path):
    made(api, path, pa.table({"n": pa.array([1], pa.int32()), "s": [{"a": 1}]}))
    for columns in ({"n": [2]}, {"n": [2.5], "s": [{"a": 1}]}, {"N": [2], "s": [{"a": 1}]}):
        yield failure(api, api.write_deltalake, path, pa.table(columns), mode="append")
    api.write_deltalake(path, pa.table({"n": ["7"], "s": [None]}), mode="append")
    wider = pa.table({"s": [{"b": "x", "a": 2}], "new one": pa.array([3], pa.uint8())})
    api.write_deltalake(path, wider, mode="append", schema_mode="merge")
    table = api.DeltaTable(path)
    table.alter.add_columns(api.Field("s", api.schema.StructType([api.Field("c", "long")])))
    yield rows(table.to_pyarrow_table(columns=["s.a"]))


@program
def types_of_every_kind(api, path):
    schema = pa.schema(
        [
            pa.field("id", pa.uint16(), nullable=False, metadata={"comment": "key"}),
            ("at", pa.timestamp("ns", "Asia/Tokyo")),
            ("money", pa.decimal128(10, 2)),
            ("tags", pa.large_list(pa.field("item", pa.large_string(), nullable=False))),
            ("pairs", pa.map_(pa.string(), pa.int8())),
            ("blob", pa.binary(2)),
            ("kind", pa.dictionary(pa.int8(), pa.string())),
        ]
    )
    row = [[1], [10**18], [Decimal("1.25")], [["a"]], [[("k", 1)]], [b"ab"], ["x"]]
    table = made(api, path, pa.table(row, schema=schema))
    yield table.to_pyarrow_table().schema, pa.schema(table.schema().to_arrow(True))
    yield repr(table.schema()), api.Schema.from_json(table.schema().to_json()) == table.schema()


@program
def frames_of_pandas_and_polars(api, path):
    frame = pd.DataFrame({"n": [1, 2, 3], "at": pd.date_range("2024", periods=3), "s": list("abc")})
    table = made(api, path, frame)
    api.write_deltalake(table, pl.DataFrame(frame), mode="append")
    yield (
        table.to_pandas(filters=[("n", ">", 1)], columns=["at", "s"])
        .sort_values("s")
        .to_csv(index=False)
    )


@program
def protocols(api, path):
    for key in ("enableChangeDataFeed", "enableDeletionVectors", "appendOnly"):
        made(api, f"{path}{key}", NEWS, configuration={f"delta.{key}": "true"})
        yield state(api, f"{path}{key}")
    yield failure(api, made, api, path, configuration={"mine": "1"})
    fields = [
        api.Field("id", "long", nullable=False),
        api.Field("twice", "long", metadata={"delta.generationExpression": "id * 2"}),
    ]
    table = api.DeltaTable.create(path, api.Schema(fields), name="n")
    yield failure(api, api.DeltaTable.create, path, api.Schema(fields))
    api.write_deltalake(table, NEWS.select(["id"]), mode="append")


@program
def deletes_and_updates(api, path):
    table = made(api, path)
    yield counts(table.delete("City = 'none'")), table.version()
    yield counts(
        table.update(
            {"`unit price`": "id / 2", "City": "concat(City, '!')"}, predicate='"unit price" < 5'
        )
    )
    yield counts(table.update(new_values={"City": "o'clock \\"}, predicate="id::text = '4'"))
    yield counts(table.update({"id": "'x'"}, predicate="id = 1", error_on_type_mismatch=False))
    yield failure(api, table.update, {"id": "'x'"}), failure(api, table.delete, "city = 'x'")
    yield counts(table.delete("City = 'it''s \\ a/b'")), state(api, path)
    yield counts(table.delete())


@program
def merges(api, path):
    table = made(api, path)
    merge = table.merge(NEWS, "t.id = s.id", source_alias="s", target_alias="t")
    yield counts(merge.when_matched_update_all().when_not_matched_insert_all().execute())
    yield state(api, path)
    merge = table.merge(NEWS.slice(1), "t.id = s.id + 0", "s", "t")
    merge.when_matched_delete("s.extra").when_matched_update({"t.City": "s.City || t.City"})
    merge.when_not_matched_by_source_delete("t.id = 1")
    yield counts(merge.when_not_matched_by_source_update({"id": "t.id * 10"}, "t.id < 4").execute())
    merge = table.merge(NEWS, "t.id = s.id", "s", "t").when_not_matched_insert({"id": "s.id"})
    yield counts(merge.execute()), table.version()
    merge = table.merge(NEWS.to_reader(), "t.id = s.id", "s", "t", merge_schema=True)
    yield counts(merge.when_matched_update_all(except_cols=["City"]).execute())
    merge = table.merge(NEWS, "t.id = s.id", "s", "t")
    done = merge.when_not_matched_by_source_update({"City": "s.City"}).execute()
    yield done["num_target_rows_updated"]
    twice = table.merge(pa.concat_tables([NEWS, NEWS]), "t.id = s.id", "s", "t")
    yield failure(api, twice.when_matched_update_all().execute)


@program
def reads(api, path):
    table = made(api, path, partition_by=["day", "City"])
    yield rows(table.to_pyarrow_table(partitions=[("day", "=", "2024-01-02")], columns=["id"]))
    yield rows(table.to_pyarrow_table(filters=[[("id", "in", [1, 9])], [("City", "!=", "Oslo")]]))
    yield rows(table.to_pyarrow_table(filters=ds.field("unit price") > 2))
    yield rows(table.to_pyarrow_table(filters=[("City", "=", None)], engine="datafusion"))
    yield rows(table.scan(["id"], "day < '2024-01-02'")), table.count()
    dataset = table.to_pyarrow_dataset()
    yield (
        len(dataset.files),
        rows(ds.Scanner.from_dataset(dataset).to_table()),
        len(dataset.head(2)),
    )
    yield rows(table.to_pyarrow_dataset(as_large_types=True).to_table())
    yield (
        {frozenset(one.items()) for one in table.partitions()},
        len(table.file_uris([("City", "in", ["Oslo"])])),
    )
    yield sorted(
        len(pq.read_table(uri, partitioning=None)) for uri in table.file_uris([("City", "=", "")])
    )
    yield rows(
        pa.table(table.get_add_actions(True)).drop_columns(
            ["path", "size_bytes", "modification_time"]
        )
    )
    query = api.QueryBuilder().register("t", table)
    yield rows(query.execute("SELECT City, sum(id) / 2 AS n FROM t GROUP BY 1").read_all())
    yield pickle.loads(pickle.dumps(table)).version() if api is alluvium else 0


@program
def filters_on_partitions(api, path):
    table = made(api, path, partition_by=["id", "City", "day"])
    for one in [
        ("id", "!=", "2"),
        ("id", "not in", [1, 3]),
        ("id", "<=", 2),
        ("City", "!=", "Oslo"),
        ("City", "not in", ["Oslo"]),
        ("City", ">", "P"),
        ("day", "in", [dt.date(2024, 1, 2)]),
    ]:
        yield one, rows(table.to_pyarrow_table([one], ["id"])), len(table.file_uris([one]))


@program
def versions(api, path):
    table = made(api, path, NEWS, configuration={"delta.enableChangeDataFeed": "true"})
    stale = api.DeltaTable(path)
    table.update({"City": "'x'"}, predicate="id = 4")
    yield stale.version(), rows(stale.to_pyarrow_table()), len(list(stale.history(5)))
    yield failure(api, stale.delete, "id = 4")
    stale.update_incremental()
    stale.load_as_version(dt.datetime(2001, 1, 1))
    yield stale.version(), api.DeltaTable(path, version=0).version()
    changes = pa.table(table.load_cdf(starting_version=1))
    yield (
        rows(changes.drop_columns("_commit_timestamp")),
        changes.schema.field("_commit_timestamp").type,
    )
    yield rows(
        table.load_cdf(
            starting_timestamp="2001-01-01T00:00:00Z", columns=["id"], predicate="id = 5"
        )
    )
    yield failure(api, table.load_cdf, 7), rows(table.load_cdf(7, allow_out_of_range=True))
    yield table.restore(0), failure(api, table.restore, 2)


@program
def commit_properties(api, path):
    def own(version):
        return api.CommitProperties(
            {"job": {"run": version}}, app_transactions=[api.Transaction("app", version)]
        )

    table = made(
        api, path, NEWS, commit_properties=own(1), configuration={"delta.checkpointInterval": "1"}
    )
    table.delete("id = 0", commit_properties=own(2))
    yield table.transaction_version("app"), table.transaction_version("other")
    quiet = api.PostCommitHookProperties(create_checkpoint=False)
    zstd = api.WriterProperties(compression="zstd", compression_level=7)
    api.write_deltalake(
        table,
        NEWS,
        mode="overwrite",
        commit_properties=own(3),
        writer_properties=zstd,
        post_commithook_properties=quiet,
    )
    yield table.transaction_version("app"), [commit["job"] for commit in table.history()]
    yield pq.read_metadata(table.file_uris()[0]).row_group(0).column(0).compression
    yield list(path.glob("_delta_log/*1.checkpoint.parquet"))


@program
def maintenance(api, path):
    for _ in range(3):
        table = made(api, path, mode="append", partition_by="day")
    same = ("numFilesAdded", "numFilesRemoved", "partitionsOptimized", "totalConsideredFiles")
    done = table.optimize.compact([("day", "=", "2024-01-01")], target_size=10**8)
    yield [done[name] for name in same], json.loads(done["filesRemoved"])["totalFiles"]
    yield table.optimize.z_order(["id"], [("day", ">", "2024-01-01")])["numFilesRemoved"]
    yield table.vacuum(), failure(api, table.vacuum, 0), len(table.vacuum(0, True, False))
    gone = table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    yield len(gone), {name.split("/")[0] for name in gone}, len(list(path.glob("day=*/*.parquet")))
    table.create_checkpoint()
    table.compact_logs(0, 2)
    table.cleanup_metadata()
    next(path.glob("day=2024-01-01/*.parquet")).unlink()
    yield len(table.repair(dry_run=True)["files_removed"]), table.repair()["dry_run"]


@program
def alterations(api, path):
    table = made(api, path, ORDERS.cast(ORDERS.schema.set(0, pa.field("id", pa.int64(), False))))
    table.alter.add_columns([api.Field("more", "string")])
    table.alter.set_table_name("name")
    table.alter.set_table_description("text")
    table.alter.set_column_metadata("id", {"comment": "key"})
    table.alter.drop_column_not_null("id")
    table.alter.set_table_properties({"mine": "1"}, raise_if_not_exists=False)
    yield failure(api, table.alter.add_constraint, {"large": "id > 1"})
    table.alter.add_constraint({"positive": "id > 0", "small": "id < 100 OR id IS NULL"})
    yield failure(api, table.update, {"id": "-1"})
    table.alter.drop_constraint("small")
    yield failure(api, table.alter.drop_constraint, "small")
    yield failure(api, table.alter.add_feature, api.TableFeatures.DeletionVectors)


@program
def conversion(api, path):
    pq.write_to_dataset(NEWS, path, partition_cols=["City"])
    partitions = api.Schema([api.Field("City", "string")])
    api.convert_to_deltalake(path, partition_by=partitions, partition_strategy="hive", name="n")
    api.convert_to_deltalake(path, mode="ignore")
    yield failure(api, api.convert_to_deltalake, path)


@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_does_the_same(run, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for step, expected in zip(run(alluvium, ours), run(deltalake, theirs), strict=True):
        assert step == expected
    assert state(alluvium, ours) == state(deltalake, theirs)
    assert state(deltalake, ours) == state(alluvium, ours)
    assert state(alluvium, theirs) == state(deltalake, theirs)


@pytest.mark.parametrize(
    "check",
    [
        "id / 2 = 1",
        '"unit price" * 0.1 > 0.3',
        "City = 'it''s \\ a/b'",
        "concat(City, 'x') = 'x' OR NOT (id IN (1, 2) AND starts_with(City, 'O'))",
        "day BETWEEN '2024-01-02' AND DATE '2024-02-01' AND length(City) IS NOT NULL",
        "CASE WHEN City ~ '^O' THEN -id ELSE id END < 0",
    ],
)
def test_a_stored_constraint_means_the_same_in_sparks_sql(db, tmp_path, check):
    table = made(alluvium, tmp_path / "t", ORDERS[:0])
    table.alter.add_constraint({"c": check})
    stored = table.metadata().configuration["delta.constraints.c"]
    peer = made(deltalake, tmp_path / "peer")
    in_spark = db.register("orders", ORDERS).sql(f"SELECT id FROM orders WHERE {stored}")
    assert rows(in_spark) == rows(peer.scan(["id"], check)) == rows(peer.scan(["id"], stored))


def test_an_update_sets_a_field(tmp_path):
    table = made(alluvium, tmp_path, pa.table({"s": [{"a": 1, "b": 2}]}))
    table.update({"s.a": "'7'"})
    assert rows(table.scan()) == [{"s": {"a": 7, "b": 2}}]


def test_what_cannot_be_honoured_raises(tmp_path):
    table = made(alluvium, tmp_path)
    rows_per_group = alluvium.WriterProperties(max_row_group_size=1)
    for call in (
        lambda: table.alter.add_constraint({"c": "log(id) >= 0"}),
        lambda: table.delete(writer_properties=rows_per_group),
        lambda: table.delete(session_config={"datafusion.execution.time_zone": "+01:00"}),
        lambda: table.vacuum(keep_versions=[0]),
        lambda: alluvium.DeltaTable("s3://b/t", storage_options={"AWS_S3_LOCKING_PROVIDER": "x"}),
    ):
        with pytest.raises(alluvium.NotSupportedError):
            call()
    assert alluvium.DeltaTable(tmp_path).version() == 0
