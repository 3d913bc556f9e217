//! How well Z-ordered and clustered files skip, and what it costs to keep them so.

use std::sync::Arc;

use alluvium::Options;
use alluvium::datafusion::execution::memory_pool::FairSpillPool;
use alluvium::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};

use super::scattered;
use crate::support::{Fixture, class_of, files_in};

impl Fixture {
    /// The share of rows in the files whose range of `key` holds a value, over some rows' values.
    async fn share_read(&self, key: &str) -> f64 {
        self.number(&format!(
            "WITH files AS (SELECT min({key}) AS low, max({key}) AS high, count(*) AS n FROM t GROUP BY _metadata.file_path),
             probes AS (SELECT {key} AS probe FROM t WHERE id % 50 = 1 AND {key} IS NOT NULL)
             SELECT sum(IF(probe BETWEEN low AND high, n, 0)) / sum(n) FROM files CROSS JOIN probes"
        ))
        .await
    }

    /// Sets the size of OPTIMIZE's files so that the table makes this many.
    async fn aim_at(&self, files: usize) {
        let size = self.number("SELECT sum(size) FROM table_files(t)").await as usize;
        let size = size.div_ceil(files);
        self.run(&format!(
            "SET spark.databricks.delta.optimize.maxFileSize = {size}"
        ))
        .await;
    }

    async fn largest_to_smallest_file(&self) -> f64 {
        self.number("SELECT max(num_records) / min(num_records) FROM table_files(t)")
            .await
    }
}

#[tokio::test]
async fn keys_of_every_type_and_distribution_cluster_evenly() {
    let keys = [
        "CAST(n % 250 - 125 AS TINYINT)",
        "CAST(n - 5000 AS SMALLINT)",
        "CAST(n AS INT)",
        "(n - 5000) * 1000000000000000",
        "CAST(n - 5000 AS FLOAT)",
        "CASE WHEN n < 50 THEN double('NaN') WHEN n < 99 THEN double('-Infinity') ELSE 1 / (n - 5000.5D) END",
        "CAST((n - 5000) / 7 AS DECIMAL(38, 20))",
        "date_add(DATE '1960-01-01', CAST(n AS INT))",
        "timestamp_micros(n - 5000)",
        "CAST(timestamp_seconds(n) AS TIMESTAMP_NTZ)",
        "CAST(n AS STRING)",
        "CAST(CAST(n AS STRING) AS BINARY)",
        "IF(n % 10 = 0, NULL, n)",
        "exp(n / 20)",
        "repeat('https://example.com/é/', 20) || n",
    ];
    let db = Fixture::new();
    for key in keys {
        db.run(&format!(
            "CREATE OR REPLACE TABLE t AS SELECT id, {key} AS a, named_struct('b', b) AS s
             FROM (SELECT id, {} AS n, {} AS b FROM range(3200))",
            scattered(1),
            scattered(2)
        ))
        .await;
        let before = db.digest("id, a, s").await;
        db.aim_at(16).await;
        db.run("OPTIMIZE t ZORDER BY a, s.b").await;
        assert_eq!(db.file_count().await, 16, "{key}");
        assert!(db.largest_to_smallest_file().await < 1.7, "{key}");
        for column in ["a", "s.b"] {
            let share = db.share_read(column).await;
            assert!(share < 0.28, "{key}: {share} by {column}");
        }
        assert_eq!(db.digest("id, a, s").await, before, "{key}");
    }
    db.assert_commits_nothing("OPTIMIZE t ZORDER BY a, s.b")
        .await;
}

