//! Windows under tiny pools, against DataFusion's own node without a limit.

use std::sync::Arc;

use arrow::compute::concat_batches;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;

use super::SpillingWindow;
use crate::fed::Plan;
use crate::memory::testing::limiting;

/// The window node of a query over partitions of 1, 7, 19 and more rows, in batches of 16.
async fn window(functions: &str, keys: &str) -> Plan {
    let config = SessionConfig::new()
        .with_target_partitions(1)
        .with_batch_size(16);
    let sql = format!(
        "SELECT {functions}
         FROM (SELECT nullif(floor(cbrt(value)), 3) AS k, nullif(value / 23, 5) AS o, value AS v FROM range(400))
         WINDOW w AS ({keys} ORDER BY o), whole AS ({keys} ORDER BY o ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
    );
    let frame = SessionContext::new_with_config(config)
        .sql(&sql)
        .await
        .unwrap();
    let (plan, mut found) = (frame.create_physical_plan().await.unwrap(), Vec::new());
    plan.apply(|node| {
        found.extend(node.is::<WindowAggExec>().then(|| Arc::clone(node)));
        Ok(TreeNodeRecursion::Continue)
    })
    .unwrap();
    found.remove(0)
}

#[tokio::test]
async fn a_window_gives_the_same_rows_however_little_memory_it_gets() {
    let functions = "sum(v) OVER whole, row_number() OVER w, ntile(7) OVER w, ntile(1000) OVER w, \
        percent_rank() OVER w, lag(v, 20) OVER w, cume_dist() OVER w, count(o) OVER whole, min(v) OVER w";
    for (keys, bytes) in itertools::iproduct!(["", "PARTITION BY k"], [1, 10_000, 1 << 20]) {
        let expected = collect(window(functions, keys).await, Arc::default())
            .await
            .unwrap();
        let spilling = SpillingWindow::new(&window(functions, keys).await)
            .unwrap()
            .unwrap();
        let context = limiting("WindowPartition", bytes);
        let found: Vec<_> = spilling
            .execute(0, Arc::clone(&context))
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        assert_eq!(
            [concat_batches(&expected[0].schema(), &found).unwrap()],
            expected[..]
        );
        assert_eq!(spilling.metrics().spilled_rows() > Some(0), bytes < 1 << 20);
        assert_eq!(context.memory_pool().reserved(), 0);
    }
}

#[tokio::test]
async fn a_filtered_total_that_does_not_fit_is_refused() {
    let node = window("sum(v) FILTER (WHERE v > 7) OVER whole", "").await;
    let spilling = SpillingWindow::new(&node).unwrap().unwrap();
    let rows = spilling.execute(0, limiting("WindowPartition", 1)).unwrap();
    let message = rows.try_collect::<Vec<_>>().await.unwrap_err().to_string();
    assert!(
        message.contains("needs a whole partition in memory"),
        "{message}"
    );
}
