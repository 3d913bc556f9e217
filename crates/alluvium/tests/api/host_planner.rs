//! A host's own query planner, and the plan nodes that only it knows.

use std::fmt;
use std::sync::Arc;

use alluvium::datafusion::catalog::Session;
use alluvium::datafusion::common::DFSchemaRef;
use alluvium::datafusion::common::tree_node::{Transformed, TreeNode};
use alluvium::datafusion::error::Result;
use alluvium::datafusion::execution::SessionStateBuilder;
use alluvium::datafusion::execution::context::QueryPlanner;
use alluvium::datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
};
use alluvium::datafusion::physical_plan::ExecutionPlan;
use alluvium::datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use alluvium::datafusion::prelude::{DataFrame, SessionContext};
use alluvium::delta_table::{DeltaTable, MergeClause};

use crate::support::{Fixture, rows};

/// Keeps the first two rows of its input.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
struct FirstTwo(LogicalPlan);

impl UserDefinedLogicalNodeCore for FirstTwo {
    fn name(&self) -> &str {
        "FirstTwo"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.0]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self(inputs.remove(0)))
    }
}

#[derive(Debug)]
struct Planner;

#[async_trait::async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = plan.clone().transform_up(|node| match &node {
            LogicalPlan::Extension(own) if own.node.as_any().is::<FirstTwo>() => {
                let input = LogicalPlanBuilder::from(own.node.inputs()[0].clone());
                input.limit(0, Some(2))?.build().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        })?;
        let planner = DefaultPhysicalPlanner::default();
        planner.create_physical_plan(&plan.data, state).await
    }
}

async fn first_two(db: &Fixture, sql: &str) -> DataFrame {
    let (state, input) = db.ctx.sql(sql).await.unwrap().into_parts();
    let node = Arc::new(FirstTwo(input));
    DataFrame::new(state, LogicalPlan::Extension(Extension { node }))
}

#[tokio::test]
async fn the_hosts_nodes_feed_queries_writes_and_merges() {
    let state = SessionStateBuilder::new_with_default_features();
    let state = state.with_query_planner(Arc::new(Planner)).build();
    let db = Fixture::on(SessionContext::new_with_state(state));
    let values = |rows| format!("SELECT * FROM (VALUES {rows}) AS given(id, v)");
    let table = DeltaTable::for_name(&db.ctx, "t").unwrap();

    let old = first_two(&db, &values("(1, 'a'), (2, 'b'), (8, 'c')")).await;
    table.write(old).await.unwrap();
    let new = first_two(&db, &values("(2, 'x'), (3, 'y'), (9, 'z')")).await;
    let merge = table.merge(new, "target.id = source.id");
    let merge = merge.when_matched(MergeClause::update_all());
    let merge = merge.when_not_matched(MergeClause::insert_all());
    merge.await.unwrap();

    let all = "SELECT * FROM t ORDER BY id";
    assert_eq!(db.run(all).await, ["1 a", "2 x", "3 y"]);
    let read = rows(first_two(&db, all).await).await.unwrap();
    assert_eq!(read, ["1 a", "2 x"]);
}
