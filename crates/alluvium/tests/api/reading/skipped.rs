//! What a scan leaves unread.

use super::*;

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
