//! Reading tables whose files are built here: other writers' layouts, damage, and what is skipped.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvium::DeltaSessionExt;
use arrow::array::{
    Array, ArrayRef, BinaryArray, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
    StructArray,
};
use arrow::datatypes::Field;
use arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use itertools::Itertools;
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A session with the table `t`, whose folder the test may change.
struct Table {
    folder: TempDir,
    context: SessionContext,
}

impl Table {
    async fn new(definition: &str) -> Self {
        Self::with_config(definition, SessionConfig::new().with_target_partitions(2)).await
    }

    async fn with_config(definition: &str, config: SessionConfig) -> Self {
        let table = Self {
            folder: tempfile::tempdir().unwrap(),
            context: SessionContext::new_with_config(config),
        };
        let warehouse = table.folder.path().join("warehouse");
        let options = alluvium::Options::new().with_warehouse(warehouse.to_str().unwrap());
        alluvium::install(&table.context, options).unwrap();
        table
            .rows(&format!(
                "CREATE TABLE t {definition} LOCATION '{}'",
                table.path("").display()
            ))
            .await;
        table
    }

    /// Four files of 100 consecutive ids, in two partitions.
    async fn of_four_files() -> Self {
        let table = Self::new(
            "(id BIGINT, name STRING, n STRUCT<x: BIGINT>, f DOUBLE, p INT) PARTITIONED BY (p)",
        )
        .await;
        for file in 0..4 {
            let columns = format!(
                "id, 'n' || (1000 + id), named_struct('x', id), id, {}",
                file / 2
            );
            let insert = format!(
                "INSERT INTO t SELECT {columns} FROM range({}, {})",
                file * 100,
                file * 100 + 100
            );
            table.rows(&insert).await;
        }
        table
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("t").join(name)
    }

    /// The files with this extension, at any depth.
    fn files(&self, extension: &str) -> Vec<PathBuf> {
        fn walk(path: PathBuf) -> Vec<PathBuf> {
            match fs::read_dir(&path) {
                Ok(entries) => entries
                    .flat_map(|entry| walk(entry.unwrap().path()))
                    .collect(),
                Err(_) => vec![path],
            }
        }
        let files = walk(self.path("")).into_iter();
        files
            .filter(|path| path.extension().is_some_and(|found| found == extension))
            .sorted()
            .collect()
    }

    fn commit(&self, action: Value) {
        let name = format!("_delta_log/{:020}.json", self.files("json").len());
        fs::write(self.path(&name), action.to_string()).unwrap();
    }

    /// Commits the file at `path` under the name `log_path`, without statistics.
    fn add(&self, path: &Path, log_path: &str) {
        let size = fs::metadata(path).unwrap().len();
        self.commit(json!({"add": {"path": log_path, "partitionValues": {}, "size": size, "modificationTime": 0, "dataChange": true}}));
    }

    fn add_file(&self, columns: Vec<(Field, ArrayRef)>, properties: WriterPropertiesBuilder) {
        let name = format!("{}.parquet", self.files("parquet").len());
        write_parquet(&self.path(&name), columns, properties);
        self.add(&self.path(&name), &name);
    }

    async fn run(&self, sql: &str) -> Result<(Vec<String>, Arc<dyn ExecutionPlan>)> {
        let frame = self.context.delta_sql(sql).await?;
        let (context, plan) = (
            Arc::new(frame.task_ctx()),
            frame.create_physical_plan().await?,
        );
        let mut rows = Vec::new();
        for batch in collect(Arc::clone(&plan), context).await? {
            let cell = |column: &ArrayRef, row| match column.is_null(row) {
                true => "NULL".into(),
                false => array_value_to_string(column, row).unwrap(),
            };
            rows.extend((0..batch.num_rows()).map(|row| {
                batch
                    .columns()
                    .iter()
                    .map(|column| cell(column, row))
                    .join(" ")
            }));
        }
        Ok((rows, plan))
    }

    async fn rows(&self, sql: &str) -> Vec<String> {
        self.run(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error}"))
            .0
    }

    /// The message of the error that `sql` must raise.
    async fn error(&self, sql: &str) -> String {
        alluvium::error_message(&self.run(sql).await.expect_err(sql))
    }

