//! Commands whose rows do not fit the memory pool.

use std::sync::Arc;

use alluvium::DeltaSessionExt;
use alluvium::datafusion::execution::memory_pool::FairSpillPool;
use alluvium::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Fixture, class_of, files_in};

/// 60,000 rows of 200 bytes, every second of which matches.
fn merge(value: &str) -> String {
    format!(
        "MERGE INTO t USING (SELECT id, lpad(id, 200, 'x') AS s FROM range(30000, 90000)) s ON t.id = s.id
         WHEN MATCHED THEN UPDATE SET s = s.s WHEN NOT MATCHED THEN INSERT (id, s) VALUES ({value}, s.s)"
    )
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
    assert!(plan.contains("SortMergeJoin"), "{plan}");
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

#[tokio::test(flavor = "multi_thread")]
async fn a_nested_loop_join_that_does_not_fit_fails_rather_than_repeats_rows() {
    let db = Fixture::new();
    db.run("CREATE TABLE a AS SELECT id, lpad(id, 500, 'x') AS s FROM range(20000); CREATE TABLE b AS SELECT * FROM range(3); INSERT INTO b VALUES (3)")
        .await;
    let sql = "SELECT count(*), count(DISTINCT s) FROM a LEFT JOIN b ON a.id < b.id";
    assert_eq!(db.run(sql).await, ["20003 20000"]);

    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(4 << 20)));
    let config = SessionConfig::new()
        .with_target_partitions(2)
        .set_bool("datafusion.optimizer.join_reordering", false);
    let small = SessionContext::new_with_config_rt(config, runtime.build_arc().unwrap());
    let options = alluvium::Options::new().with_warehouse(db.path("warehouse"));
    alluvium::install(&small, options).unwrap();
    let outcome = small.delta_sql(sql).await.unwrap().collect().await;
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains("must fit in memory"), "{message}");
}
