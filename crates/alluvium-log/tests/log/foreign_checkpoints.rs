//! Checkpoints in the shapes that other writers give them.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::properties::WriterProperties;
use serde_json::{Value, json};

use crate::support::*;

const ID: &str = "0f0e0d0c-0b0a-4908-8706-050403020100";

/// A file with only the columns that `rows` use, in their order, and a row group for each row.
fn parquet(rows: &[Value]) -> Vec<u8> {
    let schema = Arc::new(infer_json_schema_from_iterator(rows.iter().map(Ok)).unwrap());
    let mut decoder = ReaderBuilder::new(Arc::clone(&schema))
        .build_decoder()
        .unwrap();
    decoder.serialize(rows).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(1));
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, Some(properties.build())).unwrap();
    writer.write(&decoder.flush().unwrap().unwrap()).unwrap();
    writer.into_inner().unwrap()
}

fn json_lines(rows: &[Value]) -> Vec<u8> {
    let lines = rows.iter().flat_map(|row| format!("{row}\n").into_bytes());
    lines.collect()
}

fn with_definition(rows: &[Value]) -> Vec<Value> {
    let schema = serde_json::to_string(&definition(&[]).schema).unwrap();
    let definition = [
        json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}),
        json!({"metaData": {"id": ID, "schemaString": schema}}),
    ];
    [&definition, rows].concat()
}

fn add_row(path: &str) -> Value {
    json!({"add": {"path": path, "size": 1, "dataChange": false}})
}

fn part_name(version: i64, part: i64, of: i64) -> String {
    format!("{version:020}.checkpoint.{part:010}.{of:010}.parquet")
}

#[tokio::test]
async fn all_parts_of_a_checkpoint_are_read() {
    let table = Table::absent();
    let second = with_definition(&[add_row("c")]);
    table
        .put(&part_name(5, 1, 2), parquet(&[add_row("a"), add_row("b")]))
        .await;
    table.put(&part_name(5, 2, 2), parquet(&second)).await;
    table.put(&commit_name(6), lines(&[remove("b")])).await;
    assert_eq!(table.paths().await.unwrap(), ["a", "c"]);
}

#[tokio::test]
async fn files_carried_over_from_a_checkpoint_have_the_members_that_readers_demand() {
    let (own, foreign) = (Table::with_versions(4, &[]).await, Table::absent());
    let rows = with_definition(&[add_row("a")]);
    foreign.put(&checkpoint_name(4), parquet(&rows)).await;
    for table in [own, foreign] {
        table.append("b").await;
        table.log.checkpoint(&*table.latest().await).await.unwrap();
        let file = table.get(&checkpoint_name(5)).await;
        for batch in ParquetRecordBatchReader::try_new(file, 100).unwrap() {
            let adds = batch.unwrap()["add"].as_struct().clone();
            for member in [
                "path",
                "partitionValues",
                "size",
                "modificationTime",
                "dataChange",
            ] {
                assert_eq!(adds[member].null_count(), adds.null_count(), "{member}");
            }
        }
    }
}

#[tokio::test]
async fn a_checkpoint_that_lacks_a_part_is_ignored() {
    let table = Table::with_versions(2, &[]).await;
    let rows = with_definition(&[add_row("f1")]);
    table.put(&part_name(2, 1, 2), parquet(&rows)).await;
    table.put(&part_name(2, 2, 3), parquet(&rows)).await;
    table
        .put("_last_checkpoint", r#"{"version":2,"parts":2}"#)
        .await;
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(2));
}

#[tokio::test]
async fn a_v2_checkpoint_is_read_under_any_name() {
    let sidecars = [
        json!({"sidecar": {"path": "one%20.parquet"}}),
        json!({"sidecar": {"path": "memory:///a%20table/_delta_log/_sidecars/two.parquet"}}),
    ];
    for rows in [sidecars, [add_row("a"), add_row("b")]] {
        let mut rows = with_definition(&rows);
        rows.push(json!({"checkpointMetadata": {"version": 4}}));
        for (suffix, contents) in [
            (format!("{ID}.json"), json_lines(&rows)),
            (format!("{ID}.parquet"), parquet(&rows)),
            ("parquet".to_owned(), parquet(&rows)),
        ] {
            let table = Table::absent();
            table
                .put("_sidecars/one .parquet", parquet(&[add_row("a")]))
                .await;
            table
                .put("_sidecars/two.parquet", parquet(&[add_row("b")]))
                .await;
            table
                .put(&format!("{:020}.checkpoint.{suffix}", 4), contents)
                .await;
            assert_eq!(table.paths().await.unwrap(), ["a", "b"], "{suffix}");
        }
    }
}

#[tokio::test]
async fn a_deletion_vector_is_kept_whatever_the_order_of_its_members() {
    let with_vector = |path, offset: Option<i32>| {
        let mut row = add_row(path);
        row["add"]["deletionVector"] = json!({
            "offset": offset, "storageType": "i", "pathOrInlineDv": "x", "sizeInBytes": 1, "cardinality": 3
        });
        row
    };
    let table = Table::absent();
    let rows = with_definition(&[
        with_vector("a", Some(1)),
        with_vector("b", None),
        add_row("c"),
    ]);
    table.put(&checkpoint_name(1), parquet(&rows)).await;
    let files = files(&*table.latest().await).await.unwrap();
    let deleted = Vec::from_iter(files.iter().map(|file| file.deleted_rows()));
    assert_eq!(deleted, [3, 3, 0]);
}

#[tokio::test]
async fn each_file_may_have_its_statistics_in_either_form() {
    let mut rows = ["a", "b", "c"].map(add_row);
    rows[0]["add"]["stats"] = json!(r#"{"numRecords":1}"#);
    rows[1]["add"]["stats_parsed"] = json!({"numRecords": 2});
    let table = Table::absent();
    table
        .put(&checkpoint_name(1), parquet(&with_definition(&rows)))
        .await;
    let files = files(&*table.latest().await).await.unwrap();
    let counts = Vec::from_iter(files.iter().map(|file| file.num_records()));
    assert_eq!(counts, [Some(1), Some(2), None]);
}

#[tokio::test]
async fn a_file_without_a_path_is_damage_and_not_one_file_fewer() {
    let table = Table::absent();
    let rows = with_definition(&[add_row("a"), json!({"add": {"size": 1}})]);
    table.put(&checkpoint_name(1), parquet(&rows)).await;
    assert_fails(
        table.paths().await,
        "DELTA_DAMAGED_CHECKPOINT",
        &checkpoint_name(1),
    );
}

#[tokio::test]
async fn a_checkpoint_without_metadata_is_named() {
    let table = Table::absent();
    table
        .put(&checkpoint_name(1), parquet(&with_definition(&[])[..1]))
        .await;
    assert_fails(
        table.paths().await,
        "DELTA_STATE_RECOVER_ERROR",
        &checkpoint_name(1),
    );
}

#[tokio::test]
async fn damage_in_a_late_sidecar_neither_loses_nor_repeats_files() {
    let table = Table::absent();
    table
        .put(&commit_name(0), json_lines(&with_definition(&[])))
        .await;
    table.append("f1").await;
    table.append("f2").await;
    let rows = with_definition(&[add_row("f1"), json!({"sidecar": {"path": "lost.parquet"}})]);
    table
        .put(
            &format!("{:020}.checkpoint.{ID}.json", 2),
            json_lines(&rows),
        )
        .await;
    assert_eq!(table.reopened().paths().await.unwrap(), first_files(2));
}
