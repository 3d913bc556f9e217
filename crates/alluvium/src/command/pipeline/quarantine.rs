//! The side table of a derived table.
//!
//! Quarantined rows belong to another table, and no commit spans two. So their files are written
//! first, the batch's own commit names them, and only then does the side table commit them, under
//! the batch's number. Whoever refreshes next finishes that if it is left undone.

use alluvium_catalog::QualifiedName;
use alluvium_exec::external;
use alluvium_log::{Action, StructField, StructType, TableDefinition, Txn};
use datafusion::error::Result;
use url::Url;

use super::derivation::Quarantined;
use super::{Derivation, Output};
use crate::bind::Context;
use crate::error::{Error, conflicting_version};
use crate::plan::Driver;
use crate::table::Table;
use crate::warehouse::TableId;

/// The side table's column that names the expectations which a row broke.
pub(super) const RULE_COLUMN: &str = "_rule";

pub(super) async fn side_table(derivation: &Derivation, driver: &Driver) -> Result<Option<Output>> {
    let Some(location) = &derivation.quarantine else {
        return Ok(None);
    };
    let log = driver
        .session
        .warehouse
        .log(&Url::parse(location).map_err(external)?)?;
    let snapshot = log.latest().await.map_err(external)?;
    Output::of(Table {
        id: TableId::Path(log.location().url().clone()),
        managed: true,
        log,
        snapshot,
    })
    .map(Some)
}

/// Gives the side table the rows of the last batch, unless it has them.
pub(super) async fn settle_quarantine(
    main: &Output,
    derivation: &Derivation,
    driver: &Driver,
) -> Result<()> {
    let app_id = format!("alluvium.quarantine.{}", main.table.metadata().id);
    while let Some(Quarantined { files, replaces }) = &derivation.quarantined
        && let Some(side) = side_table(derivation, driver).await?
        && side
            .base
            .as_ref()
            .and_then(|base| base.txn_version(&app_id))
            < Some(derivation.batch)
    {
        let mut commit = side.begin("QUARANTINE", *replaces).await?;
        commit.extend(files.iter().cloned().map(Action::Add));
        commit.extend([Action::Txn(Txn {
            app_id: app_id.clone(),
            version: derivation.batch,
            last_updated: Some(i64::MAX),
        })]);
        match commit.finish_write(driver).await {
            Err(error) if conflicting_version(&error).is_some() => {}
            outcome => return outcome,
        }
    }
    Ok(())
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
            .ok_or_else(|| Error::TableExists(side_name.to_string()))?;
        let table = warehouse.log(&location)?.latest().await.map_err(external)?;
        return table
            .table()
            .schema()
            .field(RULE_COLUMN)
            .map(|_| location.to_string())
            .ok_or_else(|| Error::TableExists(side_name.to_string()).into());
    }
    // The rows bring the other columns, in the types that they have before the table's casts.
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
    let side = Output::define(context, side_name, None, definition, Vec::new())?;
    side.publish(
        side.begin("CREATE TABLE", false)
            .await?
            .finish(driver)
            .await,
        driver,
    )
    .await?;
    Ok(side.log.location().url().to_string())
}
