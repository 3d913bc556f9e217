//! One module per statement. Each binds its syntax to a [`Command`](crate::plan::Command).

mod commit;
mod create;
mod delete;
mod describe;
mod drop;
mod insert;
mod merge;
mod properties;
mod results;
mod set;
mod show;
mod truncate;
mod update;
mod view;

use alluvium_spark::Binder;
use alluvium_sql::{Statement, ast};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

pub(crate) use delete::Delete;
pub(crate) use insert::{Insert, InsertMode};
pub(crate) use merge::{Clause, ClauseAction, Merge};
pub(crate) use update::Update;

use crate::bind::{Context, LoadedRelations};
use crate::error::Error;
use crate::plan::command_plan;
use crate::table::Condition;

pub(crate) async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    statement: Statement,
) -> Result<LogicalPlan> {
    use Statement as S;
    match statement {
        S::Query(query) => context.binder(relations).query(&query),
        S::CreateTable(sql) => command_plan(create::bind(context, relations, *sql)?),
        S::DropTable(sql) => drop::bind(context, sql),
        S::Insert(sql) => command_plan(insert::bind(context, relations, *sql).await?),
        S::Delete(sql) => command_plan(delete::bind(context, relations, *sql).await?),
        S::Update(sql) => command_plan(update::bind(context, relations, *sql).await?),
        S::Merge(sql) => command_plan(merge::bind(context, relations, *sql).await?),
        S::Truncate(sql) => command_plan(truncate::Truncate(context.open(&sql.table).await?)),
        S::DescribeHistory(sql) => command_plan(describe::History {
            table: context.open(&sql.table).await?,
            limit: sql.limit,
        }),
        S::DescribeTable(sql) => command_plan(describe::Columns {
            table: context.open(&sql.table).await?,
            extended: sql.extended,
        }),
        S::DescribeDetail(sql) => command_plan(describe::Detail(context.open(&sql.table).await?)),
        S::ShowPartitions(sql) => command_plan(show::bind_partitions(context, sql).await?),
        S::ShowTables(sql) => command_plan(show::Tables(sql)),
        S::ShowTableProperties(sql) => command_plan(properties::Show {
            table: context.open(&sql.table).await?,
            key: sql.key,
        }),
        S::AlterTableProperties(sql) => command_plan(properties::bind_alter(context, sql).await?),
        S::CreateTempView(sql) => command_plan(view::bind_create(context, relations, sql)?),
        S::DropView(sql) => command_plan(view::DropView(sql)),
        S::Set(sql) => command_plan(set::Set(sql)),
        S::SetTimeZone(sql) => command_plan(set::bind_time_zone(sql)?),
        S::Reset(sql) => command_plan(set::Reset(sql.key)),
        S::Explain { .. } => Err(Error::unsupported("EXPLAIN of EXPLAIN")),
    }
}

/// A binder that knows the common table expressions in front of a command.
fn binder_with<'a>(
    context: &'a Context<'_>,
    relations: &'a LoadedRelations,
    with: Option<&ast::With>,
) -> Result<Binder<'a>> {
    let mut binder = context.binder(relations);
    if let Some(with) = with {
        binder.add_ctes(with)?;
    }
    Ok(binder)
}

/// How `EXPLAIN` ends the line of a command with an optional condition.
fn where_clause(condition: Option<&Condition>) -> String {
    condition.map_or_else(String::new, |condition| format!(" WHERE {}", condition.sql))
}
