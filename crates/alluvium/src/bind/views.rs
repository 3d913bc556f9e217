//! Views are kept as text, and bound afresh on each use.

use alluvium_catalog::View;
use alluvium_exec::external;
use alluvium_spark::same_name;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;

use super::{Context, LoadedRelations};
use crate::error::Error;

/// Views may stand on views this deep.
const MAX_DEPTH: usize = 32;

/// The rows of a view's query, as they are now.
pub(crate) async fn bind_query(
    context: &Context<'_>,
    name: &str,
    view: &View,
    is_temporary: bool,
    open_views: &[String],
) -> Result<LogicalPlan> {
    let is_recursive = open_views.contains(&name.to_lowercase());
    let open_views = [open_views, &[name.to_lowercase()]].concat();
    if is_recursive {
        return Err(Error::RecursiveView(open_views.join(" -> ")).into());
    } else if open_views.len() > MAX_DEPTH {
        return Err(Error::ViewTooDeep(name.to_owned(), MAX_DEPTH).into());
    }
    let context = context.within(view, is_temporary);
    let query = alluvium_sql::parse_query(&view.sql).map_err(external)?;
    let relations = LoadedRelations::of_query(&context, &query, &open_views).await;
    context.binder(&relations).query(&query)
}

/// The rows of a view, in the columns that it was made with, whatever a `*` gives by now.
pub(super) async fn expand(
    context: &Context<'_>,
    name: &str,
    view: &View,
    is_temporary: bool,
    open_views: &[String],
) -> Result<LogicalPlan> {
    let plan = bind_query(context, name, view, is_temporary, open_views).await?;
    let (found, mut columns) = (plan.schema().columns(), Vec::new());
    for (index, column) in view.columns.iter().enumerate() {
        // Columns of one name are told apart by their order.
        let namesakes = view
            .columns
            .iter()
            .positions(|other| same_name(&other.source, &column.source))
            .collect_vec();
        let sources = found
            .iter()
            .filter(|other| same_name(&other.name, &column.source))
            .collect_vec();
        if sources.len() != namesakes.len() {
            return Err(Error::ViewOutdated(name.to_owned(), column.source.clone()).into());
        }
        let source = sources[namesakes.partition_point(|earlier| *earlier < index)];
        columns.push(Expr::Column(source.clone()).alias(&column.name));
    }
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}
