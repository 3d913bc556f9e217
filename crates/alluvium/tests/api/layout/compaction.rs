//! Joining files, by hand and after writes.

use alluvium::DeltaSessionExt;

use crate::support::{Fixture, files_in};

const TRACKED: &str = "id, s, _metadata.row_id, _metadata.row_commit_version";

#[tokio::test]
async fn rows_stay_in_the_order_of_their_arrival() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id BIGINT)").await;
    // Files of unequal sizes, on both sides of a checkpoint.
    for file in 0..14 {
        let rows = 100 - file % 3 * 40;
        db.run(&format!(
            "INSERT INTO t SELECT id + {file} * 100 FROM range({rows})"
        ))
        .await;
    }
    let before = db.digest("id").await;
    db.run("SET spark.databricks.delta.optimize.maxFileSize = 3kb; OPTIMIZE t")
        .await;
    assert!((3..7).contains(&db.file_count().await));
    db.assert_commits_nothing("OPTIMIZE t").await;
    db.run("RESET spark.databricks.delta.optimize.maxFileSize; OPTIMIZE t")
        .await;
    let misplaced = "SELECT count_if(place <> row_index + 1) FROM
        (SELECT row_number() OVER (ORDER BY id) AS place, _metadata.row_index FROM t)";
    assert_eq!(db.run(misplaced).await, ["0"]);
    assert_eq!(db.digest("id").await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn large_clean_row_groups_are_copied_and_keep_their_row_ids() {
    let db = Fixture::new();
    db.run(
        "CREATE TABLE t (id BIGINT, s STRING, x DOUBLE) TBLPROPERTIES
         ('delta.enableRowTracking' = 'true', 'delta.parquet.compression.codec' = 'uncompressed')",
    )
    .await;
    for (start, end) in [(0, 5000), (5000, 5010), (5010, 10_000), (10_000, 15_000)] {
        db.run(&format!(
            "INSERT INTO t SELECT /*+ COALESCE(1) */ id, lpad(id, 1000, 'x'), IF(id = 7, double('NaN'), id)
             FROM range({start}, {end})"
        ))
        .await;
    }
    db.run("DELETE FROM t WHERE id = 6000").await;
    let before = db.digest(TRACKED).await;
    let plan = db.run("EXPLAIN ANALYZE OPTIMIZE t").await.join("\n");
    assert!(plan.contains("row_groups_copied=2"), "{plan}");
    assert_eq!(db.file_count().await, 1);
    assert_eq!(db.digest(TRACKED).await, before);
    assert_eq!(db.run("SELECT id FROM t WHERE x > 20000").await, ["7"]);
    assert_eq!(
        db.run("SELECT x FROM t WHERE id = 12345").await,
        ["12345.0"]
    );
}

#[tokio::test]
async fn a_long_run_keeps_the_batches_that_it_finished() {
    let db = Fixture::new();
    let folder = db.path("t");
    db.run(&format!(
        "CREATE TABLE t PARTITIONED BY (p) LOCATION '{}'
         AS SELECT /*+ REPARTITION(2) */ id, id DIV 10 AS p FROM range(40);
         SET spark.databricks.delta.optimize.batchSize = 1",
        folder.display()
    ))
    .await;
    let (file, aside) = (files_in(&folder.join("p=2")).remove(0), db.path("aside"));
    std::fs::rename(&file, &aside).unwrap();
    db.try_run("OPTIMIZE t").await.unwrap_err();
    assert_eq!((db.version("t").await, db.file_count().await), (2, 6));

    std::fs::rename(&aside, &file).unwrap();
    db.run("RESET spark.databricks.delta.optimize.batchSize; OPTIMIZE t")
        .await;
    assert_eq!((db.version("t").await, db.file_count().await), (3, 4));
    assert_eq!(db.run("SELECT count(*), sum(id) FROM t").await, ["40 780"]);
}

#[tokio::test]
async fn a_file_of_full_size_is_rewritten_only_once_it_has_lost_many_rows() {
    let db = Fixture::new();
    db.run(
        "CREATE TABLE t AS SELECT id FROM range(1000); DELETE FROM t WHERE id < 10;
         SET spark.databricks.delta.optimize.minFileSize = 1kb",
    )
    .await;
    db.assert_commits_nothing("OPTIMIZE t").await;
    db.run("DELETE FROM t WHERE id < 100; OPTIMIZE t").await;
    let files = "SELECT num_records, num_deleted_records FROM table_files(t)";
    assert_eq!(db.run(files).await, ["900 0"]);
}

#[tokio::test]
async fn auto_compaction_does_not_rewrite_a_stream_over_and_over() {
    let db = Fixture::new();
    db.run(
        "CREATE TABLE t (id BIGINT, x BIGINT)
         TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'true', 'delta.targetFileSize' = '64mb');
         SET spark.databricks.delta.autoCompact.minNumFiles = 4",
    )
    .await;
    for append in 0..48 {
        db.run(&format!(
            "INSERT INTO t SELECT id, xxhash64(id, {append}) FROM range(2000)"
        ))
        .await;
        assert!(db.file_count().await <= 6);
    }
    let appended =
        "SELECT sum(CAST(operationMetrics['numOutputBytes'] AS BIGINT)) FROM (DESCRIBE HISTORY t)";
    // Joining all small files each time would rewrite each row eight times on average.
    let times = db.bytes_rewritten_since(0).await / db.number(appended).await;
    assert!((0.9..4.5).contains(&times), "{times}");
    db.run("OPTIMIZE t").await;
    assert_eq!(
        db.run("SELECT num_records FROM table_files(t)").await,
        ["96000"]
    );
}

#[tokio::test]
async fn a_failed_auto_compaction_is_only_a_warning() {
    let db = Fixture::new();
    let folder = db.path("t");
    db.run(&format!(
        "CREATE TABLE t LOCATION '{}' AS SELECT 1 AS id;
         SET spark.databricks.delta.autoCompact.enabled = true;
         SET spark.databricks.delta.autoCompact.minNumFiles = 2",
        folder.display()
    ))
    .await;
    let data_files = || {
        let mut files = files_in(&folder);
        files.retain(|file| file.parent() == Some(&folder));
        files
    };
    std::fs::write(&data_files()[0], "damaged").unwrap();
    assert_eq!(db.run("INSERT INTO t VALUES (2)").await, ["1 1"]);
    assert!(db.ctx.take_delta_warnings()[0].contains("auto compaction failed"));
    assert_eq!((db.version("t").await, data_files().len()), (1, 2));
}
