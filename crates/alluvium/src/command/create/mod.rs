//! `CREATE` and `REPLACE TABLE`. The table is committed first and named in the catalog last, so
//! a name never points at a table that is half made.

mod bind;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use alluvium_catalog::TableEntry;
use alluvium_exec::external;
use alluvium_exec::write::WriteSpec;
use alluvium_log::{
    Conflict, DeltaLog, Snapshot, StructField, StructType, TableDefinition, TableDescriptor,
};
use alluvium_spark::same_name;
use alluvium_sql::CreateMode;
use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Schema};

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use itertools::Itertools;
use serde_json::json;
use url::Url;

pub(super) use bind::bind;

use super::commit::Commit;
use super::results::{AFFECTED_ROWS, INSERTED_ROWS, schema_of};
use crate::bind::Context;
use crate::error::{Error, error_class};
use crate::plan::{Command, Driver, Sink, Work};
use crate::session::Session;
use crate::table::Rules;
use crate::warehouse::{TableId, Warehouse};

pub(super) struct CreateTable {
    id: TableId,
    mode: CreateMode,
    location: Option<Url>,
    /// What the statement itself says.
    stated: TableDefinition,
    default_properties: BTreeMap<String, String>,
    query: Option<Query>,
}

struct Query {
    /// Has exactly the table's columns.
    rows: LogicalPlan,
    files_per_partition: Option<usize>,
}

impl CreateTable {
    fn replaces(&self) -> bool {
        matches!(self.mode, CreateMode::CreateOrReplace | CreateMode::Replace)
    }

    fn operation(&self) -> String {
        let verb = match self.mode {
            CreateMode::Create | CreateMode::CreateIfNotExists => "CREATE",
            CreateMode::CreateOrReplace => "CREATE OR REPLACE",
            CreateMode::Replace => "REPLACE",
        };
        let source = if self.query.is_some() {
            " AS SELECT"
        } else {
            ""
        };
        format!("{verb} TABLE{source}")
    }

    fn already_exists(&self) -> Result<()> {
        match self.mode {
            CreateMode::CreateIfNotExists => Ok(()),
            CreateMode::CreateOrReplace => Err(Error::CreatedMeanwhile(self.id.to_string()).into()),
            _ => Err(Error::TableExists(self.id.to_string()).into()),
        }
    }

    fn new_entry(&self, warehouse: &Warehouse) -> Result<TableEntry> {
        Ok(TableEntry {
            managed: self.location.is_none(),
            location: match &self.location {
                Some(location) => location.clone(),
                None => warehouse.catalog()?.new_managed_location(),
            },
        })
    }

    async fn create(&self, driver: &Driver) -> Result<()> {
        let warehouse = &driver.session.warehouse;
        match (&self.id, warehouse.entry(&self.id).await?) {
            (TableId::Named(_), Some(_)) if !self.replaces() => self.already_exists(),
            (_, Some(entry)) => match &self.location {
                Some(other) if *other != entry.location => Err(Error::LocationMismatch(
                    entry.location.to_string(),
                    other.to_string(),
                )
                .into()),
                _ => self.create_at(&entry, driver).await,
            },
            (TableId::Named(name), None) if self.mode != CreateMode::Replace => {
                let catalog = warehouse.catalog()?;
                catalog.check_name(name).map_err(external)?;
                let entry = self.new_entry(warehouse)?;
                warehouse.check_apart(&entry)?;
                if let Err(error) = self.create_at(&entry, driver).await {
                    return warehouse.discard(&entry).await.and(Err(error));
                }
                match catalog.create_table(name.clone(), entry.clone()).await {
                    Err(alluvium_catalog::Error::AlreadyExists { .. }) => warehouse
                        .discard(&entry)
                        .await
                        .and_then(|()| self.already_exists()),
                    named => named.map_err(external),
                }
            }
            (_, None) => Err(Error::table_not_found(&self.id, None)),
        }
    }

    async fn create_at(&self, entry: &TableEntry, driver: &Driver) -> Result<()> {
        let log = driver.session.warehouse.log(&entry.location)?;
        let existing = log.try_latest().await.map_err(external)?;
        let is_named = matches!(self.id, TableId::Named(_));
        match &existing {
            Some(_) if self.replaces() => {}
            Some(table) if is_named && self.query.is_none() => return self.check_adoptable(table),
            Some(_) if is_named => {
                return Err(Error::LocationInUse(entry.location.to_string()).into());
            }
            Some(_) => return self.already_exists(),
            None if self.mode == CreateMode::Replace => {
                return Err(Error::table_not_found(&self.id, None));
            }
            None if is_named => check_empty(&log).await?,
            None => {
                driver.session.warehouse.check_apart(entry)?;
                check_empty(&log).await?;
            }
        }
        match self
            .commit(&log, existing.as_ref(), entry.managed, driver)
            .await
        {
            // Another writer created the table first.
            Err(error)
                if self.mode == CreateMode::CreateIfNotExists
                    && (!is_named || self.query.is_none())
                    && error_class(&error) == Some(Conflict::ProtocolChanged.class()) =>
            {
                match is_named {
                    true => self.check_adoptable(&*log.latest().await.map_err(external)?),
                    false => Ok(()),
                }
            }
            result => result,
        }
    }

