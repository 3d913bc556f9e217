//! The side table `<name>_quarantine`, which gets the rows that a derived table quarantines.
//!
//! No commit can span two tables, so the rows reach the side table exactly once in three steps:
//!
//! 1. They are staged in a hidden folder of the main table, which VACUUM skips.
//! 2. The batch's commit to the main table lists the staged files.
//! 3. One commit adds the rows and any new columns to the side table, with the batch's number in a
//!    `txn` action (PROTOCOL.md, "Transaction Identifiers").
//!
//! If the process dies before step 3, the next refresh sees from that number that it is still to
//! do.

use std::sync::Arc;
use std::time::Duration;

use alluvium_catalog::QualifiedName;
use alluvium_engine::bind::{Context, delta_relation};
use alluvium_engine::command::Driver;
use alluvium_engine::table::{Table, schema_of_rows};
use alluvium_engine::transaction::Operation;
use alluvium_error::{Classified, Error};
use alluvium_log::{Action, Add, Snapshot, StructField, StructType, TableDefinition, Txn, before};
use alluvium_warehouse::{TableId, folders};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident};

use super::delivery::Delivery;
use super::derivation::Quarantined;
use super::{Derivation, Output};
use crate::errors;
use crate::format::OWN_FOLDER;

const OPERATION: Operation = Operation::Quarantine;
/// A staged file older than this is assumed to be left over from a failed refresh, and is deleted.
const LONGEST_BATCH: Duration = Duration::from_hours(7 * 24);

/// The side table's column that names the expectations which a row broke.
pub(super) const RULE_COLUMN: &str = "_rule";

/// Opens the side table. `None` if there is none, or it was dropped and its files are gone.
async fn side_table(derivation: &Derivation, driver: &Driver) -> Result<Option<Output>> {
    let Some(location) = &derivation.quarantine else {
        return Ok(None);
    };
    let log = driver
        .session
        .warehouse
        .log(&alluvium_warehouse::folder_url(location)?)?;
    let Some(snapshot) = log.try_latest().await? else {
        return Ok(None);
    };
    Output::of(Table {
        id: TableId::Path(log.location().url().clone()),
        managed: true,
        log,
        snapshot,
    })
    .map(Some)
}

/// The hidden folder in which quarantined rows are staged until the side table has them.
fn waiting_room(main: &Output, columns: StructType, driver: &Driver) -> Result<Output> {
    let folder = main
        .log
        .location()
        .url()
        .join(&format!("{OWN_FOLDER}/quarantined/"));
    let log = driver
        .session
        .warehouse
        .log(&folder.map_err(Error::from)?)?;
    Output::unlogged(log, columns)
}

/// The side table with its schema evolved to hold `rows`. If they do not fit but replace all old
/// rows, it takes their schema.
fn fitted(side: Output, rows: &LogicalPlan, replaces: bool) -> Result<Output> {
    match side.clone().with_room_for(rows, true) {
        Err(_) if replaces => side.with_columns(schema_of_rows(rows.schema().as_arrow())?),
        evolved => evolved,
    }
}

/// Stages the `rows` that a batch quarantines, and returns the record of them for the batch's
/// commit. `None` if the side table needs no change.
pub(super) async fn hold_quarantined(
    batch: &Delivery<'_>,
    rows: LogicalPlan,
    driver: &Driver,
) -> Result<Option<Quarantined>> {
    let warehouse = &driver.session.warehouse;
    let dropped = warehouse.dropped().await?;
    let is_dropped = |side: &Output| {
        let mut folders = dropped.iter().filter_map(|entry| entry.content.folder());
        folders.any(|folder| folder.location == *side.log.location().url())
    };
    let side = side_table(&batch.derivation, driver).await?;
    let side = side.filter(|side| !is_dropped(side)).ok_or_else(|| {
        errors::unreadable_state(
            format!("the side table of {}", batch.output.id),
            "it was dropped; bring it back with UNDROP, or define the table again for a new one",
        )
    })?;
    let replaces = batch.replaces_rows;
    let has_new_columns = fitted(side, &rows, replaces)?.is_redefined();
    let columns = schema_of_rows(rows.schema().as_arrow())?;
    let waiting = waiting_room(&batch.output, columns.clone(), driver)?;
    let (actions, ..) = waiting.write(batch.context, rows, driver).await?;
    let files = actions.into_iter().filter_map(|action| match action {
        // Statistics would put the rows' values into the main table's log.
        Action::Add(file) => Some(Add {
            stats: None,
            ..file
        }),
        _ => None,
    });
    let held = Quarantined {
        files: files.collect(),
        replaces,
        columns: Some(columns),
    };
    Ok((replaces || has_new_columns || !held.files.is_empty()).then_some(held))
}

