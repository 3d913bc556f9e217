//! The guards that Alluvium puts around DataFusion's nodes change no result.

use alluvium::DeltaSessionExt;
use alluvium::datafusion::physical_plan::collect;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};

use crate::support::{Fixture, rows};

/// Each of these has a limit or a partitioning below a node that Alluvium guards.
const GUARDED: [(&str, &str); 3] = [
    (
        "SELECT sum(id + 1) AS n FROM (SELECT id FROM t ORDER BY id LIMIT 3)",
        "6",
    ),
    (
        "SELECT max(n) AS n FROM (SELECT count(*) + 1 AS n FROM t GROUP BY id % 2)",
        "51",
    ),
    (
        "SELECT count(*) AS n FROM (SELECT id FROM t ORDER BY id LIMIT 3) a JOIN t ON a.id > t.id",
        "3",
    ),
];

async fn hundred_rows(partitions: usize) -> Fixture {
    let config = SessionConfig::new().with_target_partitions(partitions);
    let db = Fixture::on(SessionContext::new_with_config(config));
    db.run("CREATE TABLE t AS SELECT /*+ REPARTITION(4) */ id FROM range(100)")
        .await;
    db
}

#[tokio::test]
async fn a_plan_that_is_optimized_again_keeps_its_rows() {
    let db = hundred_rows(4).await;
    let state = db.ctx.state();
    for (sql, expected) in GUARDED {
        for frame in [db.ctx.sql(sql).await, db.ctx.delta_sql(sql).await] {
            let mut plan = frame.unwrap().create_physical_plan().await.unwrap();
            for rule in state.physical_optimizers() {
                plan = rule.optimize(plan, state.config_options()).unwrap();
            }
            let batches = collect(plan, db.ctx.task_ctx()).await.unwrap();
            let again = rows(db.ctx.read_batches(batches).unwrap()).await;
            assert_eq!(again.unwrap(), [expected], "{sql}");
        }
        let explained = db.run(&format!("EXPLAIN INSERT INTO t {sql}")).await;
        assert!(explained.concat().contains("DeltaWriteExec"), "{sql}");
    }
}

#[tokio::test]
async fn the_hosts_recursive_query_can_join_a_table() {
    let sql = "WITH RECURSIVE r(n) AS (
        SELECT min(id) FROM t UNION ALL SELECT id FROM r JOIN t ON id > n AND id < n + 2 WHERE n < 4)
        SELECT sum(n) FROM r";
    for partitions in [1, 4] {
        assert_eq!(hundred_rows(partitions).await.host(sql).await, ["10"]);
    }
}
