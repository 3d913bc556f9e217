//! Delta tables in the host's own SQL and DataFrames, which keep DataFusion's meaning.
//!
//! | hook | purpose |
//! | --- | --- |
//! | [`catalog`] | finds warehouse tables and ``delta.`path` `` |
//! | [`provider`] | gives each run of a plan the newest snapshot |
//! | [`dml`] | takes over INSERT, UPDATE, DELETE, MERGE and TRUNCATE before the optimizer |
//! | [`RefuseTimeTravel`] | DataFusion parses `AS OF` and would ignore it |

mod catalog;
mod dml;
mod provider;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;

pub(crate) use catalog::own_part;
pub(crate) use provider::{LiveTable, pin_snapshots, pin_to};

use crate::error::Error;
use crate::warehouse::Warehouse;

pub(crate) fn register(state: &mut SessionState, warehouse: &Arc<Warehouse>) -> Result<()> {
    catalog::register(state, warehouse);
    let factory = provider::Factory(Arc::clone(warehouse));
    state
        .table_factories_mut()
        .insert("DELTA".to_owned(), Arc::new(factory));
    state.add_analyzer_rule(Arc::new(dml::TakeOverDml));
    state.register_relation_planner(Arc::new(RefuseTimeTravel))
}

#[derive(Debug)]
struct RefuseTimeTravel;

impl RelationPlanner for RefuseTimeTravel {
    fn plan_relation(
        &self,
        relation: TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::Table {
                version: Some(_), ..
            } => Err(Error::NeedsDeltaSql("Time travel").into()),
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}