#[tokio::test]
async fn a_key_with_one_dominant_value_leaves_the_files_to_the_other_key() {
    let db = Fixture::new();
    db.run(&format!(
        "CREATE TABLE t AS SELECT id, {} < 600 AS rare, {} AS b FROM range(8000)",
        scattered(1),
        scattered(2)
    ))
    .await;
    db.aim_at(16).await;
    db.run("OPTIMIZE t ZORDER BY rare, b").await;
    assert!(db.largest_to_smallest_file().await < 1.7);
    assert!(db.share_read("b").await < 0.14);
    assert!(
        db.number("SELECT count(DISTINCT _metadata.file_path) FROM t WHERE rare")
            .await
            <= 2.0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_within_a_file_skip_by_each_key() {
    let db = Fixture::new();
    db.run(&format!(
        "CREATE TABLE t AS SELECT id, {} AS a, {} AS b FROM range(65536); OPTIMIZE t ZORDER BY a, b",
        scattered(1),
        scattered(2)
    ))
    .await;
    for key in ["a", "b"] {
        let pages = format!(
            "SELECT count(DISTINCT _metadata.row_index DIV 16384) FROM t WHERE {key} < 4000"
        );
        assert_eq!(db.run(&pages).await, ["2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn large_writes_land_clustered_and_small_ones_cost_little_to_add() {
    let db = Fixture::new();
    let rows = |start: u32, end: u32| {
        format!(
            "SELECT id, {} AS a, {} AS b FROM range({start}, {end})",
            scattered(1),
            scattered(2)
        )
    };
    db.run(&format!(
        "CREATE TABLE t CLUSTER BY (a, b) TBLPROPERTIES ('delta.targetFileSize' = '32kb') AS {}",
        rows(0, 50_000)
    ))
    .await;
    let size = db.number("SELECT avg(size) FROM table_files(t)").await;
    assert!((16_000.0..48_000.0).contains(&size), "{size}");
    assert!(db.share_read("a").await < 0.35 && db.share_read("b").await < 0.35);
    db.assert_commits_nothing("OPTIMIZE t").await;

    let total = db.number("SELECT sum(size) FROM table_files(t)").await;
    for start in [50_000, 50_500, 51_000] {
        db.run(&format!("INSERT INTO t {}", rows(start, start + 500)))
            .await;
        let version = db.version("t").await;
        db.run("OPTIMIZE t").await;
        let share = db.bytes_rewritten_since(version).await / total;
        assert!(share > 0.0 && share < 0.05, "{share}");
        db.assert_commits_nothing("OPTIMIZE t").await;
    }
    db.run("DELETE FROM t WHERE id < 200; ALTER TABLE t CLUSTER BY (b)")
        .await;
    let version = db.version("t").await;
    db.run("OPTIMIZE t").await;
    assert!(db.bytes_rewritten_since(version).await < 0.05 * total);

    let before = db.digest("id, a, b").await;
    db.aim_at(5).await;
    db.run("OPTIMIZE t FULL").await;
    assert_eq!(db.file_count().await, 5);
    assert!(db.share_read("b").await < 0.21);
    assert_eq!(db.digest("id, a, b").await, before);
}

#[tokio::test]
async fn a_large_write_that_breaks_a_rule_leaves_nothing() {
    let db = Fixture::new();
    db.run("CREATE TABLE t (id BIGINT NOT NULL) CLUSTER BY (id) TBLPROPERTIES ('delta.targetFileSize' = '1kb')").await;
    let failed = db
        .try_run("INSERT INTO t SELECT nullif(id, 9999) FROM range(10000)")
        .await;
    assert_eq!(class_of(failed), "DELTA_NOT_NULL_CONSTRAINT_VIOLATED");
    assert_eq!(db.version("t").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn clustering_spills_what_does_not_fit_the_pool() {
    let spill = tempfile::tempdir().unwrap();
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(16 << 20)))
        .with_temp_file_path(spill.path());
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(1024);
    let db = Fixture::on(SessionContext::new_with_config_rt(
        config,
        runtime.build_arc().unwrap(),
    ));
    let reader = db.other_session(Options::new());
    db.run(
        "CREATE TABLE t (id BIGINT, a BIGINT, b BIGINT, s STRING) CLUSTER BY (a, b) TBLPROPERTIES
         ('delta.targetFileSize' = '3mb', 'delta.parquet.compression.codec' = 'uncompressed', 'delta.enableRowTracking' = 'true')",
    )
    .await;
    let insert = format!(
        "INSERT INTO t SELECT id, {}, {}, lpad(id, 600, 'x') FROM range(80000)",
        scattered(1),
        scattered(2)
    );
    let mut digests = Vec::new();
    for statement in [&insert, "OPTIMIZE t FULL"] {
        let plan = db
            .run(&format!("EXPLAIN ANALYZE {statement}"))
            .await
            .join("\n");
        assert!(
            plan.split("spill_count=")
                .skip(1)
                .any(|rest| !rest.starts_with('0')),
            "{plan}"
        );
        assert!(reader.share_read("a").await < 0.35 && reader.share_read("b").await < 0.35);
        digests.push(reader.digest("id, a, b, s, _metadata.row_id").await);
    }
    assert_eq!(digests[0], digests[1]);
    let intact = "SELECT count(DISTINCT id) FROM t WHERE s = lpad(id, 600, 'x')";
    assert_eq!(reader.run(intact).await, ["80000"]);
    assert!(files_in(spill.path()).is_empty());
    assert_eq!(db.ctx.runtime_env().memory_pool.reserved(), 0);
}
