//! Delta tables in the host's own SQL and DataFrames, which keep DataFusion's meaning.
//!
//! | hook | purpose |
//! | --- | --- |
//! | [`catalog`] | finds warehouse tables and ``delta.`path` `` |
//! | [`factory`] | registers a table by `CREATE EXTERNAL TABLE ... STORED AS DELTA` |
//! | [`dml`] | takes over INSERT, UPDATE, DELETE, MERGE and TRUNCATE before the optimizer |
//! | [`dropping`] | carries out `DROP TABLE` and `DROP VIEW` |
//! | [`RefuseRelations`] | refuses `AS OF`, which DataFusion would ignore, and what only `delta_sql` can read |

mod catalog;
mod dml;
mod dropping;
mod factory;
mod unusable;

use std::sync::Arc;

use alluvium_engine::session::Session;
use alluvium_warehouse::stores::Stores;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::{ObjectName, TableFactor};

pub(crate) use self::catalog::own_table;
use self::unusable::Unusable;
use crate::errors;

pub(crate) fn register(state: &mut SessionState, stores: Arc<Stores>) -> Result<()> {
    let session = Session::of(&*state)?;
    let factory = factory::Factory(Arc::clone(&session.warehouse));
    catalog::register(state, &Arc::new(dropping::Owner { session, stores }));
    state
        .table_factories_mut()
        .insert("DELTA".to_owned(), Arc::new(factory));
    state.add_analyzer_rule(Arc::new(dml::TakeOverDml));
    state.register_relation_planner(Arc::new(RefuseRelations))
}

#[derive(Debug)]
struct RefuseRelations;

impl RelationPlanner for RefuseRelations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        match relation {
            TableFactor::Table {
                version: Some(_), ..
            } => Err(errors::needs_delta_sql("Time travel").into()),
            TableFactor::Table { ref name, .. } if is_unusable(name, context) => {
                Err(Unusable::refusal())
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

fn is_unusable(name: &ObjectName, context: &dyn RelationPlannerContext) -> bool {
    (context.object_name_to_table_reference(name.clone()))
        .and_then(|name| context.context_provider().get_table_source(name))
        .and_then(|source| source_as_provider(&source))
        .is_ok_and(|table| table.is::<Unusable>())
}
