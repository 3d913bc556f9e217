//! `CREATE FLOW` and `DROP FLOW`, and the checks of any flow that a statement defines.

use alluvium_engine::bind::{Context, without_live};
use alluvium_engine::command::Bound;
use alluvium_engine::rules::Rules;
use alluvium_engine::transaction::Operation;
use alluvium_error::bail;
use alluvium_log::TableLocation;
use alluvium_sql::{DerivedKind, TableName};
use datafusion::error::Result;

use super::definition::{Change, DELETION_VECTORS, Definition, check_no_cycle};
use super::expectations::bind_expectation;
use super::flow::{Flow, NextBatch};
use super::text::Text;
use super::{Derivation, Output, open};
use crate::errors;

/// A flow that exists keeps its progress, since a pipeline runs its definitions at each update.
pub async fn bind_create_flow(
    context: &Context<'_>,
    table: &TableName,
    name: Option<&str>,
    sql: &alluvium_sql::Flow,
) -> Result<Bound> {
    let table = &if context.uses_live(std::slice::from_ref(table)).await? {
        without_live(table)
    } else {
        table.clone()
    };
    let (old, previous) = open(context, table, DerivedKind::StreamingTable).await?;
    let (full_name, mut derivation) = (context.current.entry_name(table)?, previous.clone());
    let flow = stated(context, name.unwrap_or(&full_name.table), sql, &derivation).await?;
    let (name, mut output) = (flow.name.clone(), Output::of(old.clone())?);
    let trial = define(
        context,
        flow,
        Some(&previous),
        &mut derivation,
        old.log.location(),
    )
    .await?;
    check_no_cycle(context, &full_name, &derivation, Some(&old)).await?;
    if output.table.schema().fields.is_empty() {
        output = output
            .with_first_columns(trial.shape(), derivation.layout.take().unwrap_or_default())?;
    } else if !derivation.query.declares_columns {
        output = output.with_room_for(trial.shape(), derivation.all_flows().len() > 1)?;
    }
    let output = prepare_table(context, &trial, &derivation, output)?;
    let keywords = format!("CREATE FLOW {name} INTO");
    let change = Change {
        output,
        derivation,
        previous: Some(previous),
        flow: Some(name),
        is_private: None,
        operation: Some(Operation::CreateFlow),
    };
    Ok(Definition {
        name: full_name,
        keywords,
        change: Some(Box::new(change)),
    }
    .into())
}

/// The rows that the flow has written stay.
pub async fn bind_drop_flow(
    context: &Context<'_>,
    table: &TableName,
    name: &str,
    if_exists: bool,
) -> Result<Bound> {
    let (old, previous) = open(context, table, DerivedKind::StreamingTable).await?;
    let mut definition = Definition {
        name: context.current.entry_name(table)?,
        keywords: format!("DROP FLOW {name} ON"),
        change: None,
    };
    let mut derivation = previous.clone();
    if derivation
        .flows
        .extract_if(.., |flow| flow.name == name.to_lowercase())
        .count()
        > 0
    {
        let change = Change {
            output: Output::of(old)?,
            derivation,
            previous: Some(previous),
            flow: None,
            is_private: None,
            operation: Some(Operation::DropFlow),
        };
        definition.change = Some(Box::new(change));
    } else if !if_exists {
        bail!(FLOW_NOT_FOUND, "{table} has no flow {name}");
    }
    Ok(definition.into())
}

/// The flow that `sql` defines, with the progress that the table has under its name.
pub(super) async fn stated(
    context: &Context<'_>,
    name: &str,
    sql: &alluvium_sql::Flow,
    table: &Derivation,
) -> Result<Flow> {
    let (name, text) = (
        name.to_lowercase(),
        Text::new(context, &sql.sql, DerivedKind::StreamingTable, true).await?,
    );
    if name.is_empty() {
        bail!(INVALID_FLOW, "a flow needs a name");
    }
    let old = table
        .flow(&name)
        .unwrap_or_else(|| Flow::new(name, text.clone()));
    Ok(Flow {
        text,
        changes: sql.changes.clone(),
        once: sql.once,
        is_done: old.is_done && sql.once,
        reads: Default::default(),
        ..old
    })
}

/// Checks `flow` by binding it, and adds it to `table`. Its progress is not advanced. `kept` is the
/// table's record so far, if its rows stay.
pub(super) async fn define<'a>(
    context: &Context<'a>,
    mut flow: Flow,
    kept: Option<&Derivation>,
    table: &mut Derivation,
    folder: &TableLocation,
) -> Result<NextBatch<'a>> {
    let mut advanced = flow.clone();
    let trial = advanced.next_batch(context, folder).await?;
    flow.text.settle(&trial.context)?;
    (flow.reads, flow.changes_rows) = (advanced.reads, advanced.changes_rows);
    flow.state.check(&trial.plan.layouts())?;
    if let Some(mut old) = kept
        .and_then(|kept| kept.flow(&flow.name))
        .filter(|old| old.text != flow.text && !old.positions.is_empty())
    {
        // An old query that no longer binds has only the stored layouts to go by.
        if old
            .next_batch(context, folder)
            .await
            .is_ok_and(|old| !trial.plan.can_take_over(&old.plan))
        {
            return Err(errors::state_misfit(
                "it groups, joins or holds other values than the old one",
            )
            .into());
        }
    }
    if let Some(old) = kept
        .and_then(|kept| kept.flow(&flow.name))
        .filter(|old| !old.positions.is_empty())
    {
        let sequence = |flow: &Flow| -> Result<_> {
            Ok(flow
                .change_rules()?
                .map(|rules| rules.sequence.to_string().to_lowercase()))
        };
        if sequence(&old)? != sequence(&flow)? {
            return Err(errors::state_misfit("it orders its events by another sequence").into());
        }
        flow.state.outdates_rows |= flow.changes_rows && old.text != flow.text;
    }
    table.set_flow(flow);
    let flows = table.all_flows();
    if flows
        .iter()
        .any(|flow| flow.changes.is_some() != trial.feed.is_some())
    {
        bail!(
            INVALID_FLOW,
            "a table takes either flows of AUTO CDC or flows that append, its own query among them, but not both"
        );
    } else if flows.len() > 1 && flows.iter().any(|flow| flow.changes_rows) {
        return Err(errors::shared_aggregation().into());
    }
    for rule in &table.query.expectations {
        bind_expectation(&trial.context, &rule.sql, &trial.rows)?;
    }
    Ok(trial)
}

/// `output` with the features that the flow needs. Fails if its rows cannot be stored there.
pub(super) fn prepare_table(
    context: &Context,
    trial: &NextBatch,
    table: &Derivation,
    mut output: Output,
) -> Result<Output> {
    if trial.feed.is_some() || trial.plan.changes_rows() {
        output = output.with_default(DELETION_VECTORS)?;
    }
    if trial.taken.widens_types {
        output = output.with_default("delta.enableTypeWidening")?;
    }
    if table.query.declares_columns {
        output.store(context, trial.shape().clone())?;
    }
    if let Some(feed) = &trial.feed {
        let roomy = if table.query.declares_columns {
            output.clone()
        } else {
            output.clone().with_room_for(trial.shape(), true)?
        };
        feed.check(&Rules::new(context, &roomy.table)?, &table.events)?;
    }
    Ok(output)
}
