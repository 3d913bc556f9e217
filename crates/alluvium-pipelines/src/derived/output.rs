//! The table that a refresh writes to. It may not exist yet, and its schema can evolve with the
//! query's.

use super::derivation::AwaitedLayout;
use std::sync::Arc;

use alluvium_catalog::{Content, Folder, QualifiedName};
use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_engine::plan::Sink;
use alluvium_engine::rules::{Rules, fits_without_loss};
use alluvium_engine::table::{Table, require_column, schema_of_rows};
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_log::{
    Action, DeltaLog, Evolution, Snapshot, StructType, TableDefinition, TableDescriptor,
};
use alluvium_spark::{StructMatch, type_name};
use alluvium_sql::ColumnPath;
use alluvium_warehouse::TableId;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use crate::errors;

/// Domain metadata holds the query and its progress.
pub(super) const DOMAINS: (&str, &str) = ("delta.feature.domainMetadata", "supported");

#[derive(Clone)]
pub(super) struct Output {
    pub id: TableId,
    pub log: Arc<DeltaLog>,
    /// `None` until the first commit creates the table.
    pub base: Option<Arc<Snapshot>>,
    pub table: Arc<TableDescriptor>,
    keys: Vec<ColumnPath>,
    /// Whether `table` is a new definition, so that the next commit removes all old files.
    is_new: bool,
}

impl Output {
    pub fn of(table: Table) -> Result<Self> {
        let keys = table.snapshot.clustering_columns()?;
        Ok(Self {
            table: Arc::clone(table.descriptor()),
            id: table.id,
            log: table.log,
            base: Some(table.snapshot),
            keys,
            is_new: false,
        })
    }

    /// An output that writes Parquet files with `columns` into the folder of `log`. Nothing is ever
    /// committed to that log.
    pub fn unlogged(log: Arc<DeltaLog>, columns: StructType) -> Result<Self> {
        Ok(Self {
            id: TableId::Path(log.location().url().clone()),
            log,
            base: None,
            table: Arc::new(TableDescriptor::unmanaged(columns, Vec::new())?),
            keys: Vec::new(),
            is_new: true,
        })
    }

    /// The same table at its latest version.
    pub async fn reopened(&self) -> Result<Self> {
        let snapshot = self.log.latest().await?;
        Self::of(Table {
            id: self.id.clone(),
            managed: true,
            log: Arc::clone(&self.log),
            snapshot,
        })
    }

    /// A newly defined table: in a new managed folder, or replacing `old`.
    pub async fn define(
        context: &Context<'_>,
        name: QualifiedName,
        old: Option<Table>,
        definition: TableDefinition,
        keys: Vec<ColumnPath>,
    ) -> Result<Self> {
        let warehouse = &context.session.warehouse;
        let (log, base) = match old {
            Some(old) => (old.log, Some(old.snapshot)),
            None => (
                warehouse.log(
                    &warehouse
                        .catalog()?
                        .new_managed_folder(&name.namespace())
                        .await?
                        .location,
                )?,
                None,
            ),
        };
        Self::defined(TableId::Named(name), log, base, definition, keys)
    }

    fn defined(
        id: TableId,
        log: Arc<DeltaLog>,
        base: Option<Arc<Snapshot>>,
        definition: TableDefinition,
        keys: Vec<ColumnPath>,
    ) -> Result<Self> {
        let definition = TableDefinition {
            clustered: !keys.is_empty(),
            ..definition
        };
        let table =
            TableDescriptor::create(definition, base.as_ref().map(|base| base.table().as_ref()))?;
        Ok(Self {
            id,
            log,
            base,
            table: Arc::new(table),
            keys,
            is_new: true,
        })
    }

    /// For a commit that replaces all rows: redefines the table with `schema`, if that differs.
    pub fn with_columns(self, schema: StructType) -> Result<Self> {
        if schema.to_arrow() == *self.table.arrow_schema() {
            return Ok(self);
        }
        let definition = self.definition(schema, self.table.metadata().partition_columns.clone());
        Self::defined(self.id, self.log, self.base, definition, self.keys)
    }

    /// For a commit that appends `rows`: evolves the schema to include their new columns and
    /// fields. Fails if a type would not fit without loss, or if they lack a column and may not.
    pub fn with_room_for(self, rows: &LogicalPlan, may_lack_columns: bool) -> Result<Self> {
        let (incoming, mut edit) = (schema_of_rows(rows.schema().as_arrow())?, self.table.edit());
        let misfit = |reason| Err(errors::stream_schema(&self.id, reason).into());
        if let Some(lost) = edit
            .schema
            .fields
            .iter()
            .find(|field| !may_lack_columns && incoming.index_of(&field.name).is_none())
        {
            return misfit(format!("they have no column {}", lost.name));
        }
        for field in incoming.fields {
            let Some(index) = edit.schema.index_of(&field.name) else {
                edit.schema.fields.push(field);
                continue;
            };
            let own = &mut edit.schema.fields[index];
            own.evolve(
                &field.data_type,
                Evolution {
                    by_position: false,
                    widens: self.table.config().type_widening,
                },
            );
            let (from, to) = (field.data_type.to_arrow(), own.data_type.to_arrow());
            if !fits_without_loss(&from, &to) {
                return misfit(format!(
                    "{} is {} in them and {} in the table",
                    field.name,
                    type_name(&from),
                    type_name(&to)
                ));
            }
        }
        if edit.schema == *self.table.schema() {
            return Ok(self);
        }
        let table = Arc::new(edit.finish()?);
        Ok(Self { table, ..self })
    }

