//! Statements whose rows do not fit the memory pool.

use std::sync::Arc;

use alluvium::datafusion::execution::memory_pool::FairSpillPool;
use alluvium::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};
use alluvium_exec::memory::SharingPool;

use crate::support::{Fixture, class_of, files_in};

/// 60,000 rows of 200 bytes, every second of which matches.
fn merge(value: &str) -> String {
    format!(
        "MERGE INTO t USING (SELECT id, lpad(id, 200, 'x') AS s FROM range(30000, 90000)) s ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET s = s.s WHEN NOT MATCHED THEN INSERT (id, s) VALUES ({value}, s.s)"
    )
}

/// Whether `EXPLAIN ANALYZE` shows a node of this name that has written to disk.
fn has_spilled(plan: &str, node: &str) -> bool {
    let mut lines = plan.lines().filter(|line| line.contains(node));
    lines.any(|line| line.contains("spill_count=") && !line.contains("spill_count=0"))
}

fn with_limit(bytes: usize) -> Fixture {
    let pool = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(SharingPool::new(bytes)));
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .with_batch_size(128);
    let config = config.with_sort_spill_reservation_bytes(bytes / 16);
    Fixture::on(SessionContext::new_with_config_rt(
        config,
        pool.build_arc().unwrap(),
    ))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_spills_its_source_and_cleans_up_whether_or_not_it_fails() {
    let spill = tempfile::tempdir().unwrap();
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(32 << 20)))
        .with_temp_file_path(spill.path());
    let config = SessionConfig::new().with_target_partitions(8);
    let db = Fixture::on(SessionContext::new_with_config_rt(
        config,
        runtime.build_arc().unwrap(),
    ));
    db.run("CREATE TABLE t AS SELECT id, 'old' AS s FROM range(60000)")
        .await;

    let failed = db.try_run(&merge("s.id DIV (89999 - s.id)")).await;
    assert_eq!(class_of(failed), "DIVIDE_BY_ZERO");
    assert_eq!(db.version("t").await, 0);

    let plan = db
        .run(&format!("EXPLAIN ANALYZE {}", merge("s.id")))
        .await
        .join("\n");
    assert!(has_spilled(&plan, "HashJoinExec"), "{plan}");
    let totals = db
        .run("SELECT count(*), count(DISTINCT id), count_if(s = 'old') FROM t")
        .await;
    assert_eq!(totals, ["90000 90000 30000"]);
    assert_eq!(files_in(spill.path()), [] as [std::path::PathBuf; 0]);
    assert_eq!(db.ctx.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_to_many_partitions_fits_a_small_pool() {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(16 << 20)));
    let config = SessionConfig::new().with_target_partitions(2);
    let db = Fixture::on(SessionContext::new_with_config_rt(
        config,
        runtime.build_arc().unwrap(),
    ));
    db.run("CREATE TABLE t PARTITIONED BY (p) AS SELECT id, id % 300 AS p, lpad(id, 500, 'x') AS s FROM range(90000)")
        .await;
    let totals = "SELECT count(DISTINCT _metadata.file_path), count(DISTINCT id), count_if(p = id % 300 AND s = lpad(id, 500, 'x')) FROM t";
    assert_eq!(
        db.other_session(alluvium::Options::new()).run(totals).await,
        ["300 90000 90000"]
    );
    assert_eq!(db.ctx.runtime_env().memory_pool.reserved(), 0);
}

/// 20,000 rows of 500 bytes. Half of them have the key 0, and a few have none.
const SKEWED: &str = "CREATE TABLE a AS SELECT id, if(id % 1000 = 1, NULL, id * (id % 2)) AS k, lpad(id, 500, 'x') AS s FROM range(20000)";

