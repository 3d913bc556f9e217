//! Windows under tiny pools, against DataFusion's own node without a limit.

use std::sync::Arc;

use arrow::compute::concat_batches;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::collect;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;
use itertools::Itertools;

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
        found.extend(
            (node.is::<WindowAggExec>() || node.is::<BoundedWindowAggExec>())
                .then(|| Arc::clone(node)),
        );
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
async fn kernels_give_what_datafusion_gives() {
    let edges = [
        "UNBOUNDED PRECEDING",
        "3 PRECEDING",
        "1 PRECEDING",
        "CURRENT ROW",
        "2 FOLLOWING",
        "UNBOUNDED FOLLOWING",
    ];
    let frames = edges
        .iter()
        .combinations_with_replacement(2)
        .map(|pair| [pair[0], pair[1]]);
    let frames = frames.filter(|[start, end]| **start != edges[5] && **end != edges[0]);
    let orders = ["o NULLS FIRST", "o DESC NULLS LAST", "o DESC NULLS FIRST"];
    let mut calls =
        vec!["rank() OVER w, dense_rank() OVER w, lead(v, 3, -1) OVER w, lag(o) OVER w".to_owned()];
    for ([start, end], units, order) in itertools::iproduct!(frames, ["ROWS", "RANGE"], orders) {
        let over =
            format!("OVER (PARTITION BY k ORDER BY {order} {units} BETWEEN {start} AND {end})");
        // The last call makes DataFusion wait for whole partitions, without which it miscounts null keys.
        calls.push(format!(
            "count(nullif(v % 3, 0)) {over}, min(v * 7 % 11) {over}, max(v * 7 % 11) {over}, \
             cume_dist() OVER (PARTITION BY k ORDER BY {order})"
        ));
    }
    for functions in calls {
        let expected = collect(window(&functions, "PARTITION BY k").await, Arc::default())
            .await
            .unwrap();
        let spilling = SpillingWindow::new(&window(&functions, "PARTITION BY k").await)
            .unwrap()
            .unwrap();
        assert!(spilling.kernels.is_some(), "{functions}");
        let found: Vec<_> = spilling
            .execute(0, Arc::default())
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        let whole = |batches| concat_batches(&expected[0].schema(), batches).unwrap();
        assert_eq!(whole(&found), whole(&expected), "{functions}");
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