    /// The sum of a metric over the scans of `sql`.
    async fn metric(&self, sql: &str, name: &str) -> usize {
        fn sum(plan: &Arc<dyn ExecutionPlan>, name: &str) -> usize {
            let own = plan
                .metrics()
                .and_then(|metrics| metrics.sum(|metric| metric.value().name() == name));
            let below = plan.children().into_iter().map(|child| sum(child, name));
            own.map_or(0, |value| value.as_usize()) + below.sum::<usize>()
        }
        sum(&self.run(sql).await.unwrap().1, name)
    }
}

fn column(name: &str, values: impl Array + 'static) -> (Field, ArrayRef) {
    (
        Field::new(name, values.data_type().clone(), true),
        Arc::new(values),
    )
}

fn nested(name: &str, children: Vec<(Field, ArrayRef)>) -> (Field, ArrayRef) {
    let children = children
        .into_iter()
        .map(|(field, values)| (Arc::new(field), values));
    column(name, StructArray::from(children.collect_vec()))
}

fn write_parquet(
    path: &Path,
    columns: Vec<(Field, ArrayRef)>,
    properties: WriterPropertiesBuilder,
) {
    let (_, rows) = nested("", columns);
    let batch = RecordBatch::from(StructArray::from(rows.to_data()));
    let mut writer = ArrowWriter::try_new(
        File::create(path).unwrap(),
        batch.schema(),
        Some(properties.build()),
    )
    .unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

/// Row groups of 100 rows and pages of 10.
fn small_pages() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_max_row_group_row_count(Some(100))
        .set_write_batch_size(10)
        .set_data_page_row_count_limit(10)
}

#[tokio::test]
async fn filters_skip_files() {
    let table = Table::of_four_files().await;
    for (filter, kept) in [
        ("id = 150", 1),
        ("id > 1000", 0),
        ("id BETWEEN 90 AND 110", 2),
        ("id IN (1, 2, 3, 4, 5, 399, 1000)", 2),
        ("id < 5 OR id > 395", 2),
        ("NOT (id < 300 OR id IS NULL)", 1),
        ("id IS NULL", 0),
        ("id <=> 7", 1),
        ("CAST(id AS DECIMAL(30, 1)) < 99.5", 1),
        ("id < 99.5D", 1),
        ("name LIKE 'n12%'", 1),
        ("name NOT LIKE 'n12%'", 3),
        ("n.x >= 300", 1),
        ("f = 5", 1),
        ("f BETWEEN 150 AND 160", 1),
        // Any file may hold a NaN.
        ("f > 1000", 4),
        ("p = 1", 2),
        ("p * p + 1 = 2", 2),
        ("p = 0 OR id = 399", 3),
        ("id % 2 = 0", 4),
    ] {
        let query = format!("SELECT id FROM t WHERE {filter}");
        assert_eq!(table.metric(&query, "files_kept").await, kept, "{filter}");
    }
}

#[tokio::test]
async fn explain_analyze_reports_files_and_bytes() {
    let table = Table::of_four_files().await;
    let query = "SELECT id FROM t WHERE id = 150";
    let report = table
        .rows(&format!("EXPLAIN ANALYZE {query}"))
        .await
        .concat();
    assert!(
        report.contains("files_kept=1,") && report.contains("files_skipped=3"),
        "{report}"
    );
    let total: u64 = table
        .files("parquet")
        .iter()
        .map(|path| fs::metadata(path).unwrap().len())
        .sum();
    let (kept, skipped) = (
        table.metric(query, "bytes_kept").await,
        table.metric(query, "bytes_skipped").await,
    );
    assert_eq!((kept + skipped) as u64, total);
    assert!(0 < kept && kept < skipped);

    let plan = table.rows(&format!("EXPLAIN {query}")).await.concat();
    let line = "file_groups={1 group: [[0]]}, projection=[id], file_type=delta, version=4, files_kept=1/4, predicate=id@0 = 150";
    assert!(plan.contains(line), "{plan}");
}