/// Moves the last batch's staged rows to the side table, unless its `txn` action shows that this
/// was done already.
pub(super) async fn settle_quarantine(
    main: &Output,
    derivation: &Derivation,
    driver: &Driver,
) -> Result<()> {
    let Some(held) = &derivation.quarantined else {
        return Ok(());
    };
    let receipt = Txn {
        app_id: format!("alluvium.quarantine.{}", main.table.metadata().id),
        version: derivation.batch,
        last_updated: Some(i64::MAX),
    };
    let mut failure = None;
    while let Some(side) = side_table(derivation, driver).await?
        && side
            .base
            .as_ref()
            .and_then(|base| base.txn_version(&receipt.app_id))
            < Some(receipt.version)
    {
        // Report a failure only after checking again that the rows are still missing. A concurrent
        // refresh may have moved them and deleted the staged files.
        if let Some(error) = failure {
            return Err(error);
        }
        match move_rows(main, side, held, receipt.clone(), driver).await {
            Ok(()) => break,
            Err(error) if error.winning_version().is_some() => {}
            Err(error) => failure = Some(error),
        }
    }
    Ok(())
}

async fn move_rows(
    main: &Output,
    side: Output,
    held: &Quarantined,
    receipt: Txn,
    driver: &Driver,
) -> Result<()> {
    let Some(columns) = &held.columns else {
        let mut commit = side.begin(OPERATION, held.replaces).await?;
        commit.extend(held.files.iter().cloned().map(Action::Add));
        commit.extend([Action::Txn(receipt)]);
        return driver.publish(commit).await.map(drop);
    };
    let waiting = waiting_room(main, columns.clone(), driver)?;
    let (folder, table) = (waiting.log.location().clone(), Arc::clone(&waiting.table));
    let files = Snapshot::detached(folder, table, held.files.clone())?;
    let rows = LogicalPlanBuilder::from(delta_relation("quarantined rows", files.into())?.plan)
        .project(columns.fields.iter().map(|field| ident(&field.name)))?
        .build()?;
    let side = fitted(side, &rows, held.replaces)?;
    let mut commit = side.begin(OPERATION, held.replaces).await?;
    let context = Context::without_params(&driver.state)?;
    let (actions, _, numbered) = side.write(&context, rows, driver).await?;
    commit.add_written(actions);
    numbered
        .into_iter()
        .for_each(|table| commit.set_table(table));
    commit.extend([Action::Txn(receipt)]);
    driver.publish(commit).await?;
    let cleared = clear(&waiting, &held.files).await;
    driver.session.warn_of(
        "The copies of quarantined rows could not be deleted",
        cleared,
    );
    Ok(())
}

/// Deletes the `moved` files, and those that failed refreshes left.
async fn clear(waiting: &Output, moved: &[Add]) -> Result<()> {
    let (folder, now) = (waiting.log.location(), waiting.log.clock().now_millis());
    let files = folders::list(folder, |_| false).await?.files.into_iter();
    let done = files.filter(|file| {
        file.modified <= before(now, LONGEST_BATCH) || moved.iter().any(|own| own.path == file.name)
    });
    folders::delete(folder, done.map(|file| file.name).collect()).await
}

/// Finds or creates the side table `<name>_quarantine`, and returns its location.
pub(super) async fn prepare_quarantine(
    context: &Context<'_>,
    name: &QualifiedName,
    main: &Output,
    driver: &Driver,
) -> Result<String> {
    let side_name = QualifiedName::new(
        &name.catalog,
        &name.schema,
        &format!("{}_quarantine", name.table),
    );
    let warehouse = &driver.session.warehouse;
    if let Some(content) = warehouse
        .content(&TableId::Named(side_name.clone()))
        .await?
    {
        let location = content
            .folder()
            .map(|folder| folder.location.clone())
            .ok_or_else(|| errors::table_exists(&side_name))?;
        let table = warehouse.log(&location)?.latest().await?;
        return table
            .table()
            .schema()
            .field(RULE_COLUMN)
            .map(|_| location.to_string())
            .ok_or_else(|| errors::table_exists(&side_name).into());
    }
    // Start with only the rule column. The first batch adds the others, with the query's types
    // rather than the main table's, since a quarantined row may fail those casts.
    let rule = StructField::new(RULE_COLUMN, alluvium_log::DataType::String, true);
    let mapping = main
        .table
        .stated_properties()
        .into_iter()
        .filter(|(key, _)| key == "delta.columnMapping.mode");
    let definition = TableDefinition {
        schema: StructType::new([rule]),
        properties: mapping.collect(),
        ..TableDefinition::default()
    };
    let side = Output::define(context, side_name, None, definition, Vec::new()).await?;
    side.register(
        driver
            .publish(side.begin(Operation::CreateTable, false).await?)
            .await,
        driver,
    )
    .await?;
    Ok(side.log.location().url().to_string())
}