#[tokio::test(flavor = "multi_thread")]
async fn joins_and_windows_spill_and_give_the_same_rows() {
    let (small, large) = (with_limit(12 << 20), with_limit(4 << 30));
    for db in [&small, &large] {
        db.run(SKEWED).await;
        db.run("SET datafusion.optimizer.join_reordering = false")
            .await;
    }
    for (node, sql) in [
        (
            "HashJoin",
            "SELECT count(*), max(a.s), min(b.s) FROM a JOIN a b ON a.id = b.k",
        ),
        (
            "HashJoin",
            "SELECT count(*), count(a.s), count(b.s) FROM a FULL JOIN a b ON a.k = b.id + 1",
        ),
        (
            "HashJoin",
            "SELECT count(s) FROM a WHERE k IN (SELECT k FROM a WHERE id < 9000)",
        ),
        (
            "HashJoin",
            "SELECT count(s) FROM a WHERE k NOT IN (SELECT id FROM a WHERE id < 9000)",
        ),
        (
            "HashJoin",
            "SELECT count(s), count_if(EXISTS (SELECT 1 FROM a b WHERE b.k = a.id)) FROM a",
        ),
        (
            "HashJoin",
            "SELECT count(*) FROM (SELECT s FROM a EXCEPT SELECT s FROM a WHERE k = 0)",
        ),
        (
            "NestedLoop",
            "SELECT count(*), max(s) FROM a LEFT JOIN range(4) b ON a.id < b.id",
        ),
        (
            "CrossJoin",
            "SELECT count(*), max(s), sum(b.id) FROM a, range(3) b",
        ),
        (
            "WindowAgg",
            "SELECT max(s), sum(total), sum(tile * id) FROM (SELECT *, sum(id) OVER (PARTITION BY k) AS total, ntile(3) OVER (PARTITION BY k ORDER BY id) AS tile FROM a)",
        ),
    ] {
        assert_eq!(small.run(sql).await, large.run(sql).await, "{sql}");
        let plan = small
            .run(&format!("EXPLAIN ANALYZE {sql}"))
            .await
            .join("\n");
        assert!(has_spilled(&plan, node), "{plan}");
    }
    let delete = "DELETE FROM a WHERE s IN (SELECT s FROM a WHERE k = 0)";
    assert_eq!(small.run(delete).await, ["10000"]);
    assert_eq!(small.ctx.runtime_env().memory_pool.reserved(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn one_group_may_be_larger_than_the_pool() {
    let db = with_limit(24 << 20);
    db.run("CREATE TABLE a AS SELECT id % 7 AS k, lpad(id, 1000, 'x') AS s FROM range(40000)")
        .await;
    let distinct = "SELECT count(DISTINCT s), count(DISTINCT k), count(*) FROM a";
    assert_eq!(db.run(distinct).await, ["40000 7 40000"]);
    let db = with_limit(4 << 20);
    assert_eq!(
        db.run("SELECT median(id) FROM range(600001)").await,
        ["300000.0"]
    );
    let near = "SELECT abs(percentile_approx(id, 0.25) - 150000) <= 60 FROM range(600000)";
    assert_eq!(db.run(near).await, ["true"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn wide_rows_come_in_small_batches() {
    let db = Fixture::new();
    let wide = "SELECT id, repeat(md5(string(id)), 4096) AS s FROM range(200)";
    db.run(&format!("CREATE TABLE t AS {wide}")).await;
    for sql in [wide, "SELECT * FROM t", "SELECT * FROM t ORDER BY s"] {
        let batches = db.plan(sql).await.collect().await.unwrap();
        let sizes: Vec<_> = batches.iter().map(|batch| batch.num_rows()).collect();
        assert!(
            sizes.iter().sum::<usize>() == 200 && sizes.iter().all(|rows| *rows <= 32),
            "{sql}: {sizes:?}"
        );
    }
    // The new values are more than is sorted at once, and come in reverse.
    db.run("MERGE INTO t USING (SELECT 199 - id AS id, repeat(lpad(199 - id, 4, '0'), 50000) AS s FROM range(200)) u ON t.id = u.id WHEN MATCHED THEN UPDATE SET s = u.s").await;
    let right = "SELECT count_if(length(s) = 200000 AND int(left(s, 4)) = id) FROM t";
    assert_eq!(db.run(right).await, ["200"]);
}