    /// What the statement says about a table that is already there must be true of it.
    fn check_adoptable(&self, snapshot: &Snapshot) -> Result<()> {
        let (stated, table) = (&self.stated, snapshot.table());
        let found = table.metadata();
        let mismatch = |what, stated: String, found: String| {
            Err(Error::AdoptionMismatch {
                what,
                stated,
                found,
            }
            .into())
        };
        let has_columns = !stated.schema.fields.is_empty();
        let columns = [&stated.schema, table.schema()].map(column_list);
        if has_columns && !same_name(&columns[0], &columns[1]) {
            let [stated, found] = columns;
            return mismatch("columns", stated, found);
        }
        let partitioning =
            [&stated.partition_columns, &found.partition_columns].map(|c| c.join(", "));
        if (has_columns || !partitioning[0].is_empty())
            && !same_name(&partitioning[0], &partitioning[1])
        {
            let [stated, found] = partitioning;
            return mismatch("partition columns", stated, found);
        }
        if stated
            .properties
            .iter()
            .any(|(key, value)| found.configuration.get(key) != Some(value))
        {
            let [stated, found] = [&stated.properties, &found.configuration].map(|map| json!(map));
            return mismatch("properties", stated.to_string(), found.to_string());
        }
        match &stated.description {
            Some(comment) if stated.description != found.description => mismatch(
                "comments",
                comment.clone(),
                found.description.clone().unwrap_or_default(),
            ),
            _ => Ok(()),
        }
    }

    async fn commit(
        &self,
        log: &Arc<DeltaLog>,
        replaced: Option<&Arc<Snapshot>>,
        managed: bool,
        driver: &Driver,
    ) -> Result<()> {
        if self.stated.schema.fields.is_empty() {
            return Err(Error::NoColumns(self.id.to_string()).into());
        }
        let table = self.define(replaced.map(|snapshot| snapshot.table().as_ref()))?;
        let mut commit = Commit::new(&self.operation(), log, replaced);
        commit.parameter("partitionBy", json!(table.metadata().partition_columns));
        commit.parameter("clusterBy", json!([]));
        commit.parameter("isManaged", managed);
        commit.parameter("properties", json!(table.metadata().configuration));
        if let Some(description) = &self.stated.description {
            commit.parameter("description", description);
        }
        if let Some(replaced) = replaced {
            replaced.table().check_writable().map_err(external)?;
            replaced.table().check_removable().map_err(external)?;
            commit.remove_all().await?;
        }
        if let Some(query) = &self.query {
            let phase = query.phase(&table, log.location().url(), &driver.state)?;
            let outcome = driver.write(&phase).await?;
            commit.extend(outcome.actions);
            commit.metrics(commit.files().write_metrics(outcome.counts.inserted));
            if replaced.is_some() {
                commit.metrics(commit.files().removal_metrics());
            }
        }
        commit.set_table(table);
        commit.finish(driver).await
    }
}

impl Query {
    fn phase(
        &self,
        table: &TableDescriptor,
        root: &Url,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        let context = Context::without_params(state)?;
        let spec = Rules::new(&context, &Arc::new(table.clone()))?.write_spec(root, state)?;
        Sink::Write(
            self.files_per_partition
                .into_iter()
                .fold(spec, WriteSpec::with_files_per_partition),
        )
        .over(self.rows.clone())
    }
}

fn column_list(schema: &StructType) -> String {
    let column = |field: &StructField| {
        let constraint = if field.nullable { "" } else { " NOT NULL" };
        format!("{} {}{constraint}", field.name, field.data_type)
    };
    schema.fields.iter().map(column).join(", ")
}

/// A later VACUUM would take the files that are there for orphans of the table.
async fn check_empty(log: &DeltaLog) -> Result<()> {
    let location = log.location();
    match location
        .store()
        .list(Some(location.root()))
        .try_next()
        .await?
    {
        Some(_) => Err(Error::LocationInUse(location.url().to_string()).into()),
        None => Ok(()),
    }
}

impl fmt::Display for CreateTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.operation(), self.id)
    }
}

impl Command for CreateTable {
    fn result_schema(&self) -> Schema {
        match self.query {
            Some(_) => schema_of(DataType::Int64, &[AFFECTED_ROWS, INSERTED_ROWS]),
            None => Schema::empty(),
        }
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let Some(query) = &self.query else {
                return Ok(None);
            };
            let warehouse = &Session::of(state)?.warehouse;
            let entry = match warehouse.entry(&self.id).await? {
                Some(entry) => entry,
                None => self.new_entry(warehouse)?,
            };
            query
                .phase(&self.define(None)?, &entry.location, state)
                .map(Some)
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            self.create(driver).await?;
            Ok(Vec::new())
        })
    }
}