    /// For a table that has no columns yet: defines it with those of `rows`.
    pub fn with_first_columns(self, rows: &LogicalPlan, layout: AwaitedLayout) -> Result<Self> {
        let definition = self.definition(
            schema_of_rows(rows.schema().as_arrow())?,
            layout.partitioned_by,
        );
        Self::defined(
            self.id,
            self.log,
            self.base,
            definition,
            layout.clustered_by,
        )
    }

    fn definition(&self, schema: StructType, partition_columns: Vec<String>) -> TableDefinition {
        let mut properties = self.table.stated_properties();
        properties.insert(DOMAINS.0.to_owned(), DOMAINS.1.to_owned());
        TableDefinition {
            schema,
            partition_columns,
            properties,
            description: self.table.metadata().description.clone(),
            ..TableDefinition::default()
        }
    }

    /// Turns a property on, unless the table has a value for it.
    pub fn with_default(mut self, property: &str) -> Result<Self> {
        if !self.table.stated_properties().contains_key(property) {
            if self.is_new {
                let mut definition = self.definition(
                    self.table.schema().clone(),
                    self.table.metadata().partition_columns.clone(),
                );
                definition
                    .properties
                    .insert(property.to_owned(), "true".to_owned());
                return Self::defined(self.id, self.log, self.base, definition, self.keys);
            }
            self.table = Arc::new(self.table.with_properties([(property, "true")], [""; 0])?);
        }
        Ok(self)
    }

    pub fn has_keys_of(&self, other: &Self) -> bool {
        alluvium_spark::same_name(
            &self.keys.concat().join("."),
            &other.keys.concat().join("."),
        )
    }

    pub fn starts_empty(&self) -> bool {
        self.is_new
    }

    pub fn is_redefined(&self) -> bool {
        self.base
            .as_ref()
            .is_none_or(|base| !Arc::ptr_eq(base.table(), &self.table))
    }

    pub async fn begin(&self, operation: Operation, replaces_rows: bool) -> Result<Commit> {
        let mut commit = Commit::new(operation, &self.log, self.base.as_ref());
        if self.is_redefined() {
            commit.set_table(self.table.as_ref().clone());
        }
        if self.is_new && !self.keys.is_empty() {
            commit.extend([Action::DomainMetadata(self.table.clustering(&self.keys)?)]);
        }
        if replaces_rows || self.is_new {
            commit.remove_all().await?;
        }
        Ok(commit)
    }

    /// The table's rules, and `rows` converted to the table's columns, which are matched by name.
    pub fn store(&self, context: &Context, rows: LogicalPlan) -> Result<(Rules, LogicalPlan)> {
        let rules = Rules::new(context, &self.table)?.with_clustering(self.keys.clone());
        let columns = rows
            .schema()
            .fields()
            .iter()
            .map(|field| require_column(&self.table, field.name()))
            .collect::<Result<Vec<_>>>()?;
        let values = rules.store_columns(&rows, columns, StructMatch::ByNameOrNull)?;
        let stored = rules.project_rows(rows, values)?;
        Ok((rules, stored))
    }

    /// Writes `rows` to data files. Returns the `add` actions, the row count and, if identity
    /// values were generated, the table definition with the new high-water marks.
    pub async fn write(
        &self,
        context: &Context<'_>,
        rows: LogicalPlan,
        driver: &Driver,
    ) -> Result<(Vec<Action>, u64, Option<TableDescriptor>)> {
        let (rules, stored) = self.store(context, rows)?;
        let outcome = driver
            .write(
                &Sink::Write(rules.write_spec(self.log.location().url(), &driver.state)?)
                    .over(stored)?,
            )
            .await?;
        Ok((
            outcome.actions,
            outcome.counts.inserted,
            rules.numbered_table()?,
        ))
    }

    /// Finishes creating a table: registers its name in the catalog if `first_commit` succeeded,
    /// and otherwise deletes its folder. For a table that existed before, just returns
    /// `first_commit`.
    pub async fn register<T>(&self, first_commit: Result<T>, driver: &Driver) -> Result<T> {
        let (TableId::Named(name), None) = (&self.id, &self.base) else {
            return first_commit;
        };
        let (warehouse, folder) = (
            &driver.session.warehouse,
            Folder {
                location: self.log.location().url().clone(),
                managed: true,
            },
        );
        let outcome = match first_commit {
            Ok(outcome) => outcome,
            Err(error) => return warehouse.discard(&folder).await.and(Err(error)),
        };
        warehouse.register(name, &Content::Delta(folder)).await?;
        Ok(outcome)
    }
}