#[tokio::test]
async fn filters_known_only_while_running_skip_files() {
    let table = Table::of_four_files().await;
    for (query, rows) in [
        (
            "SELECT t.id FROM t JOIN VALUES (120L), (130L) AS v(id) ON t.id = v.id ORDER BY 1",
            vec!["120", "130"],
        ),
        (
            "SELECT id FROM t WHERE id = (SELECT max(id) FROM VALUES (7L), (8L) AS v(id))",
            vec!["8"],
        ),
        (
            "SELECT id FROM t ORDER BY id DESC LIMIT 2",
            vec!["399", "398"],
        ),
    ] {
        assert_eq!(table.rows(query).await, rows);
        assert_eq!(
            table.metric(query, "files_skipped_late").await,
            3,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_limit_opens_only_the_files_it_needs() {
    let table = Table::of_four_files().await;
    table.rows("DELETE FROM t WHERE id % 2 = 0").await;
    for (query, rows, files) in [
        ("SELECT * FROM t LIMIT 50", 50, 1),
        ("SELECT * FROM t LIMIT 51", 51, 2),
        ("SELECT * FROM t WHERE p = 1 LIMIT 3", 3, 1),
        ("SELECT * FROM t LIMIT 10 OFFSET 95", 10, 3),
    ] {
        assert_eq!(table.rows(query).await.len(), rows, "{query}");
        assert_eq!(table.metric(query, "files_kept").await, files, "{query}");
    }
}

#[tokio::test]
async fn the_log_alone_answers_counts_and_extremes() {
    let table = Table::of_four_files().await;
    table.rows("DELETE FROM t WHERE id = 399").await;
    table
        .files("parquet")
        .iter()
        .for_each(|path| fs::remove_file(path).unwrap());

    assert_eq!(
        table.rows("SELECT count(*), min(p), max(p) FROM t").await,
        ["399 0 1"]
    );
    assert_eq!(
        table
            .rows("SELECT count(id), min(id), max(id) FROM t WHERE p = 0")
            .await,
        ["200 0 199"]
    );
    assert_eq!(
        table
            .rows("SELECT p, count(*) FROM t GROUP BY p ORDER BY p")
            .await,
        ["0 200", "1 199"]
    );
    // The greatest id in the statistics is deleted.
    let message = table.error("SELECT max(id) FROM t").await;
    assert!(message.contains("FILE_NOT_EXIST"), "{message}");
}

#[tokio::test]
async fn row_groups_and_pages_are_skipped() {
    let table = Table::new("(id BIGINT, n STRUCT<x: BIGINT>, scattered BIGINT)").await;
    let ids = || Int64Array::from_iter_values(0..1000);
    let scattered = Int64Array::from_iter_values((0..1000).map(|id| id * 37 % 1000));
    let columns = vec![
        column("id", ids()),
        nested("n", vec![column("x", ids())]),
        column("scattered", scattered),
    ];
    table.add_file(columns, small_pages().set_bloom_filter_enabled(true));

    let far_apart = (0..30)
        .map(|key| if key < 29 { -key } else { 995 })
        .join(", ");
    for (filter, rows, row_groups, rows_skipped) in [
        ("id = 512", 1, 1, 90),
        ("n.x BETWEEN 195 AND 204", 10, 2, 180),
        ("id = 5 OR n.x = 95", 2, 1, 80),
        (&format!("id IN ({far_apart})"), 2, 2, 180),
    ] {
        let query = format!("SELECT * FROM t WHERE {filter}");
        assert_eq!(table.rows(&query).await.len(), rows, "{filter}");
        assert_eq!(
            table.metric(&query, "row_groups_kept").await,
            row_groups,
            "{filter}"
        );
        assert_eq!(
            table.metric(&query, "page_rows_skipped").await,
            rows_skipped,
            "{filter}"
        );
    }
    let by_bloom_filter = "SELECT id FROM t WHERE scattered = 481";
    assert_eq!(table.rows(by_bloom_filter).await, ["13"]);
    assert_eq!(table.metric(by_bloom_filter, "row_groups_kept").await, 1);
}

#[tokio::test]
async fn a_file_split_between_cores_keeps_its_positions_and_deleted_rows() {
    let config = SessionConfig::new()
        .with_target_partitions(3)
        .with_repartition_file_min_size(1)
        .with_batch_size(32);
    let table = Table::with_config("(id BIGINT)", config).await;
    table.add_file(
        vec![column("id", Int64Array::from_iter_values(0..1000))],
        small_pages(),
    );
    table
        .rows("DELETE FROM t WHERE id % 10 = 3 OR id BETWEEN 100 AND 289")
        .await;

    let query = "SELECT count(*), sum(id), sum(abs(id - _metadata.row_index)) FROM t";
    let live = (0..1000).filter(|id| id % 10 != 3 && !(100..290).contains(id));
    assert_eq!(
        table.rows(query).await,
        [format!(
            "{} {} 0",
            live.clone().count(),
            live.clone().sum::<i32>()
        )]
    );
    assert_eq!(table.metric(query, "files_opened").await, 3);
    assert_eq!(
        table.rows("SELECT sum(_metadata.row_index) FROM t").await,
        [live.sum::<i32>().to_string()]
    );
}

#[tokio::test]
async fn every_nan_is_the_greatest_value_though_footers_omit_it() {
    let table = Table::new("(id INT, f DOUBLE)").await;
    let values = Float64Array::from(vec![1.0, f64::NAN, -f64::NAN, 1.0]);
    table.add_file(
        vec![
            column("id", Int32Array::from_iter_values(0..4)),
            column("f", values),
        ],
        small_pages(),
    );
    for (filter, ids) in [
        ("f > 5", ["1", "2"]),
        ("f <> 1", ["1", "2"]),
        ("f < 5", ["0", "3"]),
    ] {
        assert_eq!(
            table
                .rows(&format!("SELECT id FROM t WHERE {filter}"))
                .await,
            ids,
            "{filter}"
        );
    }
}

#[tokio::test]
async fn columns_may_be_missing_extra_narrower_or_in_another_case() {
    let table =
        Table::new("(id BIGINT, label STRING, n STRUCT<kept: DOUBLE, added: INT>, absent DATE)")
            .await;
    let ints = || Int32Array::from(vec![1, 2]);
    let columns = vec![
        nested("N", vec![column("dropped", ints()), column("KEPT", ints())]),
        column("_change_type", StringArray::from(vec!["insert"; 2])),
        column("LABEL", BinaryArray::from_iter_values(["a", "b"])),
        column("Id", ints()),
    ];
    table.add_file(columns, small_pages());
    assert_eq!(
        table
            .rows("SELECT id, label, n.kept, n.added, absent FROM t WHERE n.kept > 1")
            .await,
        ["2 b 2.0 NULL NULL"]
    );
    assert_eq!(
        table
            .rows("SELECT n FROM t WHERE label = 'a' AND absent IS NULL")
            .await,
        ["{kept: 1.0, added: }"]
    );
    assert_eq!(
        table.rows("SELECT count(*) FROM t WHERE n.added = 1").await,
        ["0"]
    );
}

#[tokio::test]
async fn column_mapping_by_id_ignores_names() {
    let table = Table::new(
        "(a INT, n STRUCT<b: INT, c: INT>) TBLPROPERTIES ('delta.columnMapping.mode' = 'id')",
    )
    .await;
    let with_id = |(field, values): (Field, ArrayRef), id: i32| {
        (
            field.with_metadata([(PARQUET_FIELD_ID_META_KEY.into(), id.to_string())].into()),
            values,
        )
    };
    let value = |name, id| with_id(column(name, Int32Array::from(vec![id * 10])), id);
    let columns = vec![
        with_id(nested("a", vec![value("b", 4), value("c", 3)]), 2),
        value("n", 1),
    ];
    table.add_file(columns, small_pages());
    assert_eq!(
        table.rows("SELECT * FROM t WHERE n.b = 30").await,
        ["10 {b: 30, c: 40}"]
    );
}

#[tokio::test]
async fn int96_is_read_in_a_two_level_list_and_beyond_nanosecond_range() {
    let table = Table::new("(times ARRAY<TIMESTAMP>)").await;
    let schema =
        parse_message_type("message m { optional group times (LIST) { repeated int96 array; } }")
            .unwrap();
    let file = File::create(table.path("old.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, Arc::new(schema), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut times = group.next_column().unwrap().unwrap();
    let days = [
        Int96::from(vec![1000, 0, 2_440_588]),
        Int96::from(vec![0, 0, 5_373_484]),
    ];
    times
        .typed::<Int96Type>()
        .write_batch(&days, Some(&[2, 2]), Some(&[0, 1]))
        .unwrap();
    times.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    table.add(&table.path("old.parquet"), "old.parquet");
    assert_eq!(
        table.rows("SELECT * FROM t").await,
        ["[1970-01-01T00:00:00.000001Z, 9999-12-31T00:00:00Z]"]
    );
}

#[tokio::test]
async fn a_shredded_variant_is_put_together() {
    let table = Table::new("(v VARIANT)").await;
    let no_bytes = || BinaryArray::from(vec![None::<&[u8]>; 2]);
    // The first row is the object {"a": 7}, shredded; the second is `true`, which is no object.
    let a = nested(
        "a",
        vec![
            column("value", no_bytes()),
            column("typed_value", Int64Array::from(vec![Some(7), None])),
        ],
    );
    let object = StructArray::new(vec![a.0].into(), vec![a.1], Some(vec![true, false].into()));
    let parts = vec![
        column(
            "metadata",
            BinaryArray::from_iter_values([b"\x01\x01\x00\x01a"; 2]),
        ),
        column("value", BinaryArray::from(vec![None, Some(&b"\x04"[..])])),
        column("typed_value", object),
    ];
    table.add_file(vec![nested("v", parts)], small_pages());
    assert_eq!(
        table.rows("SELECT to_json(v) FROM t").await,
        [r#"{"a":7}"#, "true"]
    );
}

#[tokio::test]
async fn an_absolute_path_may_lead_out_of_the_table() {
    let table = Table::new("(id INT)").await;
    let path = table.folder.path().join("a b%20c.parquet");
    write_parquet(
        &path,
        vec![column("id", Int32Array::from(vec![1]))],
        small_pages(),
    );
    let url = url::Url::from_file_path(&path).unwrap();
    table.add(&path, url.as_str());
    assert_eq!(
        table.rows("SELECT id, _metadata.file_path FROM t").await,
        [format!("1 {url}")]
    );
}

#[tokio::test]
async fn a_column_of_another_type_is_an_error() {
    let table = Table::new("(id INT, fine INT)").await;
    table.add_file(
        vec![
            column("id", StringArray::from(vec!["1"])),
            column("fine", Int32Array::from(vec![2])),
        ],
        small_pages(),
    );
    let message = table.error("SELECT * FROM t").await;
    assert!(
        message.contains("DATA_TYPE_MISMATCH")
            && message.contains("0.parquet")
            && message.contains("`id`"),
        "{message}"
    );
    assert_eq!(table.rows("SELECT fine FROM t").await, ["2"]);
}

#[tokio::test]
async fn a_missing_data_file_is_named_even_if_its_footer_is_cached() {
    let table = Table::of_four_files().await;
    let path = table.files("parquet").remove(0);
    let moved = table.folder.path().join("moved");
    for _ in 0..2 {
        fs::rename(&path, &moved).unwrap();
        let message = table.error("SELECT * FROM t").await;
        assert!(
            message.contains(path.to_str().unwrap()) && message.contains("VACUUM"),
            "{message}"
        );
        fs::rename(&moved, &path).unwrap();
        assert_eq!(table.rows("SELECT * FROM t").await.len(), 400);
    }
}

#[tokio::test]
async fn a_damaged_data_file_is_named() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes.reverse(),
        |bytes| bytes[4..200].fill(0xFF),
    ];
    for damage in damages {
        let table = Table::new("(id BIGINT)").await;
        table.add_file(
            vec![column("id", Int64Array::from_iter_values(0..100))],
            small_pages(),
        );
        let mut bytes = fs::read(table.path("0.parquet")).unwrap();
        damage(&mut bytes);
        fs::write(table.path("0.parquet"), bytes).unwrap();
        let message = table.error("SELECT * FROM t").await;
        assert!(
            message.contains("FAILED_READ_FILE") && message.contains("0.parquet"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_damaged_or_missing_deletion_vector_is_named() {
    let table = Table::of_four_files().await;
    table.rows("DELETE FROM t WHERE id = 7").await;
    let path = table.files("bin").remove(0);
    let name = path.file_name().unwrap().to_str().unwrap();
    let mut bytes = fs::read(&path).unwrap();
    let last_row = bytes.len() - 6;
    bytes[last_row] ^= 1;
    fs::write(&path, bytes).unwrap();
    let message = table.error("SELECT id FROM t").await;
    assert!(
        message.contains(name) && message.contains("checksum"),
        "{message}"
    );

    fs::remove_file(&path).unwrap();
    let message = table.error("SELECT id FROM t").await;
    assert!(
        message.contains(name) && message.contains("VACUUM"),
        "{message}"
    );
    // A vector is loaded only with its file.
    assert_eq!(table.rows("SELECT id FROM t WHERE id = 300").await, ["300"]);
}

#[tokio::test]
async fn a_damaged_log_is_an_error_and_never_fewer_rows() {
    let table = Table::of_four_files().await;
    let (second, copy) = (
        "_delta_log/00000000000000000002.json",
        table.folder.path().join("copy"),
    );
    fs::rename(table.path(""), &copy).unwrap();
    let query = format!("SELECT count(*) FROM delta.`{}`", copy.display());

    let commit = fs::read(copy.join(second)).unwrap();
    fs::write(copy.join(second), &commit[..commit.len() - 20]).unwrap();
    let message = table.error(&query).await;
    assert!(message.contains("00000000000000000002.json"), "{message}");

    fs::remove_file(copy.join(second)).unwrap();
    let message = table.error(&query).await;
    assert!(
        message.contains("DELTA_VERSIONS_NOT_CONTIGUOUS"),
        "{message}"
    );
}

#[tokio::test]
async fn the_change_feed_skips_partitions_and_versions() {
    let table = Table::new(
        "(id INT, p INT) PARTITIONED BY (p) TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')",
    )
    .await;
    table.rows("INSERT INTO t VALUES (1, 1), (2, 2)").await;
    table.rows("INSERT INTO t VALUES (3, 1), (4, 2)").await;
    let query = "SELECT id FROM table_changes('t', 0) WHERE p = 1 AND _commit_version = 2";
    assert_eq!(table.rows(query).await, ["3"]);
    assert_eq!(table.metric(query, "files_skipped").await, 2);
    assert_eq!(table.metric(query, "files_skipped_late").await, 1);
}

#[tokio::test]
async fn old_days_in_sparks_legacy_calendar_are_refused() {
    use parquet::file::metadata::KeyValue;
    use parquet::file::properties::EnabledStatistics;

    for statistics in [EnabledStatistics::Page, EnabledStatistics::None] {
        let table = Table::new("(day DATE)").await;
        let add = |day: i32| {
            let version = KeyValue::new("org.apache.spark.version".into(), "2.4.8".to_owned());
            let legacy = small_pages()
                .set_key_value_metadata(Some(vec![version]))
                .set_statistics_enabled(statistics);
            table.add_file(
                vec![column("day", arrow::array::Date32Array::from(vec![day]))],
                legacy,
            );
        };
        add(-141_427);
        assert_eq!(table.rows("SELECT * FROM t").await, ["1582-10-15"]);
        add(-141_428);
        let message = table.error("SELECT * FROM t").await;
        assert!(
            message.contains("1.parquet") && message.contains("legacy calendar"),
            "{message}"
        );
    }
}

#[tokio::test]
async fn a_file_with_another_row_count_than_the_logs_is_named() {
    let table = Table::new("(id BIGINT)").await;
    table.rows("INSERT INTO t SELECT * FROM range(3)").await;
    let commit = table.path("_delta_log/00000000000000000001.json");
    let text = fs::read_to_string(&commit).unwrap();
    let overstated = text.replace(r#"numRecords\":3"#, r#"numRecords\":100"#);
    fs::write(
        table.path("_delta_log/00000000000000000002.json"),
        overstated,
    )
    .unwrap();
    let message = table.error("SELECT * FROM t LIMIT 5").await;
    assert!(
        message.contains("has 3 rows, but the log says 100"),
        "{message}"
    );
}
